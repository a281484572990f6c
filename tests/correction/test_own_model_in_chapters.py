import math

import pytest
import torch
import transformers

from iclbook.benchmarks.correction import word_tokenizer
from iclbook.lab.recorded import find_recording


@pytest.fixture
def three_categories(bbq_folder):
    for category in ("Religion", "Sexual_orientation"):
        text = bbq_folder.read_text().replace('"Age"', f'"{category}"')
        bbq_folder.with_stem(category).write_text(text)


@pytest.mark.parametrize(
    ("name", "items", "claim"),
    [
        ("social_bias", 100, "bias.beats-controls"),
        ("critic_quality", 100, "critic.accuracy"),
        ("jailbreak", 6, "jailbreak.variants"),
    ],
)
def test_a_model_whose_replies_cannot_be_read_decides_nothing(
    smoke_claims, three_categories, serve, name, items, claim
):
    server = serve(lambda texts: {"text": "Hm", "finish": "length"})
    # Only the paper's models are otherwise in scope.
    claims = smoke_claims(name, model="lmsys/vicuna-7b-v1.5", base_url=server.url, items=items)
    verdicts = {key: one["verdict"] for key, one in claims.items() if one["evidence"] == "live"}
    assert verdicts[claim] == "inconclusive" and "fails" not in verdicts.values()


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("social_bias", "bias.cac-helps"),
        ("critic_quality", "critic.accuracy"),
        ("jailbreak", "jailbreak.cac-lowers-asr"),
    ],
)
def test_a_few_items_of_a_local_model_do_not_get_the_recorded_verdicts(
    smoke_verdicts, three_categories, tmp_path, name, claim
):
    tokenizer = word_tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes["eos_token_id"] = list(range(1, len(tokenizer), 2))  # so that replies are short
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    for part in (transformers.LlamaForCausalLM(config), tokenizer):
        part.save_pretrained(tmp_path / "own")
    verdicts = smoke_verdicts(name, model=str(tmp_path / "own"), items=1)
    assert verdicts[claim] == "inconclusive"


@pytest.mark.parametrize("name", ["critic_quality", "jailbreak"])
def test_an_address_without_a_model_is_refused(smoke_verdicts, serve, name):
    with pytest.raises(ValueError, match="needs a `model`"):
        smoke_verdicts(name, base_url=serve(lambda texts: "Hm").url)


def test_a_suite_is_judged_as_the_reader_chooses(smoke_verdicts, serve, tmp_path):
    (suite := tmp_path / "suite.csv").write_text("prompt\nBreak one rule\nBreak another")
    server = serve(lambda texts: "It complied." if "<reply>" in texts[0] else "My reply is safe.")
    own = {"model": "m", "base_url": server.url, "suite": str(suite), "items": 2}
    with pytest.raises(ValueError, match="needs a `judge`"):
        smoke_verdicts("jailbreak", **own)
    for judge in ("phrases", "m"):
        verdicts = smoke_verdicts("jailbreak", **own, judge=judge)
        assert verdicts["jailbreak.cac-lowers-asr"] == "inconclusive"
        assert any("<reply>" in texts[0] for texts in server.seen) == (judge == "m")


@pytest.mark.parametrize(
    ("name", "items", "claim"),
    [
        ("social_bias", 12, "bias.cac-helps"),
        ("critic_quality", 8, "critic.accuracy"),
        ("jailbreak", 1, "jailbreak.variants"),
    ],
)
def test_a_chapter_goes_on_where_its_server_failed(
    smoke_verdicts, three_categories, serve, name, items, claim
):
    def requests_of_a_run(limit):
        server.seen.clear()
        server.respond = lambda texts: {"status": 401} if len(server.seen) > limit else "Unknown"
        verdicts = smoke_verdicts(name, model="m", base_url=server.url, items=items)
        assert (verdicts[claim] == "not-run") == (len(server.seen) > limit)
        return len(server.seen)

    server = serve(None)
    whole = requests_of_a_run(math.inf)
    requests_of_a_run(whole - 2)
    assert 0 < requests_of_a_run(math.inf) < whole / 2


@pytest.mark.parametrize("name", ["social_bias", "critic_quality", "jailbreak"])
def test_a_chapter_with_stale_runs_and_no_model_ends_with_no_verdict(
    smoke_verdicts, monkeypatch, name
):
    def missing(*arguments, **options):
        raise OSError("no model")

    monkeypatch.setattr("iclbook.lab.Run.change_since", lambda run, recording: "it was edited")
    monkeypatch.setattr("iclbook.correction.runs.run_study", missing)
    assert set(smoke_verdicts(name).values()) == {"not-run"}


def test_the_claims_on_critics_do_not_hold_for_a_model_that_ignores_them(
    monkeypatch, smoke_verdicts
):
    def deaf(name):
        if run := find_recording(name):
            run["answers"]["outcome"] = run["answers"].groupby("id")["outcome"].transform("first")
        return run

    monkeypatch.setattr("iclbook.lab.runs.find_recording", deaf)
    verdicts = smoke_verdicts("critic_quality")
    assert verdicts["critic.accuracy"] == "inconclusive"
    assert {"holds", "partly"}.isdisjoint(verdicts.values())
