# %% [markdown]
# # Checks: heads that match
#
# Attention alone does not show that the answer depends on the heads of
# [the chapter](../real_matching.ipynb). Here we take them away, and then the examples that they look for.

# %%
from random import Random

import pandas as pd

from iclbook.icl import evaluate
from iclbook.lab import (
    COLORS,
    above,
    at_least,
    curves,
    difference_interval,
    figure,
    points,
    say,
    show,
    show_table,
)
from iclbook.pretrained import ablated, activity, classification, label, of_all, read

# %% [markdown]
# ## Ablating a head
#
# To *ablate* a head, we replace its output at the last token by its mean over other prompts. It then
# writes what it usually writes, whatever this prompt says. Zero would be a value that later layers
# have never seen. Here the live model loses the 12 best heads for the chapter's prompt:

# %%
if live:
    best = excess >= excess.flatten().topk(12).values[-1]
    means = activity(live, classification(Random(seed), "choosing")[0]).heads
    whole = read(live, [prompt])
    with ablated(live, best, means):
        without = read(live, [prompt])
    chances = [reading.options.softmax(1)[0, 0].item() for reading in (whole, without)]
    show_table(pd.DataFrame({"model": ["whole", "ablated"], "right letter's share": chances}))

# %% [markdown]
# ## Do the chosen heads carry the task?
#
# The study ablates all the heads that it chose, and scores the model on the classes that played no
# part in the choice.

# %% tags=["hide-input"]
accuracy = shown["accuracy"].assign(model=label(shown))
toy_accuracy = pd.concat(
    pd.DataFrame({"alpha": alpha, "accuracy": 1 - evaluate(toy, tests).error})
    for alpha, tests in toy_tests.items()
).assign(ablated="none", model="toy model")
order, shares = ["none", "other", "matching"], {"y": "accuracy", "within": (0, 1)}
fig, (left, right) = figure(2, height=3.4, sharey=True)
points(left, accuracy.query("alpha == 0.8"), "ablated", order=order, color="C0", **shares)
left.set(xlabel="heads ablated", ylabel="accuracy", ylim=(0.4, 1.02), title=label(shown))
curves(right, toy_accuracy, "alpha", color=COLORS["theory"], ls="--", label="toy model", **shares)
intact = accuracy.query("ablated == 'none'")
curves(right, intact, "alpha", color="C0", marker="o", label=label(shown), **shares)
right.set(xlabel="share of relevant examples, α")
right.legend(loc="lower right", bbox_to_anchor=(1, 0.17))
for ax in (left, right):
    ax.axhline(0.5, ls=":", color=COLORS["chance"])
show(
    fig,
    "Left: accuracy with no heads ablated, with other heads, and with the matching heads. Right: "
    "accuracy against the share of relevant examples, for the toy model and the real one.",
    pd.concat([accuracy, toy_accuracy]),
)

# %% [markdown]
# The dotted line is chance. On the left, the control takes as many other heads from the same layers. Here
# are all the models:

# %% tags=["hide-input"]
scores = of_all([*runs, own], "accuracy").query("alpha == 0.8")
scores = scores.pivot_table("accuracy", "model", "ablated", sort=False)[order]
scores.columns = ["accuracy", "without other heads", "without the chosen"]
show_table(scores.map("{:.0%}".format).reset_index())

# %%
by_draw = accuracy.pivot(index="draw", columns=["ablated", "alpha"], values="accuracy")
extra_cost = difference_interval(by_draw["other", 0.8], by_draw["matching", 0.8])
ledger.claim(
    "real.matching-causal",
    checks=[at_least("extra cost", extra_cost, 0.05)],
    evidence=judged,
    fill={"model": judged.model, "draws": len(by_draw)},
)

# %% [markdown]
# ## Do more relevant examples help?
#
# On the figure's right, both models gain from relevant examples. Sharp attention needs only one match, so
# the toy suffers mostly when there is none. A soft preference needs many, to outweigh the random
# labels around them. The claim is about the step from $\alpha = 0.4$ to 0.8 alone, where the gain
# is small.

# %%
relevance = difference_interval(by_draw["none", 0.8], by_draw["none", 0.4])
ledger.claim(
    "real.relevance",
    checks=[above("fall of the error", relevance, 0)],
    evidence=judged,
    fill={"model": judged.model},
)
from_few = difference_interval(by_draw["none", 0.8], by_draw["none", 0.2])
say(
    f"""Some pairs of classes are much harder than others, and each α drew its own, so the draws vary widely.
    From α = 0.2 to 0.8, which is not the criterion, the error falls by {from_few:.2f}."""
)
