# %% [markdown]
# # Which parts of a transformer does alignment need?
#
# The construction uses many layers, softmax attention, three heads and feed-forward layers. In
# Figure 1 (c to f), Wang et al. take each away from a trained model, and see it suffer. We train
# their models again, as their code builds them and at their size, and lay our curves over theirs.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"

# %%
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from iclbook.alignment import (
    RUNS,
    Learner,
    Setup,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    released_variants,
    simple_baselines,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    beside,
    curves,
    figure,
    mark_published,
    pick_device,
    points,
    published,
    ratio_interval,
    say,
    show,
    show_source,
)

ledger = Ledger("ablations", profile, seed)
device = pick_device(device)

# %% [markdown]
# ## The setting
#
# The errors in Figure 1 level off near 0.3. That is the mark of the *released* recipe of
# [the last chapter](trained_alignment.ipynb), so we use it here. A task's responses
# $y_i = r_i\, Wx + (1 - r_i)\, W^- x$ lie on a line from a distractor to the target, and the error is
# $1 - \cos(\hat y, Wx)$, where chance is 1. The *full* model has 20 layers, 3 heads and width 96. It
# trains for 3,000 steps of Adam at $10^{-4}$, on batches of 256 tasks.
#
# Each panel removes one part that the construction uses. We turn what the paper reads from it into a
# multiple of the full model's error, which the paper's own curves reach:
#
# | Panel | The part's job in the construction | The paper's finding | What we ask for |
# |---|---|---|---|
# | c. Depth | one block for each rank | 5 layers are much worse than 20 | 1.5 times after 15 examples; and 5, 10 and 20 layers in order after 5 |
# | d. Softmax | picks the winner | linear attention can hardly solve the task | 1.3 times after 15 examples |
# | e. Heads | one pulls, one pushes, one marks | one head struggles | 1.3 times after 2 and after 5 examples |
# | f. Feed-forward layers | retire the winner | without them, examples do not help | 1.3 times after 15 examples |
#
# ## The models in code
#
# Three of these ablations change more than their name says. One head is also a third as wide, as the
# paper says. Linear attention and the model without feed-forward layers are classes of their own, which
# lack the causal mask. Here we keep all of that, and [the next chapter](fair_ablations.ipynb) takes it apart.

# %% tags=["hide-input"]
show_source(released_variants)

# %% [markdown]
# The code is ours, so we first held it against the authors' classes, which the book does not ship.
# Given the same weights and tasks in float64, the two agree to 3e-6 in their outputs, and to 2e-5
# after a step of Adam. That gap is their approximate GELU. We also count examples as their evaluation
# does: the point at $n$ is the prediction at the query that follows $n$ whole examples.
#
# ## The experiment
#
# A model of this size trains for hours on one core, so each comes from a recording, under
# one seed. All are tested at the end of training, on the same ten sets of 256 tasks. Bands and
# intervals are over these sets: they say nothing of how another training would come out.

# %%
if profile == "paper":
    source = RUNS["source-as-released"].but(seed=range(10 + 5 * seed, 15 + 5 * seed))
    evidence = dict.fromkeys(released_variants(), source.rows(device, live=True))
else:
    recordings = {"full": "full"} | {f"depth {n}": f"{n}-layers" for n in (15, 10, 5)}
    recordings |= {"linear": "linear", "1 head": "1-head", "no feed-forward": "no-feed-forward"}
    evidence = {one: RUNS[f"released-{name}"].rows(device) for one, name in recordings.items()}


def stacked(table):
    """That table's rows of every variant."""
    parts = [rows[table][rows[table].variant == one] for one, rows in evidence.items()]
    return pd.concat(parts, ignore_index=True)


tested = stacked("errors")
unit = "seed" if tested.seed.nunique() > 1 else "test_set"
tested = tested.groupby(["variant", "noise", "shots", unit], as_index=False).cosine.mean()
# A row for each independent unit, and a column for each variant and number of examples.
error, misled = (
    tested[tested.noise == noise].pivot_table("cosine", unit, ["variant", "shots"])
    for noise in (0, 1)
)

# %% tags=["hide-input", "opening"]
# Each curve of the figure, and the variant that it shows.
CURVES = {"20 layers": "full", "softmax": "full", "3 heads": "full", "full": "full"}
CURVES |= {f"{layers} layers": f"depth {layers}" for layers in (5, 10, 15)}
CURVES |= {name: name for name in ("linear", "1 head", "4 heads", "6 heads", "no feed-forward")}
panels = {"Wang 1c": "c. Depth", "Wang 1d": "d. Softmax"}
panels |= {"Wang 1e": "e. Heads", "Wang 1f": "f. Feed-forward layers"}
roles = {"full": "transformer", "depth 10": "baseline", "4 heads": "baseline"}
roles |= {"depth 15": "second variant", "6 heads": "second variant"}
colors = {series: COLORS[roles.get(variant, "control")] for series, variant in CURVES.items()}

named = pd.DataFrame(CURVES.items(), columns=["series", "variant"])
ours = tested.query("noise == 0 and 2 <= shots <= 15").merge(named)
theirs = beside(published(*panels), ours, "series", "shots", "cosine")

fig, axes = figure(2, rows=2, height=6.2, sharex=True, sharey=True)
for ax, (panel, title) in zip(axes.flat, panels.items(), strict=True):
    for series in theirs.series[theirs.figure == panel].unique():
        if CURVES[series] in evidence:
            style = {"color": colors[series], "label": series}
            curves(ax, ours[ours.series == series], "shots", "cosine", **style)
        else:
            ax.plot([], [], "o", ms=5, mfc="none", c=colors[series], label=f"{series}, theirs only")
    ax.legend(loc="upper right", bbox_to_anchor=(1, 0.96))
    mark_published(ax, theirs[theirs.figure == panel], colors)
    ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
    ax.set(title=title, xlabel="examples seen", ylabel="error, 1 − cosine", ylim=(0.2, 1.03))
ax.set(xticks=[2, 5, 10, 15])
handles, labels = ax.get_legend_handles_labels()
fig.legend(handles[-2:], labels[-2:], loc="outside lower center", ncols=2)
drawn = {
    "ours": ours.rename(columns={"shots": "examples", "cosine": "error"}),
    "published": theirs.rename(columns={"x": "examples", "theirs": "error"}),
}
drawn = pd.concat(drawn, names=["whose"]).reset_index("whose")
show(
    fig,
    "Error against the number of examples in four panels, with our curves as lines and the published "
    "ones as open markers. Twenty, fifteen and ten layers and one head follow the published shapes. "
    "Our five layers and our linear attention end far below the published ones.",
    drawn[["whose", "series", unit, "examples", "error"]],
)

# %% [markdown]
# Lines are ours, and open markers are the paper's. Blue is the full model, and orange the one that the
# paper finds wanting. After the first few examples, twenty, fifteen and ten layers run close to the
# published curves. So does one head, which starts far behind and catches up.
# But our five layers do as well as ten, where the
# paper's stay far above. Our linear attention and our model without feed-forward layers are as flat as
# theirs, but end well below them.
#
# ## The verdict
#
# An ablation says nothing unless the full model does the task. A low error does not show that, since
# the mean response has one too. So we ask that random rewards at least double the full model's error.


# %%
def findings(error):
    """The checks of the four panels, from errors by variant and number of examples."""

    def ratio(variant, shots, against="full"):
        name = f"{variant} / {against}, after {shots} examples"
        return name, ratio_interval(error[variant, shots], error[against, shots])

    in_order = [above(*ratio("depth 5", 5, "depth 10"), 1), above(*ratio("depth 10", 5), 1)]
    return {
        "depth": [at_least(*ratio("depth 5", 15), 1.5), *in_order],
        "softmax": [at_least(*ratio("linear", 15), 1.3)],
        "several heads": [at_least(*ratio("1 head", shots), 1.3) for shots in (2, 5)],
        "feed-forward layers": [at_least(*ratio("no feed-forward", 15), 1.3)],
    }


def all_findings(found):
    """A claim's `checks` and `partly`: every finding, and those that are met."""
    met = [part for part, checks in found.items() if all(check.met for check in checks)]
    return {
        "checks": [check for checks in found.values() for check in checks],
        "partly": (f"for {' and '.join(met)}", [check for part in met for check in found[part]]),
    }


def ignores_rewards(error, with_random_rewards):
    """Why the full model's errors leave nothing to ablate, or None."""
    reads = ratio_interval(with_random_rewards, error).low >= 2
    return None if reads else "random rewards do not double the full model's error"


def cited(series, shots):
    return theirs[theirs.series.isin(series) & theirs.x.isin(shots)]


found, idle = findings(error), ignores_rewards(error["full", 15], misled["full", 15])
ablated = [cited(["5 layers", "linear", "no feed-forward"], [15]), cited(["1 head"], [2])]
ledger.claim(
    "ablation.as-released",
    **all_findings(found),
    out_of_scope=idle,
    evidence=list(evidence.values()),
    published=pd.concat(ablated),
)

# %% tags=["hide-input", "opening"]
point = theirs.set_index(["series", "x"])
pairs = [("5 layers", "20 layers", 15), ("linear", "softmax", 15), ("no feed-forward", "full", 15)]
pairs += [("1 head", "3 heads", 2)]
shallow, linear, bare, narrow = (
    (point.loc[(series, n), ["theirs", "ours"]] / point.loc[(full, n), ["theirs", "ours"]])
    for series, full, n in pairs
)
say(
    f"""Wang et al. find {shallow.theirs:.1f} times the full model's error with five layers, {linear.theirs:.1f} with
    linear attention, {bare.theirs:.1f} without feed-forward layers and, after just two examples,
    {narrow.theirs:.1f} with one head. We find {shallow.ours:.1f}, {linear.ours:.1f}, {bare.ours:.1f} and
    {narrow.ours:.1f}, and their claim that each part matters gets the verdict
    **{ledger.verdict("ablation.as-released")}**."""
)

# %% [markdown]
# The [checks](checks/ablations.ipynb) judge each panel on its own, and give our distance from every
# published curve.
#
# ## Why might two runs of one recipe differ?
#
# Look at how the models trained. With three tokens to an example, attending to a high reward is
# useless until that token holds its response, and fetching the response is useless until something
# attends there. So a model first settles for what needs neither step: the mean response.

# %% tags=["hide-input"]
# As in training, the prediction after n examples counts for the n responses that it ranks.
ranked = range(1, 20)
CHANCE_LOSS = sum(math.lgamma(n + 1) for n in ranked) / sum(ranked)  # equal scores cost log n!
by_mean = []
for test_set in range(10):
    tasks = held_out_tasks("released", test_set).to(device)
    mean = simple_baselines(tasks, ranked)["mean response"]
    loss = np.average(ranking_losses("released", mean, tasks, ranked).cpu(), weights=ranked)
    by_mean.append((loss, prediction_errors(mean, tasks, ranked).cosine[ranked.index(15)]))
mean_loss, mean_error = np.mean(by_mean, axis=0)

shades = {"full": "transformer", "depth 10": "baseline", "depth 5": "control"}
shades |= {"linear": "gradient descent", "1 head": "variant", "no feed-forward": "second variant"}
training = stacked("losses").query("variant in @shades")
after_15 = tested.query("shots == 15 and noise in (0, 1) and variant in @shades")
after_15 = after_15.rename(columns={"cosine": "error"})
style = {"hue": "variant", "palette": {name: COLORS[role] for name, role in shades.items()}}
fig, (left, right) = figure(2, height=3.6)
curves(left, training, "step", "loss", **style)
for noise, marker, rewards in [(0, "o", "true"), (1, "x", "random")]:
    rows = after_15[after_15.noise == noise]
    points(right, rows, "error", "variant", markers=marker, markersize=5, linewidth=1.5, **style)
    right.plot([], [], marker, color=COLORS["theory"], label=f"{rewards} rewards")
for mark, chance, blind in [(left.axhline, CHANCE_LOSS, mean_loss), (right.axvline, 1, mean_error)]:
    mark(chance, color=COLORS["chance"], ls=":", label="chance")
    mark(blind, color=COLORS["theory"], ls="--", lw=1, label="mean response")
left.set(xlabel="training step", ylabel="ranking loss")
left.get_legend().remove()
right.set(xlabel="error after 15 examples", ylabel="", xlim=(0, 1.2))
fig.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=4)
lines = [("chance", CHANCE_LOSS, 1), ("mean response", mean_loss, mean_error)]
show(
    fig,
    "On the left, every model's training loss first rests near that of the mean response. The full "
    "model leaves first, and linear attention stays there. On the right, random rewards raise "
    "the error of the models that left this plateau, and not that of linear attention.",
    pd.concat([training, after_15, pd.DataFrame(lines, columns=["variant", "loss", "error"])]),
)

# %% tags=["hide-input"]
loss = stacked("losses").pivot_table("loss", "step", "variant")
halfway = (mean_loss + loss["full"].iloc[-1]) / 2
leaves = {
    variant: f"by step {down.idxmax():,}" if down.any() else "never"
    for variant, down in (loss < halfway).items()
}
say(
    f"""Colours match across the two panels. A model has left this *plateau* once its loss is halfway down to
    the full model's last. Twenty layers get there {leaves["full"]}, fifteen (not drawn)
    {leaves["depth 15"]}, ten {leaves["depth 10"]}, five {leaves["depth 5"]}, one head
    {leaves["1 head"]}, the model without feed-forward layers {leaves["no feed-forward"]}, and linear attention
    {leaves["linear"]}.

    On the right we replace all rewards with random numbers. That takes the full model's error from
    {error["full", 15].mean():.2f} to {misled["full", 15].mean():.2f}, and linear attention's from
    {error["linear", 15].mean():.3f} to {misled["linear", 15].mean():.3f}. The mean response has {mean_error:.2f}."""
)

# %% [markdown]
# So the paper is right that its linear attention can hardly solve the task: ours never learns to read
# a reward. Our criterion misses that, because on this recipe a good average has nearly the error of a
# good ranker.
#
# In these runs, what depth buys is a shorter wait. The plateau also makes the error at a fixed step a
# matter of timing. A model that leaves it a little later is tested on its way down, and looks much
# worse. That would fit the paper's five layers, and its panel f: our own model without feed-forward
# layers is still on its way down at step 2,500, at which they test. But
# the authors released neither weights nor training curves, so we cannot tell whether theirs were
# late, and one seed cannot say how often ours would be.
#
# ## What differs from the source
#
# - **We have not run 4 and 6 heads.** The figure has only the paper's values for them. The
#   `paper` profile trains all nine models under five seeds. It needs a GPU, and we have not run it.
# - **We judge at step 3,000.** The authors' evaluation loads the last state that their training saves,
#   that of step 2,500. The [checks](checks/ablations.ipynb) show that step too.
# - **Our five layers are five.** In the released code, the configuration named for 5 layers has 10.
# - **The thresholds are ours.** The paper reads its findings from plots.
# - **None of this touches the theorems.** They say that these parts suffice for an exact gradient
#   step. They do not say that every way of doing the task needs them.
#
# ## Exercises
#
# **1. Easy.** In panel f, the paper's model without feed-forward layers is as good after 2 examples as
# after 15, and after 2 it even beats the full model. Must a model that ignores its examples be the cause?
#
# <details><summary>Solution</summary>
#
# No. The target is new in every task, so a model that ignored its examples would be at chance. This one
# has no causal mask: each of its predictions can read the whole task, later examples included. Its
# curve can be flat however well it has learned, and only its height tells us anything.
#
# </details>
#
# **2. Medium, with code.** Write a test that would have found the lost mask. Negate the responses from
# the third on, and measure how far the prediction after two examples moves.


# %%
def my_leak(model, tasks):
    """The largest change in `model(tasks)[:, 2]`, as one number."""


tasks = held_out_tasks("released", seed, count=4)
signs = torch.tensor([1, 1] + [-1] * 18)[:, None]
negated = replace(tasks, responses=signs * tasks.responses)
setups = [Setup(recipe="released", tokens_per_example=3, causal=mask) for mask in (True, False)]
models = [Learner(setup).requires_grad_(False) for setup in setups]
leaks = [(model(negated) - model(tasks))[:, 2].abs().max() for model in models]
exercise = Exercise([(model, tasks) for model in models], leaks)
exercise.check(my_leak)


# %% tags=["solution"]
def solution(model, tasks):
    before = model(tasks)[:, 2]
    tasks.responses[:, 2:] *= -1
    return (model(tasks)[:, 2] - before).abs().max()  # zero with a mask, even before any training


exercise.confirm(solution)

# %% [markdown]
# **3. Medium.** Our five layers end with a *lower* error than our twenty, and the interval is narrow.
# Does it show that depth hurts?
#
# <details><summary>Solution</summary>
#
# No. The interval is over test tasks, so it compares two trained models and not two architectures. And
# [the loss does not ask for the target](trained_alignment.ipynb): two models that rank equally well can
# settle at different errors near 0.3. The paper's own 20-layer curves end between 0.27 and 0.31.
#
# </details>
#
# These models are too large to retrain while you read. [The next chapter](fair_ablations.ipynb) has a
# small one, with knobs to turn.
