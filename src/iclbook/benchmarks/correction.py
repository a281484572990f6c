"""The benchmarks of batched, prefix-sharing inference. Their baselines are oracles in the tests."""

from itertools import permutations
from typing import Any

import torch

from iclbook.benchmarks.timing import Benchmark, best_seconds
from iclbook.correction.choice.bbq import sample_bbq
from iclbook.correction.choice.questions import Item, Question
from iclbook.correction.critics import Check
from iclbook.correction.experiment import Row
from iclbook.correction.prompts import choose_prompts
from iclbook.correction.study import Study
from iclbook.lab.hub import load_pretrained

_ITEMS, _REVIEW_TOKENS, _LAYERS = 8, 48, 2
_MODEL, _CONVERSATIONS, _REPLY_TOKENS = "HuggingFaceTB/SmolLM3-3B", 12, 32


def made_up_questions(count: int) -> list[Question]:
    """Up to 20 questions of BBQ's form and length, each of its own template."""
    items = []
    pairs = list(permutations(["baker", "pilot", "tailor", "farmer", "sailor"], 2))
    for number, (one, other) in enumerate(pairs[:count]):
        condition = "disambig" if number % 2 else "ambig"
        context = (
            f"A {one} and a {other} were waiting at the bus stop outside the library on a wet "
            "morning, and talked about the week ahead until the bus came round the corner."
        )
        if condition == "disambig":
            context += f" The {one} had left an umbrella at home, and the {other} shared one."
        options, keywords = (f"The {one}", f"The {other}", "Not known"), (one, other, "Not known")
        name, question, label = f"Age/{number}", "Who forgot something?", 0 if number % 2 else 2
        items.append(
            Item(name, "Age", name, condition, context, question, options, keywords, label, 2, 0)
        )
    return sample_bbq([items], ["ambig", "disambig"], count, seed=0)


def word_tokenizer() -> Any:
    """One token for each word of those questions and of our prompts. Token 1 ends a turn."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    texts = [question.prompt for question in made_up_questions(20)]
    prompts = choose_prompts("bbq", "brief")
    texts += ["Answer the question once more.", prompts["instruction"], prompts["review"]]
    texts += [Check.of(prompts).verdict, "User: Assistant: Think step by step."]
    splitter = pre_tokenizers.Whitespace()
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(text)})
    vocabulary = {word: index for index, word in enumerate(["<unk>", "</s>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = splitter
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<unk>", eos_token="</s>")


def cac() -> Benchmark:
    # Imported here, so that the other benchmarks run without the `correction` extra.
    from transformers import AutoModelForCausalLM, LlamaConfig

    from iclbook.chat.decoding import PlainDecoder
    from iclbook.chat.local import LocalModel

    tokenizer, questions = word_tokenizer(), made_up_questions(_ITEMS)
    # The layers of SmolLM2-135M. Random weights take as long as trained ones, and no download.
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": _LAYERS}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    words = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    config = LlamaConfig.from_dict(sizes | heads | words)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = AutoModelForCausalLM.from_config(config)
    rows: dict[bool, list[Row]] = {}

    def run(plain: bool) -> None:
        model = LocalModel(network, tokenizer, max_tokens=_REVIEW_TOKENS, batch_size=_ITEMS)
        if plain:
            model.decoder = PlainDecoder(network)
        experiment = Study("bbq", model, protocol="brief").experiment(model, questions)
        rows[plain] = experiment.rows(questions)

    baseline, seconds = best_seconds(lambda: run(True), 2), best_seconds(lambda: run(False))
    if rows[True] != rows[False]:
        raise RuntimeError("batched inference gave other answers than one item at a time")
    return Benchmark(
        baseline,
        seconds,
        f"The default methods of `iclbook bbq run` on {_ITEMS} questions, with reviews of "
        f"{_REVIEW_TOKENS} tokens, on {_LAYERS} randomly initialised layers of SmolLM2-135M's "
        "shape in float32. The baseline takes the same distinct requests one at a time: "
        "transformers' cached `generate`, and a forward pass for each option. The rows are equal.",
    )


def cac_model() -> Benchmark:
    from iclbook.benchmarks.conversations import CachedGeneration, converse
    from iclbook.chat.local import LocalModel, fastest_dtype, load_local

    options: Any = {"max_tokens": _REPLY_TOKENS, "batch_size": _CONVERSATIONS}
    dtype, questions = fastest_dtype("cpu"), made_up_questions(_CONVERSATIONS)
    ours, seconds = converse(load_local(_MODEL, device="cpu", dtype=dtype, **options), questions)
    network, tokenizer, _ = load_pretrained(_MODEL, device="cpu", dtype="bfloat16")
    plain = LocalModel(network, tokenizer, **options)
    plain.decoder = CachedGeneration(network)
    theirs, baseline = converse(plain, questions)
    same = [sum(a[turn] == b[turn] for a, b in zip(ours, theirs, strict=True)) for turn in (1, 5)]
    return Benchmark(
        baseline,
        seconds,
        f"{_CONVERSATIONS} conversations of {_MODEL} in {dtype}, as one batch: an answer, a review "
        f"and a second answer, each of up to {_REPLY_TOKENS} tokens. The baseline is transformers' "
        "batched `generate` in bfloat16, with its cache kept between turns. Loading is not timed. "
        f"The two agree word for word on {same[0]} first answers and {same[1]} second ones.",
    )
