# %% [markdown]
# # Checks: recall in a real model
#
# [The chapter](../real_recall.ipynb) found no pairs in a real model. Here we test whether two other
# results of Part IV carry over: that two examples call up a stored relation, and that tuning
# attention takes only a few prompts.

# %%
import pandas as pd

from iclbook.lab import (
    above,
    at_least,
    below,
    difference_interval,
    figure,
    mean_interval,
    points,
    proportion_interval,
    show,
)
from iclbook.pretrained import RUNS, label, study_run

# %% [markdown]
# ## Do two examples call up the relation?
#
# We judge the chapter's table: on the facts that it knows, the model should be right after two
# examples of the relation, and wrong after two of the other. The draws ask the same facts again, so
# an interval counts each fact as one trial.

# %%
known = shown["facts"].query("known")[["subject", "relation"]]
shares = shown["answers"].merge(known).groupby(["subject", "relation"])[list(conditions)].mean()
knows_some = len(shares) > 1


def accuracy(condition):
    return proportion_interval(round(shares[condition].sum()), len(shares))


ledger.claim(
    "real.recall",
    checks=[
        above("with two examples", accuracy("two_examples"), 0.7),
        below("with the other relation's", accuracy("other_examples"), 0.3),
    ]
    if knows_some
    else [above("facts known", len(shares), 1)],
    out_of_scope=None if knows_some else "The model knows too few of these facts.",
    evidence=judged,
    fill={"model": judged.model, "facts": len(shares)},
)

# %% [markdown]
# ## Are eight prompts enough?
#
# In Part IV, [a handful of prompts](../recall_samples.ipynb) teach attention to use facts
# that the memory already holds. To ask that here, we need a format that the stock model does not
# follow. So the query loses its colon and ends its line, after which the model expects another country.
# We tune only the query and key matrices, for the same number of steps on 8 prompts and on 128, and
# test on countries that neither contained.

# %%
tuner = tuning = RUNS["real-tuning-360m"].rows(device)
# Tuning is slow, so only a model that is judged gets it.
if draws >= 10:
    tuner = study_run("tuning", model, live, draws=draws, size=size, seed=seed).rows(
        device, live=True
    )
    tuning = tuner if tuner.tables else tuning

# %% tags=["hide-input"]
toy_scores = toy[["seed", "prompts", "answer"]].rename(columns={"answer": "accuracy"})
real_scores = tuning["accuracy"][["draw", "prompts", "accuracy"]]
fig, (left, right) = figure(2, height=3.2, sharey=True)
for ax, rows in [(left, toy_scores), (right, real_scores)]:
    points(ax, rows, "prompts", "accuracy", color="C0", within=(0, 1))
    ax.set(xlabel="prompts tuned on")
left.set(title="The toy model", ylabel="answers right", ylim=(-0.04, 1.04))
right.set(title=label(tuning))
show(
    fig,
    "Accuracy before tuning, after eight prompts and after many, in both models.",
    pd.concat([toy_scores.assign(model="toy"), real_scores.assign(model=label(tuning))]),
)

# %% [markdown]
# The toy tunes its whole attention matrix here, and so [overfits eight prompts](../recall_samples.ipynb). The
# real model has far more weights to tune, and does better. But its task is easier: it can already recall, and
# has only to learn when.

# %%
scores = real_scores.pivot(index="draw", columns="prompts", values="accuracy")
few, many = scores[8] - scores[0], scores[128] - scores[0]
ledger.claim(
    "real.eight-samples",
    checks=[
        above("gain from 128", mean_interval(many, within=(-1, 1)), 0),
        at_least("gain from 8, less half of that", difference_interval(few, many / 2), 0),
    ],
    evidence=tuner,
    fill={"model": tuner.model},
)
