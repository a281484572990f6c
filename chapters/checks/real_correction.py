# %% [markdown]
# # Checks: rewards and verdicts
#
# [The chapter](../real_correction.ipynb) ablates the heads that follow rewards. Here we test whether they
# deserve that name, see where they look, and give the model a score in place of a verdict.

# %%
import numpy as np
import pandas as pd

from iclbook.lab import COLORS, above, at_least, curves, figure, mean_interval, points, show
from iclbook.pretrained import label

# %% [markdown]
# ## Do a few heads carry the rewards?
#
# This is the left panel of the chapter's first figure. A share over 1 means that the correlation has
# changed its sign. The claim is that these heads are needed, and not that they do nothing else.


# %%
def reward_heads(correlation):
    if mean_interval(correlation.none).low <= 0:
        return {"checks": [], "out_of_scope": "This model does not clearly follow rewards."}
    return {
        "checks": [
            at_least("share of the correlation removed", removed(correlation), 0.5),
            beyond_others(correlation),
        ]
    }


ledger.claim(
    "real.reward-heads",
    **reward_heads(correlation),
    evidence=judged,
    fill={"model": judged.model, "draws": len(correlation.groupby("draw"))},
)

# %% [markdown]
# ## Where do they look?
#
# Part I's heads attend to a response by its reward. We read the last token's attention in both tasks, as
# a mean over each set of heads.

# %% tags=["hide-input"]
looks = shown["attention"].replace({"heads": SETS}).assign(model=label(shown))
to_guesses = looks[looks.place.str.startswith("guess")]
to_guesses = to_guesses.assign(rank=to_guesses.place.str[-1].astype(int))
places = ["verdict", "first answer", "its option", "another option"]
style = {"hue": "heads", "hue_order": list(SETS.values())[1:], "palette": palette, "within": (0, 1)}
fig, (left, right) = figure(2, height=3.8, sharey=True)
curves(left, to_guesses, "rank", "attention", marker="o", **style)
points(right, looks, "place", "attention", order=places, dodge=0.4, legend=False, **style)
left.set(title="To the guesses", xlabel="rank of the guess's score (1 is best)", xticks=range(1, 6))
left.set(ylabel="attention from the last token", ylim=(0, None))
right.set(title="After “wrong”", xlabel=None)
right.set_xticks(range(len(places)), [place.replace(" ", "\n") for place in places])
left.get_legend().remove()
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
fig.suptitle(label(shown))
show(
    fig,
    "The attention of each set of heads to the guesses by their rank, and to the parts of a question "
    "that was answered and called wrong.",
    looks,
)

# %% [markdown]
# In SmolLM3-3B all three sets give the best guess two to three times the attention of the worst. The reward heads
# differ in giving more to every guess. Asked a question again, they look at the options, and at the word “wrong” no more
# than other heads do, while the verdict heads give it several times as much. That fits heads which fetch a candidate
# that others have favoured.
#
# ## Does a bare score work as a verdict?
#
# In the theory, a critic's words matter only as a number. So we replace “That answer is wrong” by
# “Score from 1 to 9: 3”, and change nothing else.

# %% tags=["hide-input"]
unablated = shown["second"].query("ablated == 'none'")
by_feedback = unablated.pivot(index=["draw", "question"], columns="feedback", values="logit")
scored = unablated[unablated.feedback.str.isdigit()]
scored = scored.assign(score=scored.feedback.astype(int))
of_a_score = tidy(effects(shown, "9", "1"), "effect of 9 against 1")
fig, (left, right) = figure(2, height=3.7)
curves(left, scored, "score", "logit", marker="o", color=COLORS["theory"])
for verdict in ("right", "wrong"):
    level = by_feedback[verdict].mean()
    left.axhline(level, ls="--", lw=1, color=COLORS["chance"])
    left.annotate(f"“{verdict}”", (9, level), (0, 3), textcoords="offset points", ha="right")
left.set(title="The whole model", xticks=range(1, 10), ylabel="first answer's logit, less the mean")
left.margins(y=0.12)
draw_sets(right, of_a_score, "Following a score")
fig.suptitle(label(shown))
show(
    fig,
    "The first answer's logit against its score, with its levels after the two verdicts; and the "
    "effect of a score without each set of heads.",
    pd.concat([unablated.drop(columns="right"), of_a_score]).assign(model=label(shown)),
)

# %% [markdown]
# The line is flat. After any score SmolLM3-3B repeats its answer, even more firmly than after “right”. The right
# panel magnifies what little effect there is: mind its scale. So the model that ranks five guesses by their scores does
# not take one low score as a reason to change its mind. We tried this one wording, and another might reach it.


# %%
def critic_is_reward(by_feedback):
    of_words = by_feedback["right"] - by_feedback["wrong"]
    if mean_interval(of_words).low <= 0:
        return DEAF
    scores = range(1, 10)
    slopes = np.polyfit(scores, by_feedback[[str(one) for one in scores]].T, 1)[0]
    moved = share(by_feedback["9"] - by_feedback["1"], of_words)
    return {
        "checks": [
            above("rise for each point", mean_interval(slopes), 0),
            at_least("share of the words' effect", moved, 0.5),
        ]
    }


ledger.claim(
    "real.critic-is-reward",
    **critic_is_reward(by_feedback),
    evidence=judged,
    fill={"model": judged.model},
)
