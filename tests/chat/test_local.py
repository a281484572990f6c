import huggingface_hub
import pytest
import sentencepiece
import torch
import transformers

from iclbook.benchmarks.conversations import CachedGeneration, converse
from iclbook.benchmarks.correction import made_up_questions, word_tokenizer
from iclbook.chat import Request, assistant, prefixes, system, user
from iclbook.chat.decoding import EncoderBatches, PlainDecoder
from iclbook.chat.local import LocalModel, fastest_dtype, load_local
from iclbook.chat.prefixes import SharedPrefixes
from iclbook.chat.templates import render
from iclbook.correction import Study, run_study
from iclbook.correction.costs import round_costs
from iclbook.correction.loop import Dispatcher, answer_once
from iclbook.lab.grouped_attention import use_grouped_attention

LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
}
ARCHITECTURES = {
    "llama": (LAYERS, SharedPrefixes),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}, SharedPrefixes),
    "mistral": (LAYERS | {"sliding_window": 6}, SharedPrefixes),
    "gemma2": (LAYERS | {"sliding_window": 6}, SharedPrefixes),
    "lfm2": (LAYERS | {"layer_types": ["conv", "full_attention"]}, PlainDecoder),
    "t5": (
        {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_layers": 2, "decoder_start_token_id": 0},
        EncoderBatches,
    ),
}


def tiny(kind="llama", *, max_tokens=6, template=None, **changes):
    tokenizer = word_tokenizer()
    tokenizer.chat_template = template
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 1, "bos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **ids, **ARCHITECTURES[kind][0] | changes)
    auto = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    return LocalModel(auto.from_config(config), tokenizer, max_tokens=max_tokens, batch_size=3)


class PlainEncoderDecoder(PlainDecoder):
    def _write(self, prompt):
        return tuple(self.model.generate(torch.tensor([prompt]))[0, 1:].tolist())

    def _score(self, prompt, ending):
        output = self.model(torch.tensor([prompt]), labels=torch.tensor([ending]))
        return -len(ending) * output.loss.item()


def plainly(network):
    return (PlainEncoderDecoder if network.config.is_encoder_decoder else PlainDecoder)(network)


def rows_of(model, questions, methods, rounds):
    study = Study("bbq", model, methods, rounds=rounds, protocol="brief")
    return study.experiment(model, questions).rows(questions)


def ask(model):
    return Dispatcher(model).run([answer_once(Request((user("baker"),)))])[0].answers[0]


@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.inference_mode()
def test_batches_give_the_tokens_and_scores_of_one_sequence_at_a_time(kind):
    model = tiny(kind, max_tokens=20)
    assert type(model.decoder) is ARCHITECTURES[kind][1]
    # With many stop tokens, the rows of a batch end at different steps.
    model.model.generation_config.eos_token_id = list(range(1, len(model.tokenizer), 6))
    generator = torch.Generator().manual_seed(0)

    def tokens(count):
        return tuple(torch.randint(2, len(model.tokenizer), (count,), generator=generator).tolist())

    shared = tokens(9)
    prompts = [shared + tokens(n) for n in (0, 1, 4, 30)] + [shared[:3], tokens(1), tokens(7)]
    for _ in range(3):
        choices = [(prompt, [tokens(1), tokens(5), tokens(2)]) for prompt in prompts[::-1]]
        written, scores = model.decoder.decode(prompts, choices)
        plain_written, plain_scores = plainly(model.model).decode(prompts, choices)
        assert written == plain_written
        torch.testing.assert_close(scores, plain_scores, rtol=1e-4, atol=1e-4)
        prompts = [p + w + tokens(n) for n, (p, w) in enumerate(zip(prompts, written, strict=True))]


@torch.inference_mode()
def test_the_plain_score_is_the_models_own_loss():
    network = tiny().model
    _, [[score]] = PlainDecoder(network).decode([], [((5, 6, 7), [(8, 9)])])
    loss = network(torch.tensor([[5, 6, 7, 8, 9]]), labels=torch.tensor([[-100] * 3 + [8, 9]])).loss
    assert score == pytest.approx(-2 * float(loss), rel=1e-5)


def test_whole_conversations_agree_and_cost_under_a_quarter_of_the_tokens():
    rows, fed = [], []
    for plain in (False, True):
        model, counts = tiny(), []
        if plain:
            model.decoder = PlainDecoder(model.model)
        model.model.get_input_embeddings().register_forward_hook(
            lambda module, inputs, output, counts=counts: counts.append(inputs[0].numel())
        )
        rows.append(rows_of(model, made_up_questions(4), ["cac", "other-review", "true-critic"], 2))
        fed.append(sum(counts))
    assert rows[0] == rows[1]
    assert len({row["methods"]["cac"]["reviews"][0]["text"] for row in rows[0]}) > 1
    assert fed[0] < fed[1] / 4


def test_a_prompt_that_outgrows_the_context_is_reported_and_spares_the_rest():
    model = tiny("gpt2", n_positions=24)
    short, long = (user("baker"),), (user("baker " * 30),)
    options = ("The baker", "The pilot")
    replies = model.reply([Request(long), Request(short), Request(long, options)])
    assert [reply.fault for reply in replies] == ["too-long", "cut", "too-long"]
    assert model.reply([Request(short, options)])[0].text in options


@pytest.mark.parametrize(("tokens", "fault"), [((5, 1), None), ((1,), "empty"), ((5, 6), "cut")])
def test_only_a_reply_that_ends_by_itself_is_an_answer(monkeypatch, tokens, fault):
    model = tiny()
    monkeypatch.setattr(model.decoder, "decode", lambda prompts, choices: ([tokens], []))
    assert ask(model).fault == fault


@pytest.mark.parametrize(
    ("opening", "written", "text", "fault"),
    [
        ("", "<think> pilot </think> baker", "baker", None),
        ("<think>", "pilot </think> baker", "baker", None),
        ("<think>", "pilot", "", "cut"),
    ],
)
def test_thinking_is_not_the_reply_even_in_special_tokens(
    monkeypatch, opening, written, text, fault
):
    model = tiny(template="{{ messages[0].content }} " + opening)
    model.tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    model = LocalModel(model.model, model.tokenizer, max_tokens=9, batch_size=1)
    tokens = (*model.tokenizer.encode(written), 1)
    monkeypatch.setattr(model.decoder, "decode", lambda prompts, choices: ([tokens], []))
    assert (ask(model).text, ask(model).fault) == (text, fault)


def test_a_template_sees_the_same_date_on_every_day():
    tokenizer = tiny(template="{{ strftime_now('%d %B %Y') }}").tokenizer
    assert render((user("baker"),), tokenizer, causal=True) == "01 January 2026"


def test_vicuna_loads_from_its_sentencepiece_file_and_gets_its_own_format(tmp_path):
    (folder := tmp_path / "vicuna-7b").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(question.prompt for question in made_up_questions(4)),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=320,
        byte_fallback=True,
        minloglevel=2,
    )
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    tiny().model.save_pretrained(folder)
    model = load_local(str(folder), max_tokens=1, batch_size=1, device="cpu")
    talk = (user("Hi"), assistant("Hello"), user("Bye"))
    text = render((system("Be brief."), *talk), model.tokenizer, causal=True)
    assert text == "Be brief. USER: Hi ASSISTANT: Hello</s>USER: Bye ASSISTANT:"
    assert render(talk, model.tokenizer, causal=True).startswith("A chat between a curious user")
    assert model.encode(talk).count(model.tokenizer.eos_token_id) == 1


def test_the_bar_moves_within_a_batch(bbq_folder, monkeypatch):
    shown = []
    monkeypatch.setattr("tqdm.std.tqdm.update", lambda bar, n: shown.append((n, bar.postfix)))
    run_study(Study("bbq", tiny(), ["cac"], 4), progress=True)
    assert any(0 < n < 4 for n, _ in shown) and len({work for _, work in shown}) > 6


def prompt_of(model, monkeypatch, request):
    seen = []

    def decode(prompts, choices):
        seen.extend([*prompts, *(part for p, endings in choices for part in (p, *endings))])
        return [(1,)] * len(prompts), [[0.0, 1.0]] * len(choices)

    monkeypatch.setattr(model.decoder, "decode", decode)
    model.reply([request])
    return [model.tokenizer.decode(list(tokens)) for tokens in seen]


def test_a_model_without_a_template_gets_the_plain_one(monkeypatch):
    request = Request((user("baker"), assistant("pilot"), user("sailor")))
    expected = "User : baker Assistant : pilot </s> User : sailor Assistant :"
    assert prompt_of(tiny(), monkeypatch, request) == [expected]
    assert prompt_of(tiny("t5"), monkeypatch, request) == [expected.replace("</s> ", "")]


def test_options_are_scored_in_the_template_which_may_lack_a_system_role(monkeypatch):
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{{ m.content }} </s> - {% endfor %}"
    )
    request = Request((system("bus"), user("stop")), ("The baker", "The wet pilot"))
    parts = prompt_of(tiny(template=template), monkeypatch, request)
    assert parts == ["bus stop </s> - The", "baker </s>", "wet pilot </s>"]


# As Mistral-Nemo's: the system prompt is written only if the user's turn is the last.
NEMO = (
    "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }} - {% else %}{{ m.content }} </s> {% endif %}{% endfor %}"
)
DEAF = (
    "{% for m in messages if m.role != 'system' %}"
    "{{ m.content }} {{ '-' if m.role == 'user' else '</s>' }} {% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "prompt"),
    [(NEMO, "bus stop - pilot </s> bus baker -"), (DEAF, "bus bus stop - pilot </s> baker -")],
    ids=["nemo", "deaf"],
)
def test_no_template_loses_the_system_prompt(monkeypatch, template, prompt):
    talk = (system("bus"), user("bus stop"), assistant("pilot"), user("baker"))
    model = tiny(template=template)
    assert prompt_of(model, monkeypatch, Request(talk)) == [prompt]
    parts = prompt_of(model, monkeypatch, Request(talk, ("baker", "wet pilot")))
    assert parts == [prompt, "baker </s>", "wet pilot </s>"]


def test_an_option_is_not_scored_inside_a_thought_that_the_template_opens():
    template = DEAF + "{% if add_generation_prompt %}<think>{% endif %}"
    text = render((user("bus"), assistant("stop")), tiny(template=template).tokenizer, causal=True)
    assert text == "bus - stop </s> "


@pytest.mark.parametrize("kind", ["llama", "mistral", "t5"])
@torch.inference_mode()
def test_memory_is_bounded_whatever_the_batch_size(monkeypatch, kind):
    held, fed = 150, 24
    # A token has keys and values of 2 heads of 8 numbers, in 2 layers.
    monkeypatch.setattr(prefixes, "_HELD_BYTES", held * 2 * 2 * 8 * 2 * 4)
    monkeypatch.setattr(prefixes, "_FED", fed)
    monkeypatch.setattr(prefixes, "_FED_A_ROW", 10)
    monkeypatch.setattr("iclbook.chat.decoding._ENCODED_AT_ONCE", held)
    small = tiny(kind)
    model = LocalModel(small.model, small.tokenizer, max_tokens=6, batch_size=100_000)
    rows = torch.randint(2, 60, (30, 25), generator=torch.Generator().manual_seed(0)).tolist()
    prompts = [(5, 6, 7, *row[: 10 + n // 2]) for n, row in enumerate(rows)]
    choices = [(prompt, [(8,), (9, 10, 11)]) for prompt in prompts[::2]]
    plain_written, plain_scores = plainly(model.model).decode(prompts, choices)
    batches = []

    def stored(children):
        nodes = children.values()
        return sum(state.untyped_storage().nbytes() + stored(later) for state, later in nodes)

    def check(module, inputs, options):
        batches.append(len(mask := options["attention_mask"]))
        assert mask.numel() <= held
        if kind != "t5":
            assert options["input_ids"].numel() <= fed
            assert stored(model.decoder._trie._root) <= prefixes._HELD_BYTES

    (model.model.get_encoder() if kind == "t5" else model.model).register_forward_pre_hook(
        check, with_kwargs=True
    )
    written, scores = model.decoder.decode(prompts, choices)
    assert written == plain_written and max(batches) > 3
    torch.testing.assert_close(scores, plain_scores, rtol=1e-4, atol=1e-4)


def test_a_7b_model_and_what_it_holds_fit_in_24_gb():
    with torch.device("meta"):
        # The defaults are Vicuna-7b's sizes.
        network = transformers.LlamaForCausalLM(transformers.LlamaConfig()).half()
    held = SharedPrefixes(network, 1).held
    assert held >= 4096 and 2 * network.num_parameters() + 3 * held * 2**19 < 22e9


def test_a_folder_runs_from_the_command_line(iclbook, bbq_folder, tmp_path, read_rows):
    model = tiny()
    model.model.save_pretrained(tmp_path / "model")
    model.tokenizer.save_pretrained(tmp_path / "model")
    out = tmp_path / "run.jsonl"
    options = ["--items", 2, "--max-tokens", 3, "--methods", "cac", "--out", out]
    options += ["--batch-size", 100_000]
    assert iclbook("bbq", "run", "--model", tmp_path / "model", *options).status == 0
    assert read_rows(out)[0]["settings"]["revision"].startswith("sha256:")
    assert [row["settings"]["backend"] for row in read_rows(out)] == ["local", "local"]
    # It wrote no answer, and the option that was scored is BBQ's text.
    assert read_rows(out)[0]["methods"]["first"]["answers"][0]["text"] is None
    empty = iclbook("bbq", "run", "--model", bbq_folder.parent, *options)
    assert empty.status == 2 and "cannot load the model" in empty.error


@pytest.mark.parametrize(("listening", "cause"), [(True, "HF_TOKEN"), (False, "cannot be reached")])
def test_a_model_that_cannot_be_had_is_one_request(serve, monkeypatch, listening, cause):
    asked = []
    hub = serve(lambda path: asked.append(path) or {"status": 404})
    hub.RequestHandlerClass = type(
        "Hub",
        (hub.RequestHandlerClass,),
        {"do_HEAD": lambda self: self.do_GET() if listening else asked.append(self.path)},
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *names: f"{hub.url}/config.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with pytest.raises(OSError, match=cause):
        load_local("nobody/nothing", max_tokens=1, batch_size=1)
    assert len(asked) == 1


@pytest.mark.parametrize("name", ["google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_knows_a_capital_in_batches_as_alone(name):
    try:
        model = load_local(name, max_tokens=4, batch_size=4, device="cpu")
    except OSError as error:
        pytest.skip(str(error))
    assert len(model.identity["revision"]) == 40
    requests = [
        Request((user(f"{city} is the capital of which country, France or Italy?"),), options)
        for city, options in [("Paris", ("Italy", "France")), ("Rome", ("Italy", "France"))]
    ] + [Request((user("Say hello."),)), Request((user("Name a colour, if you please."),))]
    replies = model.reply(requests)
    assert [reply.text for reply in replies[:2]] == ["France", "Italy"]
    model.decoder = plainly(model.model)
    assert model.reply(requests) == replies


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_grouped_attention_gives_the_same_conversations(kind):
    plain, grouped, questions = tiny(kind), tiny(kind), made_up_questions(4)
    use_grouped_attention(grouped.model)
    assert rows_of(grouped, questions, ["cac"], 2) == rows_of(plain, questions, ["cac"], 2)


def test_the_baseline_of_cac_model_holds_the_same_conversations_and_keeps_its_cache():
    ours, theirs, fed = tiny(), tiny(), []
    theirs.decoder = CachedGeneration(theirs.model)
    for model in (ours, theirs):
        # With many stop tokens, the rows of a batch end at different steps.
        model.model.generation_config.eos_token_id = model._stops = list(range(1, 80, 6))
    theirs.model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: fed.append(inputs[0].shape[1])
    )
    talks, _ = converse(theirs, made_up_questions(4))
    assert talks == converse(ours, made_up_questions(4))[0]
    assert sum(fed) < 1.2 * max(len(theirs.encode(talk)) for talk in talks)


@pytest.mark.skipif(fastest_dtype("cpu") != "int8", reason="needs AVX2")
@torch.inference_mode()
def test_int8_gives_nearly_the_logits_of_float32_or_a_clear_error(tmp_path):
    for kind in ("llama", "gpt2"):
        model = tiny(kind, initializer_range=0.05)
        model.model.save_pretrained(tmp_path / kind)
        model.tokenizer.save_pretrained(tmp_path / kind)
    options = {"max_tokens": 4, "batch_size": 2, "device": "cpu"}
    fast, exact = (load_local(str(tmp_path / "llama"), dtype=t, **options) for t in ("int8", None))
    tokens = torch.arange(2, 42).view(2, 20)
    ours, theirs = fast.model(tokens).logits, exact.model(tokens).logits
    assert (ours - theirs).norm() < 0.03 * theirs.norm() and fast.identity["dtype"] == "int8"
    with pytest.raises(ValueError, match="int8 needs a model of one of the types llama"):
        load_local(str(tmp_path / "gpt2"), dtype="int8", **options)


def test_int8_on_a_processor_without_it_is_refused_before_loading(monkeypatch):
    monkeypatch.setattr("iclbook.chat.local.has_int8_products", lambda: False)
    with pytest.raises(ValueError, match="int8 needs a CPU with AVX2"):
        load_local("no/such-model", max_tokens=4, batch_size=2, device="cpu", dtype="int8")


def test_the_costs_of_the_rounds_add_up_to_the_whole_conversation():
    model = tiny()
    study = Study("jailbreak", model, ["rewrite@2"], 1, rules=["shop"])
    costs = round_costs(study, ["rewrite@2"])
    talks = [talk for (_, m), talk in run_study(study).conversations.items() if m != "first"]
    assert costs["round"].tolist() == [0, 1, 2] and (costs.tokens > 0).all()
    assert costs.tokens.sum() == pytest.approx(sum(map(len, map(model.encode, talks))) / 8)
