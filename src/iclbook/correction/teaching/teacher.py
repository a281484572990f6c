"""Teaching a small model from written conversations, with a low-rank adapter (LoRA)."""

import json
from collections.abc import Iterator, Sequence

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy

from iclbook.chat.decoding import batches, padded
from iclbook.chat.local import LocalModel
from iclbook.correction.teaching.lessons import Example, Lesson
from iclbook.lab.hub import adding_an_adapter

_WARM_UP_STEPS = 8


class Teacher:
    """Adds an adapter to `student`, an encoder-decoder, in place, and trains it."""

    def __init__(self, student: LocalModel, lesson: Lesson) -> None:
        self.student, self.lesson = student, lesson
        self._config = LoraConfig(
            r=lesson.rank, lora_alpha=4 * lesson.rank, target_modules="all-linear"
        )
        # peft draws the adapter's first weights from the global generator.
        with torch.random.fork_rng(devices=[]), adding_an_adapter():
            torch.manual_seed(lesson.seed)
            self._adapted = get_peft_model(student.model, self._config)
        # Without dropout, a step depends on nothing but its examples.
        student.model.eval()

    def steps(self) -> Iterator[float]:
        """Take each step, and give its loss: nats for each example."""
        lesson, examples = self.lesson, self.lesson.examples()
        weights = [weight for weight in self._adapted.parameters() if weight.requires_grad]
        optimiser = torch.optim.Adam(weights)
        for step in range(lesson.steps):
            share = min((step + 1) / _WARM_UP_STEPS, 1, 3 * (1 - step / lesson.steps))
            optimiser.param_groups[0]["lr"] = lesson.lr * share
            optimiser.zero_grad()
            total = 0.0
            for loss in self.losses([next(examples) for _ in range(lesson.batch_size)]):
                (loss / lesson.batch_size).backward()
                total += loss.item() / lesson.batch_size
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            yield total

    def losses(self, examples: Sequence[Example]) -> Iterator[Tensor]:
        """The negative log-probability of the replies, summed over examples of like length."""
        student, device = self.student, self.student.model.device
        prompts = [student.encode(example.messages) for example in examples]
        replies = [student.tokenizer.encode(example.reply) for example in examples]
        for batch in batches(list(map(len, prompts)), len(prompts)):
            inputs = padded([prompts[index] for index in batch], device, left=False)
            labels, mask = padded([replies[index] for index in batch], device, left=False).values()
            logits = student.model(**inputs, labels=labels, use_cache=False).logits
            yield cross_entropy(logits[mask == 1], labels[mask == 1], reduction="sum")

    def adapter_files(self) -> dict[str, bytes]:
        """The adapter in peft's format, at half precision."""
        state = get_peft_model_state_dict(self._adapted, save_embedding_layers=False)
        config = {
            "peft_type": "LORA",
            "base_model_name_or_path": self.student.identity["model"],
            "r": self._config.r,
            "lora_alpha": self._config.lora_alpha,
            "target_modules": "all-linear",
        }
        return {
            "adapter_config.json": json.dumps(config, indent=1).encode() + b"\n",
            "adapter_model.safetensors": save({k: v.cpu().half() for k, v in state.items()}),
        }
