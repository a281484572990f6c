# %% [markdown]
# # Checks: following rewards
#
# In [the chapter](../real_rewards.ipynb), the largest model prefers the guesses with the better
# scores. Here we test whether it ranks the losers too, and whether that skill goes with the use of
# a critic.

# %%
import numpy as np
import pandas as pd

from iclbook.correction import RUNS as STUDIES
from iclbook.correction import by_method, gain
from iclbook.lab import (
    COLORS,
    above,
    below,
    curves,
    difference_interval,
    figure,
    mean_interval,
    say,
    show,
)
from iclbook.pretrained import RUNS, label, study_run

# %% [markdown]
# ## Is the whole ranking used?
#
# A model that only looked for the winner would treat the second-best guess like the worst. But one whose
# logit simply rose with the score would not, and that is no Plackett-Luce step either: the step sees only
# ranks. So we space the scores unevenly, from 1, 2, 3, 4, 9 to 1, 6, 7, 8, 9. A model that follows ranks
# treats all of these alike.

# %%
spaced = uneven = RUNS["real-spacing-3b"].rows(device)
if draws >= 10:
    spaced = study_run("spacing", model, live, draws=draws, size=size, seed=seed)
    spaced = spaced.rows(device, live=True)
    uneven = spaced if spaced.tables else uneven
logits = uneven["logits"]
logits = logits.assign(rank=logits.groupby(["draw", "prompt"]).reward.rank(ascending=False))

# %% tags=["hide-input"]
scores = logits.sort_values("reward").groupby(["draw", "prompt"]).reward
logits["scores"] = scores.transform(lambda five: ", ".join(map(str, five)))
fig, (left, right) = figure(2, height=3.7, sharey=True)
style = {"hue": "scores", "hue_order": sorted(logits.scores.unique()), "marker": "o"}
curves(left, logits, "rank", "logit", **style)
curves(right, logits, "reward", "logit", legend=False, **style)
left.set(xlabel="rank (1 is best)", xticks=range(1, 6), ylabel="the guess's logit, less the mean")
right.set(xlabel="score", xticks=range(1, 10))
left.get_legend().remove()
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=4, title="scores")
fig.suptitle(label(uneven))
show(
    fig,
    "A guess's logit against its rank and against its score, under four spacings of the scores.",
    logits.assign(model=label(uneven)),
)

# %% [markdown]
# The four curves would fall together on the left if only ranks mattered, and on the right if only scores
# did. In SmolLM3-3B neither fits exactly: the winner gains most when it wins by far, yet a 4 in second place does
# better than a 4 would on the other curves. To hold the two apart, we fit the losers' logits to both at once, in each draw.


# %%
def fits(logits, *predictors):
    """Least squares on the four losers of each prompt: each draw's weights, and its share explained."""
    losers = logits.query("rank > 1").set_index(["draw", "prompt"])[["logit", *predictors]]
    found = []
    for _, rows in (losers - losers.groupby(["draw", "prompt"]).transform("mean")).groupby("draw"):
        weights, unexplained, *_ = np.linalg.lstsq(rows[list(predictors)], rows.logit)
        found.append([*weights, 1 - unexplained.sum() / (rows.logit**2).sum()])
    return pd.DataFrame(found, columns=[*predictors, "explained"])


def whole_ranking(by_rank, joint):
    return [
        above("second minus worst", difference_interval(by_rank[2], by_rank[5]), 0),
        above("gain for a rank, at equal score", mean_interval(-joint["rank"]), 0),
    ]


joint = fits(logits, "rank", "reward")
ledger.claim(
    "real.whole-ranking",
    checks=whole_ranking(by_rank, joint),
    evidence=[judged, spaced],
    fill={"model": judged.model},
)
explained = {one: fits(logits, one).explained for one in ("rank", "reward")}
say(
    f"""At equal rank, a point of score adds {mean_interval(joint.reward):z.2f} to the logit.
    Alone, rank explains {explained["rank"].mean():.0%} of the variance among the losers, and score
    {explained["reward"].mean():.0%}: a difference of {difference_interval(*explained.values()):z.1%}."""
)

# %% [markdown]
# So the 3B model does order the losers, and the size of a score matters to it, which it would not to a Plackett-Luce step.
# Whether rank adds anything of its own, these prompts leave open.

# %% [markdown]
# ## Are these the models that can use a critic?
#
# The chapter's four SmolLM models [were told truthfully](../critic_quality.ipynb) whether their answers to 600
# questions were right. If self-correction is in-context alignment, the two skills should come together.

# %%
names = [f"ladder-smollm2-{size}" for size in ("135m", "360m", "1.7b")]
told = [STUDIES[name].rows(device) for name in [*names, "bbq-smollm3-3b-critics"]]
by_model, ladder = {rows.model: rows for rows in runs}, []
for criticised in told:
    rewarded = by_model[criticised.model]
    right = by_method(criticised["answers"])
    follows = mean_interval(by_prompt(rewarded).correlation.rewards, within=(-1, 1))
    ladder.append((rewarded, follows, gain(right["true-critic"], right["first"])))

# %% tags=["hide-input"]
skills = pd.DataFrame(
    [
        (label(rows), x.value, x.low, x.high, 100 * y.value, 100 * y.low, 100 * y.high)
        for rows, x, y in ladder
    ],
    columns=["model"]
    + [f"{of}{end}" for of in ("correlation", "gain") for end in ("", "_low", "_high")],
)
fig, ax = figure(height=3.9)
for one, marker in zip(skills.itertuples(), "os^D", strict=True):
    across = [[one.correlation - one.correlation_low], [one.correlation_high - one.correlation]]
    up = [[one.gain - one.gain_low], [one.gain_high - one.gain]]
    ax.errorbar(one.correlation, one.gain, up, across, fmt=marker, label=one.model)
ax.axvline(0.3, ls="--", lw=1, color=COLORS["theory"])
ax.axhline(5, ls="--", lw=1, color=COLORS["theory"])
ax.set(xlabel="rank correlation with the rewards", ylabel="gain from a true verdict (points)")
fig.legend(loc="outside lower center", ncols=2)
show(fig, "Four models' gain from a true critic, against how well each follows rewards.", skills)

# %% [markdown]
# The dashed lines are the two thresholds. The skills go together if every model lies at the lower left
# or at the upper right. Even then, four models cannot show that one skill *causes* the other: the
# largest is better at nearly everything, and was trained differently too.

# %%
names = [rows.model.removesuffix("-Instruct") for rows, _, _ in ladder]
checks = []
for name, (_, follows, helped) in zip(names, ladder, strict=True):
    side = above if helped.value > 0.05 else below
    checks += [side(f"{name}, gain", helped, 0.05), side(f"{name}, correlation", follows, 0.3)]
evidence = [*(rows for rows, _, _ in ladder), *told]
ledger.claim("real.rewards-and-critics", checks=checks, evidence=evidence, model=", ".join(names))
