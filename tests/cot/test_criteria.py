import matplotlib.pyplot as plt
import pytest

import iclbook.cot
import iclbook.lab
from iclbook.cot import train

# Runs, updates and test prompts. The smoke profile has too few for a sound model's claims to hold.
ENLARGED = {2: 5, 60: 300, 20: 200}


@pytest.fixture(autouse=True)
def enlarged(monkeypatch):
    monkeypatch.setattr(iclbook.lab, "by_profile", lambda profile, smoke, **_: ENLARGED[smoke])
    monkeypatch.setattr(iclbook.lab, "show", lambda fig, alt, data: plt.close(fig))


@pytest.mark.parametrize("chapter", ["cot_training", "cot_vs_icl"])
def test_every_claim_holds_for_the_unbroken_model(smoke_verdicts, chapter):
    verdicts = smoke_verdicts(chapter)
    assert verdicts == dict.fromkeys(verdicts, "holds")


@pytest.mark.parametrize(
    ("chapter", "unaffected"),
    [("cot_training", set()), ("cot_vs_icl", {"versus.example", "versus.icl-fails"})],
)
def test_at_the_same_size_no_claim_about_the_model_holds_when_it_attends_away(
    monkeypatch, smoke_verdicts, chapter, unaffected
):
    def broken(vocabulary, generator, **options):
        model = train(vocabulary, generator, **options | {"updates": min(options["updates"], 2)})
        model.score.mul_(-50)
        return model

    monkeypatch.setattr(iclbook.cot, "train", broken)
    verdicts = smoke_verdicts(chapter)
    assert {claim for claim, verdict in verdicts.items() if verdict == "holds"} == unaffected
    assert "fails" in verdicts.values()
