# %% [markdown]
# # Checks: more tests out of domain
#
# [The chapter](../icl_shift.ipynb) turned the patterns away from those of training. Here we also
# vary the model and the prompt, and compare with ordinary classifiers. The chapter's knobs leave the
# recorded runs as they are.

# %%
import numpy as np
import pandas as pd
import seaborn as sns

from iclbook.icl import RUNS, baseline_errors, evaluate
from iclbook.lab import (
    COLORS,
    above,
    at_least,
    below,
    by_profile,
    curves,
    difference_interval,
    figure,
    first_below,
    mean_interval,
    power_law_exponent,
    ratio_interval,
    say,
    show,
    show_table,
    within,
)

# %% [markdown]
# ## Does the condition matter?
#
# The theorem says nothing of $S_1$ under 1, so the loss there is a claim of our own.

# %%
ledger.claim(
    "shift.condition-matters",
    checks=[above("hinge loss at 0.5", mean_interval(by_sum[0.5].hinge), 0.1)],
)

# %% [markdown]
# ## A GPT-2-style model
#
# The talk's own figure is of the *error* of a GPT-2, which falls, read by eye, from 0.045 at
# $S_1 = 0.5$ to 0.002 at $S_1 = 1.3$. We ask the same of the 24 three-layer models in
# [the last chapter's checks](../checks/icl_mechanism.ipynb), on 4,000 prompts a point.

# %%
deep = RUNS["icl-three-layers"].rows(device)
deep_sums = deep["sums"].query("noise == 5")

# %% tags=["hide-input"]
talk = {0.5: 0.045, 0.7: 0.025, 0.9: 0.013, 1.1: 0.0035, 1.3: 0.002}
fig, axes = figure(2, height=3.5, sharey=True)
for ax, (tasks, rows) in zip(axes, deep_sums.groupby("tasks"), strict=True):
    errors = rows.pivot(index="coefficient_sum", columns="seed", values="error")
    ax.plot(errors, color=COLORS["chance"], lw=0.6)
    ax.plot(errors.mean(axis=1), "o-", color=COLORS["variant"], label="our mean")
    ax.plot(pd.Series(talk), "--", color=COLORS["theory"], label="the talk, read by eye")
    ax.set(title=f"{tasks} tasks", xlabel="$S_1$", ylabel="error", yscale="log", xticks=list(talk))
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
show(
    fig,
    "The error of the three-layer models against S1, on a logarithmic axis. Runs differ widely and are "
    "nearly flat, while the talk's curve falls twentyfold.",
    deep_sums[["tasks", "seed", "coefficient_sum", "error"]].assign(
        error_in_talk=deep_sums.coefficient_sum.map(talk)
    ),
)

# %% [markdown]
# Thin lines are single runs. They differ from each other far more than they change with $S_1$, and
# none comes near the talk's slope. The chapter's argument gives a reason. $S_1$ reached the
# one-layer model only through $\bar\mu$, which its neurons use in place of a bias. A GPT-2 has
# biases of its own, and those checks show that the neurons of ours never turn towards $\bar\mu$.
#
# Our model is a substitute, of width 32. The talk gives neither the size nor the training of its
# own, which errs less than most of ours. So we do not reproduce its figure, and do not refute it.

# %%
errors = deep_sums.pivot(index=["tasks", "seed"], columns="coefficient_sum", values="error")
ratios = {n: ratio_interval(errors[1.3][n], errors[0.5][n]) for n in [6, 18]}
ledger.claim(
    "shift.gpt2",
    checks=[below(f"ratio of the errors, {n} tasks", ratio, 0.5) for n, ratio in ratios.items()],
    evidence=deep,
)
quiet = deep["sums"].query("tasks == 18 and noise == 0.5").groupby("coefficient_sum").error.mean()
say(
    f"""More training would change little: the models have stopped learning, with a hinge loss of
    {deep["progress"].query("test == 'seen' and step == 2000").hinge.mean():.4f} on their own tasks. Nor is
    the strong noise to blame. With noise only as strong as in training, the error after 18 tasks is {quiet[0.5]:.3f} at
    $S_1 = 0.5$ and {quiet[1.3]:.3f} at $S_1 = 1.3$."""
)

# %% [markdown]
# ## The length of the prompt
#
# Back to one layer, where the theorem says that of the order of $1/\alpha'$ examples suffice. If
# attention finds any match there is, the model can go wrong only when there is none, which has the
# probability $(1 - \alpha'/2)^l$. We note how many examples bring the error down to 1%, and fit a
# power of $\alpha'$.

# %%
alphas, lengths = [0.2, 0.4, 0.6, 0.8], [2, 4, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 48, 58]
by_length, despite_match = [], []
for alpha in alphas:
    for length in lengths:
        prompts = out_of_domain(test_size, alpha=alpha, length=length)
        by_length.append(evaluate(model, prompts).assign(alpha=alpha, length=length))
        wrong = model(prompts) * prompts.answers <= 0
        despite_match.append(wrong[prompts.matches.any(-1)].cpu().numpy())
by_length = pd.concat(by_length, ignore_index=True)
errors = by_length.pivot(index=["alpha", "run"], columns="length", values="error")
needed = pd.DataFrame({alpha: first_below(lengths, errors.loc[alpha], 0.01) for alpha in alphas})

# %% tags=["hide-input"]
one_layer = by_length.eval("no_match = (1 - alpha / 2) ** length")
three_layers = deep["lengths"].query("tasks == 18").rename(columns={"seed": "run"})
fig, (left, right) = figure(2)
for (alpha, rows), color in zip(
    one_layer.groupby("alpha"), sns.color_palette("viridis", 4), strict=True
):
    curves(left, rows, "length", "error", color=color, label=f"α′ = {alpha}")
    curves(left, rows, "length", "no_match", color=color, ls="--", lw=1)
left.set(title="one layer", xlabel="examples", ylabel="error", yscale="log", ylim=(2e-3, 1))
left.legend(loc="upper right", bbox_to_anchor=(1.03, 0.9), handlelength=1)
deep_lengths = three_layers.groupby("alpha")
for (alpha, rows), color in zip(deep_lengths, sns.color_palette("flare", 3), strict=True):
    curves(right, rows, "length", "error", color=color, label=f"α′ = {alpha:g}")
right.set(title="three layers, 18 tasks", xlabel="examples", xticks=[2, 8, 14, 20], ylim=(0, 0.52))
for ax in (left, right):
    ax.axhline(0.5, color=COLORS["chance"], ls=":")
right.legend(loc="upper right", bbox_to_anchor=(1, 0.95))
show(
    fig,
    "Left: the error of one layer falls exponentially with the number of examples, close to the chance that "
    "no example matches. Right: that of three layers falls with the examples and with alpha prime, and levels off.",
    pd.concat([one_layer.assign(layers=1), three_layers.assign(layers=3)])[
        ["layers", "alpha", "length", "run", "error", "no_match"]
    ],
)

# %% [markdown]
# Dotted lines mark a guess. On the left the dashed lines are the chance of no match, and the error
# closes in on them. So the exponent below is really that of the *prompts*: any method that copies a
# match would have it. What the model adds is that one match is enough. The right panel is the
# experiment of the talk's Figure 13, on the three-layer models. There too a larger $\alpha'$ saves
# examples, but the error levels off where the model, and not the prompt, is the limit.

# %%
ledger.claim(
    "shift.prompt-length",
    checks=[within("exponent", power_law_exponent(alphas, needed), 0.25, of=-1)],
)
despite_match = np.concatenate(despite_match)
for_a_match = np.log(0.01) / np.log(1 - np.array(alphas) / 2)
say(
    f"""Of the {len(despite_match):,} prompts with a match, the model gets {despite_match.sum():,} wrong. The
    length at which 99% of prompts have a match has the exponent
    {np.polyfit(np.log(alphas), np.log(for_a_match), 1)[0]:.2f}, with no model at all. As a control, the
    untrained model's error on the longest and richest prompts is
    {evaluate(untrained, prompts).error.mean():.2f}."""
)

# %% [markdown]
# ## Against ordinary classifiers
#
# A prompt is a tiny training set, so we can fit a classifier to it and ask that about the query. We
# keep scikit-learn's default settings, since a prompt is too short to tune them on. With our strong
# noise this is no contest, as only the transformer knows which directions are noise. Here is the
# error with 12 examples.

# %%
prompts = out_of_domain(by_profile(profile, smoke=3, laptop=25, paper=200), length=12)
scores = pd.concat(
    [evaluate(model, prompts).assign(method="transformer"), baseline_errors(prompts)]
)
show_table(scores.groupby("method", sort=False).error.mean().round(2).reset_index())

# %% [markdown]
# In the talk's figures the classifiers do far better than that, so its noise must be mild. We
# hold the contest with $\kappa$ between $-1$ and $1$, for six models and 2,000 prompts a point.

# %%
mild = RUNS["icl-baselines"].rows(device)
mistakes = mild["mistakes"]


def error_rates(rows):
    totals = rows.groupby(["alpha", "length", "seed", "method"], sort=False).sum()
    return (totals.mistakes / totals.prompts).rename("error").reset_index()


contest = {
    "all prompts": error_rates(mistakes),
    "prompts with a match": error_rates(mistakes.query("matched == 1")),
}

# %% tags=["hide-input"]
roles = ["transformer", "baseline", "gradient descent", "variant", "control", "second variant"]
palette = dict(zip(mistakes.method.unique(), map(COLORS.get, roles), strict=True))
fig, axes = figure(2, rows=2, height=5.8, sharex=True, sharey=True)
for row, (name, rates) in zip(axes, contest.items(), strict=True):
    for ax, (alpha, rows) in zip(row, rates.groupby("alpha"), strict=True):
        curves(ax, rows, "length", "error", hue="method", palette=palette, marker="o")
        ax.set_yscale("symlog", linthresh=0.001, linscale=0.5)
        ax.set(title=f"{name}, α′ = {alpha}", xlabel="examples", xticks=[6, 12, 20])
        ax.set_ylim(-0.0002, 0.5)
        ax.get_legend().remove()
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(
    fig,
    "Error against the number of examples for the transformer and five baselines. On all prompts the nearest "
    "neighbour is slightly ahead with 6 examples. On prompts with a match the transformer is never behind.",
    pd.concat(rates.assign(prompts=name) for name, rates in contest.items()),
)

# %% [markdown]
# In the upper row the transformer is among the best, but with short prompts the nearest neighbour
# beats it. The lower row shows why: it loses only on prompts without a match. There it averages the
# labels, which lean to the task's *other* pattern, and so is reliably wrong. The neighbour copies a
# single label, which is more often a lucky coin flip.
#
# Our data are a substitute. We draw each example independently, so a short prompt can lack a match.
# The talk's logistic regression errs only 0.0015 to 0.0035, read by eye, so its prompts must nearly
# always have one. That is the case in which the claim holds here.


# %%
def leads(name):
    """For each setting, a check of the transformer's lead over the closest baseline."""
    checks = []
    for (alpha, length), rows in contest[name].groupby(["alpha", "length"]):
        errors = rows.pivot(index="seed", columns="method", values="error")
        ours = errors.pop("transformer")
        lead = min((difference_interval(errors[m], ours) for m in errors), key=lambda x: x.low)
        checks.append(at_least(f"lead on {name}, α′ = {alpha}, {length} examples", lead, -0.005))
    return checks


ledger.claim(
    "shift.baselines",
    checks=leads("all prompts"),
    partly=(
        "on prompts with a match, of whose six settings the closest is shown",
        [min(leads("prompts with a match"), key=lambda c: c.interval)],
    ),
    evidence=mild,
)
blind = error_rates(mistakes.query("matched == 0 and length == 6")).groupby("method").error.mean()
say(
    f"""With 6 examples and no match, the transformer's error is {blind["transformer"]:.2f}, and the nearest
    neighbour's {blind["1 nearest neighbour"]:.2f}."""
)
