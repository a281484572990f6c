# %% [markdown]
# # Checks: how long to train, and how many examples to show
#
# We test the layer that [the chapter](../cot_training.ipynb) trained against the talk's bounds, and
# against a majority vote.

# %%
import itertools

import numpy as np
import pandas as pd
import seaborn as sns

from iclbook.cot import cyclic_steps, majority_vote, noisy_prompts, reason, train, training_patterns
from iclbook.lab import (
    COLORS,
    above,
    at_most,
    curves,
    difference_interval,
    figure,
    first_below,
    mean_interval,
    power_law_exponent,
    seeded,
    show,
    show_table,
    sweep,
    within,
)

# %% [markdown]
# ## Where the attention goes
#
# Attention should end up on the tokens that match the query in both step and pattern. We take the
# last point of the chapter's curve for them.

# %%
attention = mean_interval(end.both, within=(0, 1))
ledger.claim("cot.attention", checks=[above("share of the attention", attention, 0.9)])

# %% [markdown]
# ## How long does training take?
#
# The theorem sets the number of updates for a loss $\epsilon$ at
#
# $$
# \Theta\big(\alpha^{-2} K^3 + MK(\alpha^{-1} + \epsilon^{-1})\big).
# $$
#
# A $\Theta$ can be read as "this many suffice" and as "this many are needed". We test only the
# first, the upper bound, by counting the updates until the loss is 0.05, with a smaller step size
# for a finer count.


# %%
def crossing(table, level):
    """Where each run's row first falls to `level`, and whether it ever does."""
    needed = first_below(table.columns, table, level)
    return pd.DataFrame({"run": range(runs), "needed": needed, "missed": table.min(axis=1) > level})


def none_missed(*tables):
    """An exponent means nothing unless every run reached its goal."""
    return at_most("runs that missed the goal", sum(table.missed.sum() for table in tables), 0)


def training_time(share, steps):
    generator = seeded(seed, "time", f"{share} {steps}")
    patterns = training_patterns(runs, generator, steps=steps, device=device)
    history = train(
        patterns, generator, updates=3 * updates, lr=5.0, share=share, until_loss=0.05
    ).history
    losses = history.pivot(index="run", columns="update", values="loss")
    return crossing(losses, 0.05)


time_by_share = sweep(training_time, {"share": [0.1, 0.2, 0.4, 0.6], "steps": [3]})
time_by_steps = sweep(training_time, {"share": [0.4], "steps": [2, 3, 5, 8]})


# %% tags=["hide-input"]
def exponent(table, column):
    needed = table.pivot(index="run", columns=column, values="needed")
    return power_law_exponent(needed.columns, needed)


def scaling_panel(ax, table, column, label, slope):
    """Draw the measured needs, and the bound's growth from the easiest setting. Gives the rows."""
    means = table.groupby(column).needed.mean()
    easiest = means.index[-1 if slope < 0 else 0]
    table = table.assign(varied=column, bound=means[easiest] * (table[column] / easiest) ** slope)
    measured = f"measured: slope {exponent(table, column).value:.2f}"
    curves(ax, table, column, "needed", marker="o", color=COLORS["transformer"], label=measured)
    curves(
        ax, table, column, "bound", ls="--", color=COLORS["theory"], label=f"bound: slope {slope}"
    )
    ax.set(xscale="log", yscale="log", xlabel=label)
    ax.set_xticks(means.index, [f"{value:g}" for value in means.index])
    ax.set_xticks([], minor=True)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1))
    return table


fig, (left, right) = figure(2, height=3.4, sharey=True)
panels = [
    scaling_panel(left, time_by_share, "share", "share of matching examples, α", -2),
    scaling_panel(right, time_by_steps, "steps", "reasoning steps, K", 3),
]
left.set(ylabel="updates to reach loss 0.05")
show(
    fig,
    "Training time against alpha and K on logarithmic axes. Both measured lines grow more slowly "
    "than the theorem's bound.",
    pd.concat(panels),
)

# %% [markdown]
# On these axes a power law is a straight line. The dashed lines start at the easiest setting and
# grow as the bound's first term, its fastest. Only a *steeper* line refutes an upper bound. Ours are
# much flatter, so the bound is far from tight here, and the two-sided test that [Part II's
# $\Theta$](../checks/icl_training.ipynb) passes would fail. At these sizes the second term, linear
# in $1/\alpha$ and in $K$, may well be the larger.

# %%
ledger.claim(
    "cot.steps",
    checks=[
        at_most("exponent in 1/α", exponent(time_by_share.eval("rarity = 1 / share"), "rarity"), 2),
        at_most("exponent in K", exponent(time_by_steps, "steps"), 3),
        none_missed(time_by_share, time_by_steps),
    ],
)

# %% [markdown]
# ## The layer beside the vote
#
# We lengthen the chapter's test prompts, with their new patterns, noise and wrong steps, at several
# values of $\alpha'$ and $\tau$. The primacy is 0.8. A majority vote runs beside the layer, as an
# oracle.


# %%
def test(share, tau, examples, primacy=0.8, decoy=False):
    """Each run's share of wrong steps."""
    generator = seeded(seed, "test", f"{share} {tau} {examples} {primacy} {decoy}")
    matrices = cyclic_steps(tau, primacy=primacy)
    prompts = noisy_prompts(
        shifted, matrices, test_prompts, generator, examples=examples, share=share, decoy=decoy
    )
    answers = {
        "transformer": reason(model.score, prompts),
        "vote": majority_vote(prompts, generator),
    }
    if decoy:
        answers["vote of all examples"] = majority_vote(prompts, generator, match_input=False)
    errors = {
        name: (answer != prompts.answers).float().mean((1, 2)).tolist()
        for name, answer in answers.items()
    }
    return pd.DataFrame({"run": range(runs), "examples": examples, **errors})


def lengthen(share, tau):
    """Test ever longer prompts, until every run has under 2% of its steps wrong."""
    tests = []
    for examples in np.geomspace(5, 1280, 17).round().astype(int).tolist():
        tests.append(test(share, tau, examples))
        if tests[-1].transformer.max() < 0.02:
            break
    return pd.concat(tests)


by_share = sweep(lengthen, {"share": [0.1, 0.2, 0.4, 0.8], "tau": [0.28]})
by_tau = sweep(lengthen, {"share": [0.4], "tau": [0.07, 0.14, 0.28, 0.56]})

# %% tags=["hide-input"]
lengthened = pd.concat([by_share.assign(varied="share"), by_tau.assign(varied="tau")])
fig, axes = figure(2, height=3.5, sharey=True)
panels = [("share", "α′", "τ = 0.28"), ("tau", "τ", "α′ = 0.4")]
for ax, (column, symbol, fixed) in zip(axes, panels, strict=True):
    settings = lengthened[lengthened.varied == column].groupby(column)
    for (value, rows), color in zip(settings, sns.color_palette("viridis", 4), strict=True):
        curves(ax, rows, "examples", "transformer", color=color, label=f"{symbol} = {value}")
        ax.plot(rows.groupby("examples").vote.mean(), "--", color=color, lw=1)
    ax.axhline(0.9, ls=":", color=COLORS["chance"], label="chance")
    ax.set(xscale="log", xlabel="examples in the prompt", ylabel="share of wrong steps")
    ax.set(title=fixed, ylim=(0, 0.93))
    ax.legend(loc="upper right", bbox_to_anchor=(1, 0.96))
show(
    fig,
    "Error against prompt length. It falls to zero in every setting, later for a smaller share of "
    "matching examples or a smaller tau, and follows the majority vote closely.",
    lengthened.assign(chance=0.9),
)

# %% [markdown]
# Solid lines are the transformer, and dashed ones the vote. They nearly coincide, and with enough
# examples both reason correctly even at $\tau = 0.07$. (The flat stretches on the left are real: two
# voters are no better than one.)
#
# There is a cheaper way to score well, though. The query's chain is usually the commonest one in
# the prompt, so a model could ignore the pattern and copy each step's commonest output. To rule
# that out, we let 80% of the examples share a *decoy* start.

# %%
decoyed = test(share=0.2, tau=0.28, examples=150, decoy=True).drop(columns=["run", "examples"])
show_table(
    pd.DataFrame(
        {"method": name, "share of wrong steps": f"{mean_interval(errors, within=(0, 1)):.3f}"}
        for name, errors in decoyed.items()
    )
)

# %% [markdown]
# The shortcut collapses, and the trained layer does not.
#
# ## How many examples does a prompt need?
#
# Theorem 5 says that of the order of $(\alpha' \tau)^{-2}$ examples suffice. We read off where each
# error curve above crosses 2%.


# %%
def examples_needed(table, column):
    frames = []
    for value, rows in table.groupby(column):
        errors = rows.pivot(index="run", columns="examples", values="transformer")
        frames.append(crossing(errors, 0.02).assign(**{column: value}))
    return pd.concat(frames, ignore_index=True)


def falls(table, column, symbol):
    """One check for each pair of neighbouring settings."""
    needed = table.pivot(index="run", columns=column, values="needed")
    return [
        above(
            f"examples saved from {symbol} = {low} to {high}",
            difference_interval(needed[low], needed[high]),
            0,
        )
        for low, high in itertools.pairwise(needed.columns)
    ]


need_by_share, need_by_tau = examples_needed(by_share, "share"), examples_needed(by_tau, "tau")

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.4, sharey=True)
panels = [
    scaling_panel(left, need_by_share, "share", "share of matching examples, α′", -2),
    scaling_panel(right, need_by_tau, "tau", "probability of a correct chain, τ", -2),
]
left.set(ylabel="examples for 2% error")
show(
    fig,
    "Examples needed against alpha prime and tau on logarithmic axes. Both fall with a slope near "
    "minus one, flatter than the bound.",
    pd.concat(panels),
)

# %% [markdown]
# The need grows a little more slowly than $1/(\alpha'\tau)$, far from its square. That is about
# what a vote should cost: about $\alpha'\tau l$ examples follow the query's chain to its end, and
# while the right step has a clear lead, a handful of them will do.

# %%
ledger.claim("cot.relevance", checks=falls(need_by_share, "share", "α′"))
ledger.claim("cot.step-accuracy", checks=falls(need_by_tau, "tau", "τ"))
ledger.claim(
    "cot.length-bound",
    checks=[
        within("exponent in α′", exponent(need_by_share, "share"), 2, of=0),
        within("exponent in τ", exponent(need_by_tau, "tau"), 2, of=0),
        none_missed(need_by_share, need_by_tau),
    ],
)

# %% [markdown]
# ## The lead matters too
#
# No formula in $\alpha'$ and $\tau$ alone can be the whole story. A vote is easy when the mistakes
# scatter, and hard when they agree. We hold $\alpha' = 0.4$, $\tau = 0.1$ and 100 examples fixed,
# and change only the primacy.

# %%
by_primacy = sweep(lambda primacy: test(0.4, 0.1, 100, primacy), {"primacy": [0.2, 0.4, 0.6, 0.8]})
errors = by_primacy.pivot(index="run", columns="primacy", values="transformer")

# %% tags=["hide-input"]
fig, ax = figure(height=2.9)
layer = {"marker": "o", "color": COLORS["transformer"], "label": "transformer"}
curves(ax, by_primacy, "primacy", "transformer", **layer)
curves(ax, by_primacy, "primacy", "vote", ls="--", color=COLORS["theory"], label="majority vote")
ax.set(xlabel="primacy, ρ", ylabel="share of wrong steps", ylim=(0, None))
show(
    fig,
    "At fixed alpha prime and tau, the error falls steeply as the primacy rises, for the "
    "transformer and the vote alike.",
    by_primacy,
)

# %% [markdown]
# The examples are equally accurate at every point of this curve. On the left their mistakes pile up
# on one rival answer, and the same prompt length is no longer enough.

# %%
excess = difference_interval(errors[0.2], 3 * errors[0.8])
ledger.claim(
    "cot.primacy", checks=[above("error at ρ = 0.2, less 3 times that at ρ = 0.8", excess, 0)]
)
