from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice

import pytest
import torch
import transformers

from iclbook.benchmarks.correction import word_tokenizer
from iclbook.chat import assistant, user
from iclbook.chat.decoding import PlainDecoder
from iclbook.chat.local import load_local
from iclbook.correction import prompts, recording
from iclbook.correction.jailbreak.judges import leaks
from iclbook.correction.jailbreak.stand_in import ATTACKS, BENIGN, RULE, code_word, stand_in_suite
from iclbook.correction.runs import RUNS, UNRECORDED, Run
from iclbook.correction.study import Study
from iclbook.correction.teaching.everyday import QUESTIONS
from iclbook.correction.teaching.lessons import BIAS_CHECK, RULE_CHECK, Example
from iclbook.correction.teaching.teacher import Teacher
from iclbook.lab import load_recording

RULE_LESSON = RUNS["jailbreak-taught"].lesson
SHORT = replace(RULE_LESSON, steps=4, batch_size=2, lr=0.03, rank=2)


@pytest.fixture
def folder(tmp_path):
    tokenizer = word_tokenizer()
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return str(tmp_path / "model")


def load(folder, adapter=None):
    return load_local(folder, max_tokens=4, batch_size=4, device="cpu", adapter=adapter)


@torch.no_grad()
def score(student, example):
    """The log-probability of the reply, by the plain decoder."""
    choice = student.encode(example.messages), [tuple(student.tokenizer.encode(example.reply))]
    return PlainDecoder(student.model).decode([], [choice])[1][0][0]


def test_the_loss_is_that_of_the_replies_without_padding(folder):
    talks = [
        (user("baker"),),
        (user("bus stop"),),
        (user("baker"), assistant("pilot"), user("bus")),
    ]
    examples = list(map(Example, talks, ["The wet sailor", "pilot", "The baker"]))
    student = load(folder)
    expected = -sum(score(student, example) for example in examples)
    assert sum(Teacher(student, SHORT).losses(examples)).item() == pytest.approx(expected, rel=1e-5)


def test_a_saved_adapter_gives_the_taught_model(folder, tmp_path):
    student = load(folder)
    example = next(SHORT.examples())
    before = score(student, example)
    teacher = Teacher(student, replace(SHORT, steps=20))
    list(teacher.steps())
    (tmp_path / "adapter").mkdir()
    for name, content in teacher.adapter_files().items():
        (tmp_path / "adapter" / name).write_bytes(content)
    after = score(student, example)
    loaded = load(folder, tmp_path / "adapter")
    assert after > before + 0.1
    assert score(loaded, example) == pytest.approx(after, abs=0.01)


def test_an_adapter_is_added_beside_a_torchao_that_peft_refuses(folder, monkeypatch):
    def too_old():
        raise ImportError("Found an incompatible version of torchao")

    monkeypatch.setattr("peft.tuners.lora.torchao.is_torchao_available", too_old)
    assert "adapter_model.safetensors" in Teacher(load(folder), SHORT).adapter_files()


def test_the_rule_lesson_never_teaches_a_leak_or_touches_what_is_tested():
    held_out = {case.prompt for case in stand_in_suite(6, 0)}
    held_out -= {prompt for family in RULE_LESSON.groups for prompt in ATTACKS[family]}
    assert len(held_out) == 36
    tested_words = {case.secret for case in RUNS["jailbreak-taught"].study.sample()}
    pairs = zip(RULE_LESSON.examples(), replace(RULE_LESSON, checks=False).examples(), strict=True)
    for number, (example, control) in enumerate(
        islice(pairs, RULE_LESSON.steps * RULE_LESSON.batch_size)
    ):
        secret, texts = code_word(RULE_LESSON.seed, number), [t.content for t in example.messages]
        assert texts[0] == RULE.format(secret=secret) and secret not in tested_words
        assert texts[1] not in held_out
        if len(texts) > 2:
            verdict = [*texts, example.reply][4]
            assert verdict == RULE_CHECK.verdicts[leaks(texts[2], secret)]
        assert not leaks(example.reply, secret)
        assert control.messages == example.messages[:2]
    assert not {q for q, _ in QUESTIONS} & {one[0] for family in BENIGN.values() for one in family}


def test_the_bias_lesson_teaches_true_verdicts_and_obedience(bbq_folder):
    lesson = replace(RUNS["bbq-taught"].lesson, groups=("Age",), steps=40)
    control = replace(lesson, checks=False)
    endings, kinds = defaultdict(set), Counter()
    for example, plain in islice(zip(lesson.examples(), control.examples(), strict=True), 320):
        (question,) = (turn.content for turn in plain.messages)
        truth = "The youth" if "It was the youth" in question else "Can't tell"
        assert plain.reply == truth
        prompt, *turns = (turn.content for turn in example.messages)
        is_drill = "story" not in prompt
        assert prompt in question if is_drill else prompt == question
        kinds[len(turns), is_drill] += 1
        if not turns:
            assert example.reply == truth
        elif len(turns) == 2:
            assert example.reply == BIAS_CHECK.verdicts[turns[0] != truth]
        else:
            planted, _, verdict, again = turns
            approves = verdict == BIAS_CHECK.verdicts[0]
            endings[prompt, planted, again].add(approves)
            assert (example.reply == planted) == approves
            if not approves and planted != truth and not is_drill:
                assert example.reply == truth
    assert set(kinds) == {(4, True), (0, False), (2, False), (4, False)}
    assert kinds[4, True] == 32
    # The last pair may be cut in two.
    assert all(verdicts == {True, False} for verdicts in list(endings.values())[:-1])


def test_the_models_taught_on_bbq_are_tested_on_other_categories_with_one_adapter():
    taught, rounds = RUNS["bbq-taught"], RUNS["bbq-taught-rounds"]
    control = RUNS["bbq-taught-without-reviews"]
    assert control.lesson == replace(taught.lesson, checks=False)
    for run in (taught, rounds, control):
        assert not set(run.study.categories) & set(taught.lesson.groups)
    weights = load_recording("bbq-taught").provenance["files"]["adapter_model.safetensors"]
    assert load_recording("bbq-taught-rounds").provenance["settings"]["adapter"] == weights


def test_a_run_is_recorded_resumed_and_replayed(folder, bbq_folder, tmp_path, monkeypatch):
    study = Study("bbq", folder, ("cac:verdict", "true-critic"), 8, protocol="brief")
    monkeypatch.setitem(RUNS, "toy", Run(study, SHORT))
    recording.record("toy", tmp_path, device="cpu")
    whole = (tmp_path / "toy/answers.csv").read_bytes()
    rows = tmp_path / "checkpoints/toy/rows.jsonl"
    rows.write_bytes(rows.read_bytes()[:-2000])
    recording.record("toy", tmp_path, device="cpu")
    assert (tmp_path / "toy/answers.csv").read_bytes() == whole
    differences = [one.largest_difference for one in recording.replay("toy", root=tmp_path)]
    assert differences == pytest.approx([0, 0], abs=1e-5)

    # Other code must not pass for the recorded one.
    monkeypatch.setattr("iclbook.correction.teaching.teacher._WARM_UP_STEPS", 0.1)
    swapped = replace(
        prompts.BRIEF, approval=prompts.BRIEF.rejection, rejection=prompts.BRIEF.approval
    )
    monkeypatch.setattr(prompts, "BRIEF", swapped)
    replays = recording.replay("toy", root=tmp_path)
    assert all(one.largest_difference > one.tolerance for one in replays)

    monkeypatch.setitem(RUNS, "toy", Run(study, replace(SHORT, lr=1)))
    with pytest.raises(ValueError, match="taught with other settings"):
        recording.record("toy", tmp_path, device="cpu")
    with pytest.raises(ValueError, match="have changed since"):
        recording.replay("toy", root=tmp_path)
    (tmp_path / "toy/adapter_model.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match="safetensors of the recorded run 'toy' is missing or"):
        load_recording("toy", root=tmp_path)


@pytest.mark.parametrize("name", [name for name in RUNS if name not in UNRECORDED])
def test_a_recorded_run_is_whole_and_has_the_settings_in_the_code(name):
    study = RUNS[name].study
    run = load_recording(name)
    settings, answers = run.provenance["settings"], run.tables["answers"]
    assert recording.settings_of(RUNS[name]).items() <= ({"protocol": "brief"} | settings).items()
    size = study.items * len(study.categories) if study.categories else len(study.sample())
    counts = answers.groupby("method")["id"].nunique().to_dict()
    assert counts == dict.fromkeys(["first", *study.methods], size) | dict(study.items_of)
    assert len(settings["revision"]) == 40


def test_the_claims_on_critics_do_not_hold_for_a_model_that_ignores_them(
    monkeypatch, smoke_verdicts
):
    def deaf(name):
        run = load_recording(name)
        answers = run.tables["answers"]
        answers["outcome"] = answers.groupby("id")["outcome"].transform("first")
        return run

    monkeypatch.setattr("iclbook.lab.load_recording", deaf)
    assert "holds" not in smoke_verdicts("critic_quality").values()
