"""Options that their first tokens do not tell apart, on a model whose chances are known."""

import math
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models
from torch.testing import assert_close

from iclbook.pretrained import LanguageModel, Prompt, attention, read

# As in SmolLM, a space fuses with a letter and not with a digit.
TOKENS = [":", " ", "0", "1", "2", "a", "b", " a", " b"]
NEXT = {
    ":": {" ": 0.5, " a": 0.3, " b": 0.2},
    " ": {"1": 0.7, "2": 0.3},
    "1": {"0": 0.8, ":": 0.2},
    "2": {"0": 0.1, ":": 0.9},
    " a": {"a": 0.4, "b": 0.6},
}


class Bigrams(torch.nn.Module):
    config, device = transformers.PretrainedConfig(), "cpu"

    def forward(self, input_ids, use_cache):
        table = torch.tensor([[NEXT.get(a, {}).get(b, 1e-9) for b in TOKENS] for a in TOKENS])
        return SimpleNamespace(logits=table.log()[input_ids])


@pytest.mark.parametrize(
    ("text", "options", "chances", "right", "first_choice"),
    [
        (":", (" ab", " b"), (0.3, 0.2), True, False),
        (":", (" 1", " 2"), (0.35, 0.15), True, True),
        (":", (" 2", " 1"), (0.15, 0.35), False, False),
        (":", (" ab", " aa", " b"), (0.18, 0.12, 0.2), False, False),
        # A lone space says nothing of the option that it begins.
        (":", (" 2", " a"), (0.15, 0.3), False, False),
        # What goes on to 10 is no vote for 1.
        (":", (" 10", " 1"), (0.28, 0.35), True, True),
        (":", (" 1", " 10"), (0.35, 0.28), False, False),
        (":", (" 2", " 20"), (0.15, 0.015), True, False),
        (": ", ("a", "b"), (0.3, 0.2), True, False),
        (":", (" a", " a"), (0.3, 0.3), False, False),
    ],
)
def test_as_much_of_each_option_counts_as_tells_them_apart(
    text, options, chances, right, first_choice
):
    pieces = models.BPE({one: n for n, one in enumerate(TOKENS)}, [(" ", "a"), (" ", "b")])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(pieces))
    reading = read(LanguageModel(Bigrams(), tokenizer), [Prompt(text, options)])
    assert_close(reading.options, torch.tensor([list(map(math.log, chances))]))
    assert (reading.right.item(), reading.first_choice.item()) == (right, first_choice)


@pytest.mark.parametrize("look", [read, attention])
def test_a_pass_is_bounded_however_many_prompts_share_their_beginning(llama, look):
    sizes, prompt = [], Prompt("B C D " * 10, (" B", " C"), ((0, 1),))

    def note(module, inputs, options, output):
        assert output.attentions is None
        sizes.append(options["input_ids"].numel())

    llama.network.register_forward_hook(note, with_kwargs=True)
    look(llama, [prompt] * 1500)
    assert max(sizes) < 600 and len(sizes) == 3
