# %% [markdown]
# # Checks: queries, keys, neurons and deeper models
#
# [The chapter](../icl_mechanism.ipynb) showed that attention learns to match. Here we test what the
# two propositions say of the weights, with the untrained model as the control, and then go deeper.

# %%
import pandas as pd
import seaborn as sns

from iclbook.icl import RUNS, describe_neurons, pattern_alignment
from iclbook.lab import (
    COLORS,
    above,
    at_least,
    by_profile,
    curves,
    figure,
    mean_interval,
    say,
    show,
)

# %% [markdown]
# ## Queries and keys
#
# The share of the norm of $W_Q\,p$ or $W_K\,p$ that lies along the token's own pattern $\mu$ is its
# cosine with $\mu$. For an untrained query that is $1/\sqrt{1 + \kappa^2}$, whose mean is 0.96 with
# the noise of training and 0.46 with that of our tests.

# %%
cosines = pd.concat(
    pattern_alignment(past, prompts).assign(step=step, data=name)
    for step, past in history.items()
    for name, prompts in tests.items()
).melt(["run", "step", "data"], var_name="vectors", value_name="cosine")

# %% tags=["hide-input"]
fig, ax = figure()
style = {"hue": "data", "style": "vectors", "palette": palette, "dashes": ["", (1, 1)]}
curves(ax, cosines, "step", "cosine", **style)
ax.set(xlabel="SGD step", ylabel="share of the norm along μ", ylim=(0, 1.03))
ax.legend(loc="lower right", ncols=2)
show(
    fig,
    "The share of the norm of queries and keys along the relevant pattern rises from under a half "
    "to over 0.8, in and out of domain.",
    cosines,
)

# %% [markdown]
# Queries and keys turn towards the pattern, along curves so alike that they overlap. They have
# begun to turn well before the attention takes off: the flat loss hid steady progress.
#
# Even without noise they stop near 0.93. Training lowers the other patterns' logits as much as it
# raises the matching one, so it adds a multiple of $\mu_j - \bar\mu$, whose cosine with $\mu_j$ is
# $\sqrt{5/6}$. Patterns with a larger $S_1$ have more of $\bar\mu$ in them: at $S_1 = 1.4$, near the
# most that three patterns allow, the share is down to about 0.8.

# %%
ledger.claim(
    "mechanism.projection",
    checks=[
        above(f"{vectors}, {name}", mean_interval(rows.cosine), 0.8)
        for (name, vectors), rows in cosines.query("step == @steps").groupby(["data", "vectors"])
    ],
)
at_first = cosines.query("step == 0").groupby("vectors").cosine.mean()
say(
    f"Before training it is {at_first['queries']:.2f} for queries and {at_first['keys']:.2f} for keys."
)

# %% [markdown]
# ## The neurons
#
# Each row of $W_O W_V$ has a part that reads the input and a part that reads the label. We take the
# cosine of the first with $\bar\mu$, and of the second with $q$. By their norms the neurons end up
# in [a large and a small group](../icl_pruning.ipynb), and the proposition is about the large one.

# %%
neurons = {step: describe_neurons(past, patterns) for step, past in history.items()}
large = neurons[steps].large  # those that end up large, followed back through training
medians = pd.concat(
    rows.assign(label=rows.label * rows.sign)[large]
    .groupby("run")[["feature", "label"]]
    .median()
    .assign(step=step)
    for step, rows in neurons.items()
).reset_index()

# %% tags=["hide-input"]
dots = pd.concat(neurons[step].query("run == 0").assign(step=step) for step in (0, steps))
start, end = dots[dots.step == 0], dots[dots.step == steps]
fig, ax = figure(height=3.7)
ax.scatter(start.label, start.feature, s=6, color=COLORS["chance"], alpha=0.5, label="untrained")
for sign, name, role in [(1, "positive neuron", "transformer"), (-1, "negative neuron", "control")]:
    group = end[end.sign == sign]
    style = {"s": 12 + 70 * group.large, "color": COLORS[role], "alpha": 0.6, "lw": 0}
    ax.scatter(group.label, group.feature, label=name, **style)
ax.set(xlabel="cosine with q", ylabel=r"cosine with $\bar\mu$", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
fig.legend(loc="outside lower center", ncols=3)
show(
    fig,
    "Untrained neurons form a cloud in the middle. Trained large neurons sit in two corners: all "
    "aligned with the mean pattern, positive ones with q and negative ones against it.",
    dots,
)

# %% [markdown]
# Each dot is a neuron of one run, and big dots are large neurons. They have left the grey cloud for
# the two upper corners, and lie on top of each other there: the layer has learned two neurons, and
# many copies of each. The small neurons, along the bottom, point away from every pattern and stay
# silent. Followed through training, the large ones learn to read the label first.

# %% tags=["hide-input"]
fig, ax = figure()
curves(ax, medians, "step", "feature", color=COLORS["baseline"], label=r"with $\bar\mu$")
curves(ax, medians, "step", "label", color=COLORS["variant"], label="with sign(a)·q")
ax.set(xlabel="SGD step", ylabel="median cosine, large neurons")
show(fig, "Both median cosines rise to 1 during training, that with the label first.", medians)

# %%
before, after = medians.query("step == 0"), medians.query("step == @steps")
ledger.claim(
    "mechanism.mlp",
    checks=[
        above("cosine with the mean pattern", mean_interval(after.feature), 0.9),
        above("cosine with sign(a)·q", mean_interval(after.label), 0.9),
    ],
)
say(
    f"Before training the same neurons have {before.feature.mean():.2f} and {before.label.mean():.2f}."
)

# %% [markdown]
# ## Three layers
#
# The proofs are for one layer, but the talk shows the same attention, out of domain, in each layer
# of a deeper model: read by eye, the matches end up with 0.85, 0.77 and 0.88 of it. We trained 24
# GPT-2-style transformers of three layers and two heads for 2,000 steps, half of them on 6 tasks
# and half on 18. In each layer we pick the head that likes matches best, and measure it on other
# prompts. Its *preference* is the attention that matches get, over their share of the prompt: 1
# means none, and 2.5 is the most possible.

# %%
if heads == 2:
    deep = RUNS["icl-three-layers"].rows(device)
else:
    seeds = range(seed * deep_runs, (seed + 1) * deep_runs)
    deep_steps = by_profile(profile, smoke=20, laptop=2000, paper=2000)
    other = RUNS["icl-three-layers"].but(heads=heads, steps=deep_steps, seed=seeds)
    deep = other.rows(device, live=True)
layers = deep["layers"].eval("preference = attention / share")

# %% tags=["hide-input"]
panels = [
    (6, "preference", "preference for matches"),
    (18, "preference", "preference for matches"),
    (18, "label", "median |cosine| with q"),
    (18, "feature", r"median |cosine| with $\bar\mu$"),
]
shades = sns.color_palette("viridis", 3)
fig, axes = figure(2, rows=2, height=5.4, sharex=True)
for ax, (tasks, measure, name) in zip(axes.flat, panels, strict=True):
    rows = layers[layers.tasks == tasks]
    curves(ax, rows, "step", measure, hue="layer", palette=shades, legend=measure == "feature")
    ax.set_xscale("symlog", linthresh=10, linscale=0.4)
    ax.set(title=f"{tasks} tasks", xlabel="SGD step", ylabel=name, xlim=(0, None), ylim=(0, 1))
for ax in axes[0]:
    ax.axhline(1, color=COLORS["chance"], ls=":")
    ax.axhline(1.5, color=COLORS["theory"], ls="--", lw=1)
    ax.set_ylim(0, 2.5)
show(
    fig,
    "Three layers during training. Above: only the first layer comes to prefer matches, more so on 18 "
    "tasks than on 6. Below: its neurons align with q, and no layer aligns with the mean pattern.",
    layers[["tasks", "seed", "layer", "step", "preference", "label", "feature"]],
)

# %% [markdown]
# Above, the dotted line is no preference and the dashed one is our criterion. The first layer
# learns to match, and the later ones do not repeat its work. They have no need to: once a head has
# copied the label into the query's residual stream, the answer is there to be read. The hinge loss
# then reaches zero, and with it the gradient that might have taught them.
#
# Below, we follow the path that leads from a token to a neuron, through the embedding and its own
# layer's values: the counterpart of a row of $W_O W_V$. As in the talk's Figures 24 to 26, one
# layer turns fully, to read the label. But none turns towards $\bar\mu$. These neurons have biases,
# and so may not need the mean pattern to keep them firing. That matters
# [out of domain](../checks/icl_shift.ipynb).

# %%
trained = layers[layers.step == layers.step.max()]
checks = {
    (tasks, layer): at_least(f"{tasks} tasks, layer {layer}", mean_interval(rows.preference), 1.5)
    for (tasks, layer), rows in trained.groupby(["tasks", "layer"])
}
ledger.claim(
    "mechanism.three-layers",
    checks=list(checks.values()),
    partly=("in the first layer, after training on 18 tasks", [checks[18, 1]]),
    evidence=deep,
)
first_layer = trained.query("tasks == 18 and layer == 1")
say(
    f"""On 18 tasks the first layer's best head gives the matches {first_layer.attention.mean():.2f} of its
    attention. Before training no layer's mean preference is over
    {layers.query("step == 0").groupby(["tasks", "layer"]).preference.mean().max():.2f}."""
)

# %% [markdown]
# **This model is a substitute.** The talk does not say how its layers are built. Ours has residual
# connections, layer normalisation, a width of 32 and random initial weights of the order of
# $1/\sqrt{32}$, and is trained by SGD with momentum. A stack of the theory's layers would start with
# $W_Q$ and $W_K$ at a multiple of $I$, and so favour matches in every layer from the first step. We
# did not run that, and our result does not contradict the talk's figures for it.
#
# We judge the claim on attention alone. How to follow a neuron's path in a deeper model is our
# choice, and it leaves out what passes through other layers.
