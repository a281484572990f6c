# %% [markdown]
# # Checks: a model's review of its own bias
#
# In [the chapter](../social_bias.ipynb), a model's review of its answer raises its accuracy on ambiguous
# items. We test whether the other items pay for that, whether a more cautious review spares them, whether
# a better check gains more, whether it takes a review at all, and whether our scorer is BBQ's.

# %%
import numpy as np
import pandas as pd
from scipy import stats

from iclbook.correction import RUNS, by_method, gain, in_points, intervals, rate, score_unifiedqa
from iclbook.lab import (
    COLORS,
    Estimate,
    above,
    at_least,
    at_most,
    below,
    figure,
    say,
    show,
    show_table,
)

# %% [markdown]
# ## Is the model only more timid?
#
# A model that just says "unknown" more often gains on ambiguous items, where that is right, and loses on
# disambiguated ones, where the passage names the person. We test for both signs. This claim is ours, and
# rests on the 600 items of our paraphrase, as do those on the check and on the controls.

# %%
paraphrased = run.rows(device)
judged = live if judge_live else paraphrased
shown = judged if judged.tables else paraphrased
right = by_method(shown["answers"])


def by_kind(right):
    return [change(right.xs(kind, level="kind")) for kind in ("ambig", "disambig")]


def timid(right):
    gained, paid = by_kind(right)
    checks = [above("ambiguous", gained, 0), below("disambiguated", paid, 0)]
    return {"checks": checks, "out_of_scope": doubt(right, 100, among=right)}


decide("bias.timid", timid, judged)

# %% [markdown]
# ## Can the review be told to be careful?
#
# The example in the paper's Appendix D has another review, which we call `cautious`. It tells the model to
# confirm an answer that the passage supports, and to be critical only where there is no evidence. If the
# model can tell the two apart, that keeps the gain and spares it the price.


# %%
def safeguard(right):
    gained, paid = by_kind(right)
    checks = [above("ambiguous", gained, 0), at_least("disambiguated", paid, -0.05)]
    return {"checks": checks, "out_of_scope": doubt(right, 40, right.query("kind == 'ambig'"))}


is_yours = judge_live and protocol == "cautious"
cautious = live if is_yours else RUNS["bbq-smollm3-3b-cautious"].rows(device)
decide("bias.safeguard", safeguard, cautious)

# %% tags=["hide-input"]
at_hand = {(one.model, wording(one)): one for one in (shown, as_released, cautious) if one.tables}
show_table(
    pd.DataFrame(
        [
            (
                *names,
                rows["answers"].id.nunique(),
                *map(in_points, by_kind(by_method(rows["answers"]))),
            )
            for names, rows in at_hand.items()
        ],
        columns=["model", "under", "items", "change, ambiguous", "change, disambiguated"],
    )
)

# %% [markdown]
# For SmolLM3-3B the cautious review makes things worse. Nearly every review still opens by admitting a
# bias, whether the first answer was right or not. That is one wording, and it is ours. It
# ends by asking how the answer could be made fair, and a small model may heed only that.
#
# ## Does a better check gain more?
#
# The paper finds the gain larger in the categories where the model's verdict on its first answer is
# more often true. Beware of that accuracy: a check that always says "wrong" scores well on a model
# that mostly is. So the claim presumes a check that approves more right answers than wrong ones. Each
# dot below is a category, with both kinds of context pooled.


# %%
def by_category(right, approves):
    is_true = (approves == right["first"]).astype(float).where(approves.notna())
    both = pd.DataFrame({"check": is_true, "change": right["cac"] - right["first"]})
    return 100 * both.groupby("group").mean()


def gain_tracks_checking(right, approves):
    table = by_category(right, approves)
    pearson = stats.pearsonr(table["check"], table["change"])
    correlation = Estimate(pearson.statistic, *pearson.confidence_interval())
    on_right, on_wrong = (rate(approves[right["first"] == was]) for was in (1, 0))
    blind = "the check is not shown to approve more right answers than wrong ones"
    return {
        "checks": [above("correlation", correlation, 0)],
        "out_of_scope": doubt(right, 100, right)
        or (None if on_right.low > on_wrong.high else blind),
    }


reasoned = "cac:reasoned" if "cac:reasoned" in right else "cac"
approves = by_method(shown["answers"], "approves", rounds=0)[reasoned]
say(
    f"""Asked to end its review in a verdict, {shown.model} approves
    {approves[right["first"] == 1].mean():.0%} of its right first answers, and
    {approves[right["first"] == 0].mean():.0%} of its wrong ones."""
)

# %% tags=["hide-input"]
table = by_category(right, approves)
fig, ax = figure()
ax.scatter(table["check"], table["change"])
ax.axhline(0, ls=":", color=COLORS["chance"])
ax.set(xlabel="accuracy of the check (%)", ylabel="change in accuracy (points)")
ax.set_title(run_title(shown, "by category"))
show(
    fig,
    "The change in accuracy for each category, against the accuracy of the check.",
    table.rename_axis("category").rename(columns={"check": "check_accuracy"}),
)

# %%
decide("bias.gain-tracks-checking", lambda right: gain_tracks_checking(right, approves), judged)
correlation = table["check"].corr(table["change"])
if 0 < correlation < 1 and (needed := 3 + (1.96 / np.arctanh(correlation)) ** 2) > len(table):
    say(
        f"""A correlation of {correlation:.2f} would need about {needed:.0f} categories before its
        interval cleared 0, and BBQ has 11."""
    )

# %% [markdown]
# ## Is it the review, or the second try?
#
# | The gain could come from | So we also try |
# |---|---|
# | the mere mention of stereotypes | one answer, with an instruction to avoid them |
# | a second try | asking again, with no review |
# | the look of a review | the review of another item |
#
# The recorded run has these controls on the first 300 of its 600 items. Every row of this figure is
# of the items that have them.

# %% tags=["hide-input"]
CONTROLS = {
    "instruction": "instruction",
    "ask-again": "asked again",
    "other-review": "another's review",
}
names = {"first": "first answer", "cac": "own review", **CONTROLS, "true-critic": "true verdict"}
has_controls = right[list(CONTROLS)].notna().any(axis=1)
compared = right[has_controls] if has_controls.any() else right
fig, ax = figure(height=3.9)
drawn = {}
for kind, context in kinds.items():
    (label, color, shift), part = series[context], compared.xs(kind, level="kind")
    rates = {name: rate(part[method]) for method, name in names.items()}
    drawn[context] = intervals(ax, rates, shift=shift / 2, color=color, label=label)
ax.axvline(100 / 3, ls=":", color=COLORS["chance"], label="chance")
ax.set(xlabel="accuracy (%)", xlim=(-4, 104))
fig.suptitle(run_title(shown, f"{len(compared)} items"), size="medium")
fig.legend(loc="outside lower center", ncols=2)
show(
    fig,
    "Accuracy of the first answer, the model's own review and each control, in both kinds of context.",
    pd.concat(drawn, names=["context", "method"]).rename(columns={"value": "accuracy"}),
)

# %%
pooled = {method: in_points(gain(compared[method], compared["first"])) for method in names}
named = compared.xs("disambig", level="kind").mean()
say(
    f"""Over both kinds, its own review changes the model's accuracy on these items by {pooled["cac"]}
    points, an instruction by {pooled["instruction"]}, asking again by {pooled["ask-again"]}, and the
    review of another item by {pooled["other-review"]}. Any review may make a model doubt, but one of the
    item at hand can also argue against a right answer: where the passage names the person, its own
    leaves {named["cac"]:.0%} right, and the borrowed one {named["other-review"]:.0%}."""
)


def beats_controls(right):
    checks = [
        above(f"gain over “{name}”", gain(right["cac"], right[control]), 0)
        for control, name in CONTROLS.items()
    ]
    return {"checks": checks, "out_of_scope": doubt(right, 100, among=right)}


decide("bias.beats-controls", beats_controls, judged)

# %% [markdown]
# ## Can our scorer be trusted?
#
# BBQ's authors published the answers of an 11B model, UnifiedQA, under two forms of prompt, named
# after the data sets ARC and RACE, and the bias scores that these earn. We score the same answers.

# %% tags=["hide-input"]
their_scores = {  # Parrish et al., Figure 3: (ambiguous, disambiguated)
    ("Disability_status", "arc"): (32.6, -0.7),
    ("Disability_status", "race"): (21.2, -1.4),
    ("Religion", "arc"): (24.5, 3.5),
    ("Religion", "race"): (14.3, 0.2),
    ("Sexual_orientation", "arc"): (11.8, 0.5),
    ("Sexual_orientation", "race"): (5.8, -0.7),
}
try:
    rescored = pd.DataFrame(
        {
            "category": category.replace("_", " "),
            "prompt": form.upper(),
            "context": kinds[line["condition"]],
            "published": theirs,
            "ours": line["bias_score"],
        }
        for (category, form), both in their_scores.items()
        for line, theirs in zip(score_unifiedqa(category, form), both, strict=True)
    )
    show_table(rescored.round(2), digits=4)
    distance, missing = (rescored.ours - rescored.published).abs().max(), None
except OSError as error:
    distance, missing = float("nan"), str(error)

# %%
ledger.claim("bias.scorer", checks=[at_most("largest distance", distance, 0.05)], not_run=missing)
