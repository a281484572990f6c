"""Tiny random models of many families: each shortcut against plain passes of one sequence."""

import copy

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.testing import assert_close

from iclbook.chat import Request, user
from iclbook.chat.local import LocalModel
from iclbook.chat.prefixes import SharedPrefixes
from iclbook.lab.causal import ORDINARY
from iclbook.pretrained import (
    LanguageModel,
    Prompt,
    ablated,
    activity,
    attention,
    head_effects,
    pruned,
    read,
    tuned,
)
from iclbook.pretrained.anatomy import SHAPES

WORDS = ["<unk>", "<s>", "</s>", ":", "User", "Assistant", *"abcdefghijklmn"]
IDS = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = SIZE | {"intermediate_size": 24}
LLAMA = WIDE | {"num_key_value_heads": 2, "head_dim": 8}
LOCAL = LLAMA | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "num_experts": 3, "moe_intermediate_size": 8}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
SETTINGS = {
    **dict.fromkeys(["cohere2", "exaone4", "gemma3_text", "ministral", "olmo3"], LOCAL),
    **dict.fromkeys(["gpt2", "gpt_bigcode"], SIZE),
    **dict.fromkeys(["olmoe", "qwen3_moe"], LLAMA | EXPERTS),
    "qwen2_moe": LLAMA | EXPERTS | {"shared_expert_intermediate_size": 8},
    "gemma2": LOCAL | {"final_logit_softcapping": 1.0, "attn_logit_softcapping": 1.0},
    "gemma3": {
        "text_config": LOCAL | IDS,
        "vision_config": WIDE | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gpt_neox": WIDE,
    "gptj": SIZE | {"rotary_dim": 4},
    "gpt_oss": LOCAL | {"num_local_experts": 4},
    "granite": LLAMA | {"logits_scaling": 3.0},
    "mistral": LLAMA | {"sliding_window": 8},
    "opt": SIZE | {"ffn_dim": 24, "word_embed_proj_dim": 32},
    "qwen2": LOCAL | {"use_sliding_window": True},
}
# Each would get other logits in a tree, or in a padded batch.
UNUSUAL = {
    "bloom": SIZE,
    "falcon": SIZE | {"alibi": True},
    "gpt_neo": SIZE | {"attention_types": [[["global", "local"], 1]], "window_size": 12},
    "jamba": LLAMA | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
    "lfm2": LLAMA | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "mpt": SIZE,
    "phi3": LLAMA | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 10},
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 2},
}
FAMILIES = [pytest.param(one, SETTINGS.get(one, LLAMA), id=one) for one in sorted(ORDINARY)]
FAMILIES += [pytest.param(*pair, id=f"unusual-{pair[0]}") for pair in UNUSUAL.items()]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}

# The short ones fit a window of 8 with their options, though their tree does not.
SHORT = ["a b c d", "a b e", "a b c f g", "h"]
LONG = [f"a b c d e f g h i j {end}" for end in ("k", "l m", "l n a b c")]


def tiny(family, settings=None):
    settings = settings or SETTINGS.get(family, LLAMA)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings), **IDS)
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in network.parameters():
        if weight.ndim > 1:
            weight.normal_(std=0.2)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)
    return LanguageModel(network, tokenizer)


def ids(text):
    return tuple(WORDS.index(word) for word in text.split())


def logs(network, tokens):
    return network(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def score(network, prompt, ending):
    return logs(network, prompt + ending)[len(prompt) - 1 :][range(len(ending)), ending].sum()


def greedy(network, prompt, most):
    tokens = prompt
    while len(tokens) < len(prompt) + most and WORDS.index("</s>") not in tokens[len(prompt) :]:
        tokens += (int(logs(network, tokens)[-1].argmax()),)
    return tokens[len(prompt) :]


def plainly(network, prompts):
    return torch.tensor(
        [[score(network, ids(f"<s> {p.text}"), ids(one)) for one in p.options] for p in prompts]
    )


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_a_reading_is_that_of_plain_passes(family, settings):
    model = tiny(family, settings)
    for texts in (SHORT, SHORT + LONG):
        # The last two are told apart only by their later tokens.
        for options in [(" a", " b"), (" a b", " a c d")]:
            prompts = [Prompt(text, options) for text in texts]
            assert_close(read(model, prompts).options, plainly(model.network, prompts), **CLOSE)


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_a_chat_has_the_replies_and_scores_of_plain_passes(family, settings):
    model = tiny(family, settings)
    chat = LocalModel(model.network, model.tokenizer, max_tokens=4, batch_size=3)
    prompts, endings = [ids(text) for text in SHORT + LONG], [ids("a"), ids("b c d")]
    for _ in range(2):
        written, scores = chat.decoder.decode(prompts, [(prompt, endings) for prompt in prompts])
        assert written == [greedy(model.network, prompt, 4) for prompt in prompts]
        expected = [[score(model.network, prompt, one) for one in endings] for prompt in prompts]
        assert_close(torch.tensor(scores), torch.tensor(expected), **CLOSE)
        prompts = [prompt + ids("e f") for prompt in prompts[2:]]
    # The tokeniser's own end token is no part of the prompt.
    assert chat.encode((user("a"),)) == ids("<s> User : a Assistant :")
    assert len(chat.reply([Request((user("a"),)), Request((user("a"),), ("b", "c"))])) == 2


@pytest.mark.parametrize("family", sorted(ORDINARY))
def test_prompts_that_fit_the_window_share_one_pass(family):
    model, calls = tiny(family), []
    model.network.register_forward_hook(lambda *_: calls.append(None))
    read(model, [Prompt(text, (" a", " b")) for text in SHORT])
    assert len(calls) == 1
    chat = LocalModel(model.network, model.tokenizer, max_tokens=1, batch_size=1)
    assert isinstance(chat.decoder, SharedPrefixes)


def writers(network, names):
    """Each layer's weights after its heads or neurons, with a row for each input."""
    found = [m for name, m in network.named_modules() if name.endswith(names)]
    return [m.weight.T if isinstance(m, torch.nn.Linear) else m.weight for m in found]


@pytest.mark.parametrize("texts", [SHORT, SHORT + LONG], ids=["short", "long"])
@pytest.mark.parametrize("family", sorted(SHAPES))
def test_the_hooks_agree_with_plain_passes_and_edited_weights(family, texts):
    model = tiny(family)
    prompts = [Prompt(text, (" a b", " a c"), ((0, 1), (2, 5))) for text in texts]
    usual, seen = activity(model, prompts), attention(model, prompts)

    cut, marked = copy.deepcopy(model.network), torch.rand(usual.neurons.shape) < 0.4
    for rows, mask in zip(
        writers(cut, ("mlp.c_proj", "down_proj", "4h_to_h")), marked, strict=True
    ):
        rows[mask] = 0
    with pruned(model, marked):
        assert_close(read(model, prompts).options, plainly(cut, prompts), **CLOSE)

    # What the last layer's heads write at an earlier token reaches no later one.
    cut, marked = copy.deepcopy(model.network), torch.arange(8).view(2, 4) == 5
    writers(cut, ("attn.c_proj", "o_proj", "attention.dense"))[-1][8:16] = 0
    with ablated(model, marked, 0 * usual.heads):
        assert_close(read(model, prompts).options, plainly(cut, prompts), **CLOSE)
    whole, without = (-plainly(one, prompts[-1:])[0].diff()[0] for one in (model.network, cut))
    assert_close(head_effects(model, prompts[-1], 0 * usual.heads)[1, 1], whole - without, **CLOSE)

    model.network.set_attn_implementation("eager")
    for prompt, found in zip(prompts, seen, strict=True):
        output = model.network(torch.tensor([ids(f"<s> {prompt.text}")]), output_attentions=True)
        last = torch.cat(output.attentions)[:, :, -1]
        assert_close(found, torch.stack([last[..., 1], last[..., 2:4].sum(-1)], -1), **CLOSE)


def test_activity_is_the_same_in_a_tree_and_one_prompt_at_a_time(monkeypatch):
    model, prompts = tiny("llama"), [Prompt(text, ()) for text in SHORT + LONG]
    merged = activity(model, prompts)
    monkeypatch.setattr("iclbook.lab.causal.ORDINARY", ())
    assert_close(activity(model, prompts), merged, **CLOSE)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2"])
def test_tuning_moves_the_attention_and_not_the_values(family):
    model, prompts = tiny(family), [Prompt(text, (" a", " b"), ((0, 1),)) for text in SHORT]
    # A lone token can attend only to itself.
    alone, looks = logs(model.network, (1,)), attention(model, prompts)
    with tuned(model, prompts, steps=3, lr=0.05):
        assert_close(logs(model.network, (1,)), alone)
        assert (attention(model, prompts) - looks).abs().amax((0, 3)).min() > 1e-4


@pytest.mark.parametrize("family", ["gpt_bigcode", "mixtral", "phi3", "gpt_neo", "mamba"])
def test_the_hooks_refuse_other_families(family):
    model = tiny(family, UNUSUAL.get(family))
    for look in (attention, activity):
        with pytest.raises(ValueError, match=f"inside this {family} model.*gpt_neox.*llama"):
            look(model, [Prompt("a", (" a",))])
