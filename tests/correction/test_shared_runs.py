"""Methods on part of a sample, and a run that continues another."""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from iclbook.correction import Study, items_to_decide, load_answers, run_study
from iclbook.lab import Estimate
from iclbook.lab.recorded import Recording


def test_a_method_on_the_first_items_gives_what_it_would_on_all(
    bbq_folder, serve, corrigible, tmp_path
):
    study = Study("bbq", "m", ["true-critic", "other-review"], 12, base_url=serve(corrigible).url)
    whole, out = run_study(study).answers, tmp_path / "run.jsonl"
    study = replace(study, items_of={"other-review": 5})
    run_study(study, out=out, batch_size=4)
    out.write_text("".join(out.read_text().splitlines(keepends=True)[:3]))
    run_study(study, out=out, batch_size=4)
    kept = (whole.method != "other-review") | whole.id.isin(whole.id.unique()[:5])
    pd.testing.assert_frame_equal(load_answers(out), whole[kept].reset_index(drop=True))
    with pytest.raises(ValueError, match="was started with items_of"):
        run_study(replace(study, items_of={}), out=out)


@pytest.mark.parametrize("items_of", [{"cac": 0}, {"first": 2}, {"nobody": 2}, {"cac": 2}])
def test_a_limit_that_makes_no_sense_is_refused(bbq_folder, items_of):
    with pytest.raises(ValueError, match="items_of"):
        run_study(Study("bbq", "m", ["cac"], 4, items_of=items_of))


def test_a_run_that_continues_another_asks_only_what_is_new(
    bbq_folder, serve, corrigible, tmp_path
):
    servers = [serve(corrigible) for _ in range(3)]
    before, after, whole = (
        Study("bbq", "m", ["cac", "instruction", "other-review", *more], 6, base_url=server.url)
        for server, more in zip(servers, [[], ["ask-again"], ["ask-again"]], strict=True)
    )
    earlier = run_study(before)
    run = Recording({"answers": earlier.answers}, {"settings": earlier.settings}, tmp_path)
    answers, expected = run_study(after, continues=run).answers, run_study(whole).answers
    columns = ["id", "method", "round", "choice", "review", "approves"]
    pd.testing.assert_frame_equal(answers[columns], expected[columns])
    # `other-review` borrows its turns from other items, so its last request is not played back.
    assert sorted(len(texts) for texts in servers[1].seen) == [3] * 6 + [7] * 6
    with pytest.raises(ValueError, match="has the model 'm', and this run has 'other'"):
        run_study(replace(after, model="other"), continues=run)
    with pytest.raises(ValueError, match=r"has the max_tokens \d+, and this run has 7"):
        run_study(replace(after, max_tokens=7), continues=run)
    run.provenance["settings"]["revision"] = "old"
    retrained = SimpleNamespace(identity={"model": "m", "revision": "new"})
    with pytest.raises(ValueError, match="has the revision 'old', and this run has 'new'"):
        run_study(replace(after, model=retrained, base_url=""), continues=run)


def test_halving_an_interval_takes_four_times_the_items():
    assert items_to_decide(Estimate(0.05, -0.05, 0.2), 0, 100) == pytest.approx(400)
    assert items_to_decide(Estimate(0.05, -0.05, 0.2), 0.1, 100) == pytest.approx(900)
    assert items_to_decide(Estimate(0, -0.1, 0.1), 0, 100) == float("inf")
