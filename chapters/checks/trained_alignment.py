# %% [markdown]
# # Checks: the trained transformer
#
# We hold the models of [the chapter](../trained_alignment.ipynb) against the authors' curves, a
# noisy critic, and three rules of one line each.

# %%
from itertools import pairwise

import pandas as pd

from iclbook.lab import (
    COLORS,
    above,
    below,
    beside,
    difference_interval,
    mean_interval,
    published,
    say,
    show,
    show_table,
    within,
)

# %% [markdown]
# ## The authors' numbers
#
# Figure 1 has six curves of the same 20-layer model, one in each panel (for panel b we take the
# values saved with the code), and each is an average over 256 tasks. They differ, so they show how
# close a copy can be expected to come. We ask that our transformer lie within 0.03 of their range
# after 2, 5 and 15 examples. Gradient descent needs no training, and must be within 0.05 of the
# values that the authors saved with their code.
#
# For so close a comparison we take the full model of [the ablations](../ablations.ipynb). It starts with
# the authors' random biases in its maps in and out, where the chapter's starts with zeros.


# %%
def their_errors():
    """The published errors of the two methods, with a row for each number of examples."""
    panels = published(*(f"Wang 1{panel}" for panel in "abcdef")).query("x in (2, 5, 15)")
    table = panels.pivot_table("theirs", "x", "series")
    full = ["transformer", "transformer, p = 0", "20 layers", "softmax", "3 heads", "full"]
    return table[full], table["gradient descent, p = 0"]


def on_their_curves(transformer, descent):
    """From the errors of each method, by number of examples."""
    (six, saved), checks = their_errors(), []
    for n, (low, high) in six.agg(["min", "max"], axis="columns").iterrows():
        middle, reach = (low + high) / 2, (high - low) / 2 + 0.03
        checks += [
            within(f"transformer after {n}", mean_interval(transformer[n]), reach, of=middle),
            within(f"gradient descent after {n}", mean_interval(descent[n]), 0.05, of=saved[n]),
        ]
    return checks


def beside_saved(ours):
    """The values of Figure 1b, with ours at the points that we have measured."""
    ours = ours.assign(series=ours.method + ours.noise.map(", p = {:g}".format))
    return beside(published("Wang 1b"), ours, "series", "shots", "cosine")


their_start = evidence[released] if profile == "paper" else RUNS["released-full"].rows(device)
its_errors = their_start["errors"].query("noise == 0").assign(method="transformer")
by_model = its_errors.pivot_table("cosine", "test_set", "shots")
by_descent = {n: error(*released, "gradient descent", shots=n) for n in (2, 5, 15)}
both = pd.concat([its_errors, released_copy().query("method == 'gradient descent'")])
ledger.claim(
    "trained.authors-curve",
    checks=on_their_curves(by_model, by_descent),
    evidence=[their_start, evidence[released]],
    published=beside_saved(both).query("series.str.endswith('p = 0')"),
)
six = their_errors()[0]
say(
    f"""After two examples this model has {by_model[2].mean():.2f}, and its single test sets range from
    {by_model[2].min():.2f} to {by_model[2].max():.2f}. Their six curves range from {six.loc[2].min():.2f} to
    {six.loc[2].max():.2f}. After 15 ours has {by_model[15].mean():.3f}, and theirs {six.loc[15].min():.2f} to
    {six.loc[15].max():.2f}. The last point alone would prove little: the mean response has
    {error(*released, "mean response").mean():.3f} there. It has {error(*released, "mean response", shots=2).mean():.2f}
    after two. The chapter's model has {error(*released, shots=2).mean():.2f} after two, and
    {error(*released).mean():.3f} after 15."""
)

# %% [markdown]
# So this model starts a little above their curves, at the edge of our margin, and ends among them. The
# chapter's does the reverse. Training hardly constrains the first
# point: the prediction after two examples accounts for 2 of the 190 ranked responses in the loss. Our
# 3-layer models, which spend their first steps on short tasks, do far better there.
#
# ## A noisy critic
#
# Now we replace each reward by a random one with probability $p$, at test time only.

# %%
noisy = [rows for noise in noises[1:] for rows in rivals(noise, [15])]
results = pd.concat([results, *noisy], ignore_index=True)

# %% tags=["hide-input"]
saved = beside_saved(released_copy()).query("x == 15")
named = saved.series.str.split(", p = ", expand=True)
by_noise = saved.assign(series=named[0], x=named[1].astype(float))
after_15 = results.query("shots == 15")
fig, axes, drawn = draw(after_15, "noise", "reward noise p", ["gradient descent"], by_noise)
axes[0].set(ylim=(0, 1.15), xticks=noises)
axes[1].set(xticks=noises)
show(
    fig,
    "Error after 15 examples against reward noise. Every curve rises. Under the released recipe "
    "all methods end near chance, as the published ones do; under the written recipe the "
    "transformers stay well below it.",
    drawn,
)

# %% [markdown]
# Self-correction is only as good as the critic. On the right, moderate noise hurts the transformers
# more than gradient descent, and random rewards send all to chance. On the left the transformers
# survive even $p = 1$, because the responses give the target away: the distractors are independent,
# and cancel in an average.
#
# The open markers are the values of Figure 1b that the authors saved with their code. Our gradient descent
# follows them. From $p = 0.5$ on, our 20 layers suffer about 0.1 less than theirs.


# %%
def rises_with_noise(name, levels):
    """From the errors at each level of noise, the check of the step with the least rise."""
    rises = [mean_interval((after - before).dropna()) for before, after in pairwise(levels)]
    return above(name, min(rises, key=lambda rise: rise.low), 0)


def cannot_do_task(errors):
    """Noise can only spoil a model that does the task with true rewards."""
    does_it = all(mean_interval(one).high < 0.5 for one in errors)
    return (
        None if does_it else "with true rewards, a model may have half the error of chance or more"
    )


checks = []
for recipe, model in trained:
    for method in (model, "gradient descent"):
        name = f"{recipe}, {model}: least rise" + " of gradient descent" * (method != model)
        levels = [error(recipe, model, method, noise=noise) for noise in noises]
        checks.append(rises_with_noise(name, levels))

ledger.claim(
    "trained.reward-noise",
    checks=checks,
    out_of_scope=cannot_do_task(error(*key) for key in trained),
    evidence=list(evidence.values()),
    published=saved,
    **words,
)
unmoved = error(*released, "mean response", noise=1.0) - error(*released, "mean response")
say(
    f"The mean response ignores rewards, and would not pass: it moves by {abs(unmoved.mean()):.3f}."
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
fig, axes, drawn = draw(clean, "shots", "examples seen", list(rules))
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
# mean response, which never looks at a reward. The table gives the errors after 15 examples, and adds
# the paper's measure as we read it, $\sum \lVert \hat y - Wx \rVert^2 / \sum \lVert Wx \rVert^2$.

# %% tags=["hide-input"]
table = results.query("noise == 0 and shots == 15").groupby(["recipe", "method"], sort=False)
table = table[["cosine", "squared"]].mean().round(3).reset_index()
table["method"] = [styles[method][0] for method in table["method"]]
table = table.sort_values("recipe", ascending=False, kind="stable")
show_table(table.rename(columns={"cosine": "1 − cosine", "squared": "squared error"}))


# %%
def beats_copying(name, error, by_copying):
    return below(f"{name}: excess error", difference_interval(error, by_copying), 0)


checks = [
    beats_copying(", ".join(key), error(*key), error(*key, "best response")) for key in trained
]
ledger.claim("trained.beats-copying", checks=checks, evidence=list(evidence.values()))
