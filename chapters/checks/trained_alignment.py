# %% [markdown]
# # Checks: the trained transformer
#
# We hold the models of [the chapter](../trained_alignment.ipynb) against the authors' saved curves, a
# noisy critic, and three rules of one line each.

# %%
from itertools import pairwise

import pandas as pd

from iclbook.lab import (
    COLORS,
    above,
    below,
    difference_interval,
    mean_interval,
    ratio_interval,
    say,
    show,
    show_table,
    within,
)

# %% [markdown]
# ## The authors' numbers
#
# The open markers in the chapter's race are the errors that Wang et al. saved with their code, after 2,
# 5 and 15 examples. On the released recipe, are our 20-layer model and our gradient descent within 0.05
# of all six?

# %%
checks = [
    within(f"{name} after {n}", mean_interval(error(*released, method, shots=n)), 0.05, of=theirs)
    for name, method in [("gradient descent", "gradient descent"), ("transformer", None)]
    for n, theirs in saved[name].items()
]
ledger.claim("trained.authors-curve", checks=checks, evidence=evidence[released])
early = error(*released, shots=2)
say(
    f"""After two examples our 20-layer model has {early.mean():.2f}, against their
    {saved["transformer"][2]}, and its single test sets range from {early.min():.2f} to {early.max():.2f}.
    The last point alone would prove little: the mean response has
    {error(*released, "mean response").mean():.3f} there, against their {saved["transformer"][15]}."""
)

# %% [markdown]
# Five of the six points agree, and our transformer misses the sixth by being a little too good. That
# is weak evidence against the authors' curve. The paper averages over 256 tasks, the size of one of our
# test sets, and our model is one training run. Training also hardly constrains this point:
# the prediction after two examples accounts for 2 of the 190 ranked responses in the loss. Our 3-layer
# models, which spend their first steps on short tasks, do far better there.
#
# ## A noisy critic
#
# Now we replace each reward by a random one with probability $p$, at test time only.

# %%
noisy = [rows for noise in noises[1:] for rows in rivals(noise, [15])]
results = pd.concat([results, *noisy], ignore_index=True)

# %% tags=["hide-input"]
# The errors that Wang et al. saved with their code, after 15 examples.
saved_by_noise = {
    "transformer": pd.Series([0.297, 0.399, 0.624, 0.837, 1.083], noises),
    "gradient descent": pd.Series([0.298, 0.313, 0.467, 0.701, 1.074], noises),
}
after_15 = results.query("shots == 15")
fig, axes, drawn = draw(after_15, "noise", "reward noise p", ["gradient descent"], saved_by_noise)
axes[0].set(ylim=(0, 1.15), xticks=noises)
axes[1].set(xticks=noises)
show(
    fig,
    "Error after 15 examples against reward noise. Every curve rises. Under the released recipe "
    "all methods end near chance; under the written recipe the transformers stay well below it.",
    drawn,
)

# %% [markdown]
# Self-correction is only as good as the critic. On the right, moderate noise hurts the transformers
# more than gradient descent, and random rewards send all to chance. On the left the transformers
# survive even $p = 1$, because the responses give the target away: the distractors are independent,
# and cancel in an average.

# %%
checks = []
for recipe, model in trained:
    for method in (model, "gradient descent"):
        levels = [error(recipe, model, method, noise=noise) for noise in noises]
        rises = [mean_interval((after - before).dropna()) for before, after in pairwise(levels)]
        name = f"{recipe}, {model}: least rise" + " of gradient descent" * (method != model)
        checks.append(above(name, min(rises, key=lambda rise: rise.low), 0))

ledger.claim("trained.reward-noise", checks=checks, evidence=list(evidence.values()), **words)
unmoved = error(*released, "mean response", noise=1.0) - error(*released, "mean response")
say(
    f"The mean response ignores rewards, and would not pass: it moves by {abs(unmoved.mean()):.3f}."
)

# %%
misled = error(*released, noise=1.0)
blind = ratio_interval(misled, error(*released, "gradient descent")[misled.index])
say(
    f"""The chapter's criterion can fail too: the released recipe's 20-layer model with random rewards in its context has
    {blind:.1f} times the error that gradient descent has with true ones."""
)

# %% [markdown]
# ## How good is good?
#
# Three rules of our own need no training: average the responses, copy the best-rewarded one, or fit a
# line in $r$ by least squares and read it at $r = 1$. The last uses the values of the rewards and
# knows how the responses were made, whereas the ranking loss sees only their order.

# %% tags=["hide-input"]
rules = {"mean response": "control", "best response": "baseline", "least squares": "variant"}
styles |= {rule: (rule, COLORS[role]) for rule, role in rules.items()}
fig, axes, drawn = draw(clean, "shots", "examples seen", list(rules), {})
for ax in axes:
    ax.set(yscale="log", ylim=(2e-3, 1.3), xticks=[2, 5, 10, 15, 19])
axes[1].text(2, 2.6e-3, "least squares: 0", color=COLORS["variant"], fontsize="small")
show(
    fig,
    "Error against the number of examples, on a logarithmic scale. Copying the best response ends "
    "below every transformer. Under the released recipe the transformers are level with the mean "
    "response, and least squares has no error.",
    drawn,
)

# %% [markdown]
# The best of $n$ rewards is about $1 - 1/(n + 1)$, so the best response is nearly the target, and
# copying it is hard to beat. Under the released recipe the transformers are little better than the
# mean response, which never looks at a reward. The table gives the errors after 15 examples, and
# adds the paper's own measure, $\sum \lVert \hat y - Wx \rVert^2 / \sum \lVert Wx \rVert^2$.

# %% tags=["hide-input"]
table = results.query("noise == 0 and shots == 15").groupby(["recipe", "method"], sort=False)
table = table[["cosine", "squared"]].mean().round(3).reset_index()
table["method"] = [styles[method][0] for method in table["method"]]
table = table.sort_values("recipe", ascending=False, kind="stable")
show_table(table.rename(columns={"cosine": "1 − cosine", "squared": "squared error"}))

# %%
checks = []
for recipe, model in trained:
    excess = difference_interval(error(recipe, model), error(recipe, model, "best response"))
    checks.append(below(f"{recipe}, {model}: excess error", excess, 0))
ledger.claim("trained.beats-copying", checks=checks, evidence=list(evidence.values()))
