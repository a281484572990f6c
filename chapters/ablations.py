# %% [markdown]
# # Which parts of a transformer does alignment need?
#
# The construction uses many layers, softmax attention, three heads and feed-forward layers. Wang et
# al. take each away from a trained model, and see it fail. Such an *ablation* is only as good as what
# it holds fixed, so we change one thing at a time.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
layers = 1  # of the stripped-down model in the checks; in [1, ∞)
attention = "linear"  # its attention; in {linear, summed, softmax}
lr = 0.005  # its largest step size; in (0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns

from iclbook.alignment import (
    RUNS,
    ablation_variants,
    confounded_variants,
    gradient_descent,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    simple_baselines,
    source_setup,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    at_least,
    at_most,
    below,
    by_profile,
    figure,
    mean_interval,
    pick_device,
    points,
    ratio_interval,
    say,
    seeded,
    show,
    show_source,
)

ledger = Ledger("ablations", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=5)
seeds = range(seed * runs, (seed + 1) * runs)
layouts = {"one token": 1, "three tokens": 3}
palette = {"one token": COLORS["second variant"], "three tokens": COLORS["transformer"]}

# %% [markdown]
# ## The setting
#
# We use the released recipe of [the last chapter](trained_alignment.ipynb), the one behind the
# authors' saved results. A task's responses $y_i = r_i\, Wx + (1 - r_i)\, W^- x$ lie on a line from
# a distractor to the target. We measure the error $1 - \cos(\hat y, Wx)$ after 15 examples: chance
# is 1, and a model that ranks well scores about 0.3. But so does the mean response, which ignores
# the rewards. So we measure a model's *gain* in the ranking loss that it was trained on: how far it
# gets below the best predictor that we have among those that ignore the rewards.
#
# The paper's Figure 1 (c to f) reports four failures. In the released code, none of them is
# quite the one change that its name says:
#
# | Ablation | The paper's finding | What else changes |
# |---|---|---|
# | 5 layers instead of 20 | much worse | the released configuration named for 5 layers has 10 |
# | Linear attention | can hardly solve the task | the causal mask is lost |
# | 1 head instead of 3 | struggles; 4 or 6 add nothing | the width is 32 for each head |
# | No feed-forward layers | does not learn | the causal mask is lost |
#
# There is also the *layout*. The theory packs an example into one token $(x, y_i, r_i)$, and the
# code spreads it over three.
#
# ## One thing at a time
#
# The full model has 3 layers, 3 heads and width 48, and these are its variants:

# %% tags=["hide-input"]
show_source(ablation_variants)

# %% [markdown]
# An ablated model should not lose merely because the step size suits the full one. So each variant
# first tries three step sizes, keeps the best on separate validation tasks, and is then trained
# under five fresh seeds. All variants of a seed see the same training and test tasks.

# %%
if profile == "paper":
    three = source_setup("released")
    one, depths = replace(three, tokens_per_example=1), (5, 10, 15)
    grids = {
        "one token": ablation_variants(one, depths=depths),
        "three tokens": ablation_variants(three, depths=depths) | confounded_variants(three),
        "no rewards": {"no rewards": replace(one, sees_rewards=False)},
    }
    tuned = RUNS["ablations-one-token"].but(seeds=seeds, step_sizes=(3e-5, 1e-4, 3e-4))
    small = {
        name: tuned.but(variants=grid, variant=list(grid)).rows(device, live=True)
        for name, grid in grids.items()
    }
    by_depth, words = [*(f"depth {n}" for n in depths), "full"], {"setting": "source"}
else:
    small = {
        name: RUNS[f"ablations-{name.replace(' ', '-')}"].rows(device)
        for name in [*layouts, "no rewards"]
    }
    by_depth, words = ["depth 1", "depth 2", "full", "depth 8"], {}

results = {name: small[name]["errors"].merge(small[name]["models"]) for name in layouts}
results = pd.concat(results, names=["layout"]).reset_index("layout").query("shots == 15")
results = results.reset_index(drop=True)
errors = results.pivot(index="seed", columns=["layout", "variant"], values="cosine")
losses = results.pivot(index="seed", columns=["layout", "variant"], values="validation_loss")

shots = [2, 3, 5, 7, 10, 15, 19]


def over_test_sets(predict):
    tables = {}
    for test_set in seeds:
        tasks = held_out_tasks("released", test_set).to(device)
        guesses = predict(tasks, seeded(seed, "start", test_set))
        tables[test_set] = prediction_errors(guesses, tasks, shots)
    return pd.concat(tables, names=["seed"]).reset_index("seed")


by_descent = over_test_sets(lambda tasks, start: gradient_descent("released", tasks, shots, start))
descent_error = by_descent.query("shots == 15")["cosine"].mean()

# As in training, the prediction after n examples counts for the n responses that it ranks.
ranked = range(1, 20)
CHANCE_LOSS = sum(math.lgamma(n + 1) for n in ranked) / sum(ranked)  # equal scores cost log n!


# %% tags=["hide-input", "opening"]
def compare(order, shown, alt):
    """The error and the ranking loss of each variant: its seeds, their mean and its interval."""
    rows = results[results["variant"].isin(order) & results["layout"].isin(shown)]
    rows = rows.rename(columns={"cosine": "error", "validation_loss": "loss"})
    fig, axes = figure(2, height=1.4 + 0.4 * len(order), sharey=True)
    style = {"order": order, "hue": "layout", "palette": palette}
    for ax, measure in zip(axes, ["error", "loss"], strict=True):
        dots = {"dodge": True, "jitter": False, "size": 3, "alpha": 0.5, "legend": False}
        sns.stripplot(rows, x=measure, y="variant", ax=ax, **dots, **style)
        means = {"dodge": 0.4 * (len(shown) > 1), "markersize": 4, "linewidth": 1.5}
        points(ax, rows, measure, "variant", legend=ax is axes[0], **means, **style)
    axes[0].axvline(descent_error, color=COLORS["gradient descent"], lw=1, label="gradient descent")
    axes[0].axvline(1, color=COLORS["chance"], ls=":", label="chance")
    axes[1].axvline(CHANCE_LOSS, color=COLORS["chance"], ls=":")
    axes[0].set(xlabel="error after 15 examples", ylabel="", xlim=(0, 1.2))
    plain = {"full": "full model", "linear": "linear attention"}
    axes[0].set_yticks(range(len(order)), [plain.get(name, name) for name in order])
    axes[1].set(xlabel="ranking loss")
    axes[0].get_legend().remove()
    handles, labels = axes[0].get_legend_handles_labels()
    labels = [f"{label} per example" if label in layouts else label for label in labels]
    fig.legend(handles, labels, loc="outside lower center", ncols=2)
    lines = [("gradient descent", descent_error, None), ("chance", 1, CHANCE_LOSS)]
    lines = pd.DataFrame(lines, columns=["variant", "error", "loss"])
    show(fig, alt, pd.concat([rows[["layout", "seed", *lines]], lines]))


compare(
    [*by_depth, "linear", "1 head", "6 heads", "no feed-forward"],
    list(layouts),
    "Error and ranking loss of eight variants in both layouts. Nearly all lie at the error of "
    "gradient descent, about 0.3. The exception is one layer with three tokens per example.",
)

# %% [markdown]
# Small dots are single models, and bars are 95% intervals. The right panel shows the loss that the
# models were trained on, here on validation tasks. It is the finer measure, because the error stops
# at about 0.3 however well a model ranks.
#
# With one token to an example, nothing that we remove makes a visible difference. With three, a
# single layer suffers, though far more under some seeds than others. A second layer closes the gap.
# Linear attention, one head and no feed-forward layers each cost little: their models still end near
# gradient descent, far from chance.
#
# ## The verdict
#
# We turn the paper's four findings into numbers, and ask for them in both layouts. Gains count from
# the best of three predictors that ignore the rewards.

# %%
by_mean = []
for test_set in range(10):
    tasks = held_out_tasks("released", test_set)
    mean = simple_baselines(tasks, ranked)["mean response"]
    by_mean.append(np.average(ranking_losses("released", mean, tasks, ranked), weights=ranked))
mean_loss = np.mean(by_mean)
hidden_loss = small["no rewards"]["models"].query("seed >= 0")["validation_loss"].mean()
blind_loss = min(CHANCE_LOSS, mean_loss, hidden_loss)
gains = blind_loss - losses


def paired(table, *names):
    """Variants' results under each seed that has them all; if only one has, on each test set."""
    complete = table[list(names)].dropna()
    by_seed = complete.groupby("seed").mean()
    rows = by_seed if len(by_seed) > 1 else complete
    return [rows[name] for name in names]


def share_of_gain(gain, variant):
    kept, whole = paired(gain, variant, "full")
    return mean_interval(kept / whole)


def keeps_under_half(gain, variant):
    return below(f"share of the gain, {variant}", share_of_gain(gain, variant), 0.5)


def criteria(error, gain, shallowest, deepest):
    """The checks of the four findings, from tables with a column for each variant."""

    def ratio(first, second):
        return ratio_interval(*paired(error, first, second))

    return {
        "depth": [at_least("shallowest / deepest", ratio(shallowest, deepest), 1.5)],
        "softmax": [keeps_under_half(gain, "linear")],
        "heads": [
            at_least("1 head / 3 heads", ratio("1 head", "full"), 1.5),
            at_most("6 heads / 3 heads", ratio("6 heads", "full"), 1.2),
            at_most("3 heads / 6 heads", ratio("full", "6 heads"), 1.2),
        ],
        "ffn": [keeps_under_half(gain, "no feed-forward")],
    }


def nothing_to_lose(*gains):
    """An ablation says nothing if the full model has not learned to use the rewards either."""
    learned = all(mean_interval(*paired(gain, "full")).low > 0 for gain in gains)
    return None if learned else "the full model does not beat a predictor that ignores the rewards"


checks = [
    replace(check, name=f"{layout}: {check.name}")
    for layout in layouts
    for finding in criteria(errors[layout], gains[layout], by_depth[0], by_depth[-1]).values()
    for check in finding
]
idle = nothing_to_lose(*(gains[layout] for layout in layouts))
evidence = list(small.values())
ledger.claim("ablation.confounds", checks=checks, out_of_scope=idle, evidence=evidence, **words)

# %% tags=["opening"]
shares = [share_of_gain(gains[n], v).value for n in layouts for v in ("linear", "no feed-forward")]
say(
    f"""Wang et al.'s model hardly learns without softmax or feed-forward layers, and struggles with few
    layers or one head. With nothing else changed, our small models keep at least {min(shares):.1%} of what
    they learn when they lose softmax or feed-forward layers, and the claim that all four gaps remain
    gets the verdict **{ledger.verdict("ablation.confounds")}**."""
)

# %% tags=["hide-input"]
say(
    f"""Without the rewards, a trained model has a loss of {hidden_loss:.3f}, the mean response
    {mean_loss:.3f}, and equal scores for all responses {CHANCE_LOSS:.3f}."""
)

# %% [markdown]
# ## Why so little is enough
#
# A construction shows that some parts suffice for one algorithm. The task may have an easier one.
# Weight each response by its centred reward, and average:
#
# $$
# \hat y = \frac1n \sum_{i \le n} \left(r_i - \tfrac12\right) y_i
# \;\longrightarrow\; \operatorname{Cov}(r, y) = \tfrac1{12} \left(Wx - W^- x\right).
# $$
#
# This points towards the target and away from the distractor, just as the ranking loss likes. And
# it is *one head of linear attention*, with a constant query, the key $r_i - \frac12$ and the value
# $y_i$.


# %%
def one_linear_head(tasks):
    """The predictions after 1, 2, ... examples, up to their length."""
    return ((tasks.rewards[..., None] - 0.5) * tasks.responses).cumsum(1)


by_formula = over_test_sets(lambda tasks, _: one_linear_head(tasks)[:, [n - 1 for n in shots]])
say(
    f"""With no training at all, its error after 15 examples is
    {by_formula.query("shots == 15")["cosine"].mean():.2f}. Gradient descent has {descent_error:.2f}."""
)

# %% [markdown]
# But key and value must come from the same token. With three tokens to an example, a reward sits
# beside its response, and an earlier layer has to bring the two together. That is why a single layer
# suffers in that layout alone.
#
# The [checks](checks/ablations.ipynb) train this one head, add the second changes of the released
# code, and judge the four findings at the paper's size.
#
# ## What differs from the source
#
# - **Our models are small, and have aids.** With three tokens, a model first sits at chance: attending
#   to a high reward is useless until that token holds its response, and fetching the response is
#   useless until something attends there. To leave this plateau within 800 small steps, ours start on
#   tasks of three examples, with standardised rewards, sinusoidal positions and larger weights, and
#   have clipped gradients and a step-size schedule. The `paper` profile has the paper's size and no
#   aids. It needs a GPU, and we have not run it.
# - **Our linear attention averages** over the visible tokens, where the released one sums.
# - **The thresholds are ours.** The paper reads its findings from plots.
# - **None of this touches the theorems.** They say that these parts suffice for an exact gradient
#   step. They do not say that every way of doing the task needs them.
#
# ## Exercises
#
# **1. Easy.** Derive $\operatorname{Cov}(r, y) = (Wx - W^- x)/12$. What does the formula give if we
# forget to subtract $\frac12$?
#
# <details><summary>Solution</summary>
#
# Write $y = W^- x + r\,(Wx - W^- x)$, and use $\operatorname{Var} r = 1/12$. Without centring we
# get $\mathbb{E}[r y] = Wx/3 + W^- x/6$. That is *closer* to the target, about 27° from it, but a
# worse ranker: it likes responses part of the way along the line better than the best one.
#
# </details>
#
# **2. Medium.** Could one softmax head replace the linear one, with one token to an example? To try
# it, set `attention = "softmax"` in the notebook of the [checks](checks/ablations.ipynb), which trains
# that one head.
#
# <details><summary>Solution</summary>
#
# Only in part. Softmax weights are positive, so one head can fetch the good responses, or fetch the
# bad ones and negate them, but cannot take their difference. The error splits
# by seed, between about 0.1, *lower* than gradient
# descent's, and about 0.7. The construction's two heads, one to pull and one to push, have a point.
#
# </details>
#
# **3. Medium, with code.** Write the formula as attention: a masked matrix of scores, times the values.


# %%
def my_head(responses, rewards):
    """From responses (N, 5) and rewards (N), the N predictions of `one_linear_head`."""


tasks = held_out_tasks("released", 0, count=5)
sums = ((tasks.rewards[..., None] - 0.5) * tasks.responses).cumsum(1)
exercise = Exercise(zip(tasks.responses, tasks.rewards, strict=True), sums)
exercise.check(my_head)


# %% tags=["solution"]
def solution(responses, rewards):
    queries, keys = rewards.new_ones(len(rewards), 1), rewards[:, None] - 0.5
    return (queries @ keys.T).tril() @ responses


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `layers` (with 2, some seeds leave the plateau in the three-token layout),
# `attention` and `lr`. They change nothing on this page, but retrain the stripped-down model of the
# [checks](checks/ablations.ipynb).
