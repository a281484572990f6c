# %% [markdown]
# # Attention matches, and the neurons read the label
#
# In [the last chapter](icl_training.ipynb) a small transformer learned to solve tasks that it had
# never seen. Li et al. say exactly which weights SGD arrives at, and such a description is worth
# more than a low loss: it predicts when the model will survive a change of data, and which parts of
# it can be thrown away. Here we watch those weights form, and then look for them in a deeper model.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
noise = 5.0  # in the test prompts, κ lies between −noise and noise; in [0, ∞)
coefficient_sum = 1.2  # S₁ of the out-of-domain patterns; in [-1.4142, 1.4142]
heads = 2  # a layer of the three-layer model: 2 is recorded, and others take minutes; in [1, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import pandas as pd
import seaborn as sns
import torch

from iclbook.icl import (
    OneLayer,
    PromptSource,
    balanced_tasks,
    describe_neurons,
    draw_patterns,
    evaluate,
    matching_attention,
    pattern_alignment,
    run_generators,
    shifted_prompts,
    study_three_layers,
    train,
    unseen_tasks,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    by_profile,
    curves,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    say,
    seeded,
    show,
    show_source,
    steer,
    sweep,
)

ledger = Ledger("icl_mechanism", profile, seed)
device = pick_device(device)
deep_runs = runs or by_profile(profile, smoke=2, laptop=5, paper=12)
runs = runs or by_profile(profile, smoke=2, laptop=12, paper=40)
steps = by_profile(profile, smoke=50, laptop=1500, paper=1500)
deep_steps = by_profile(profile, smoke=20, laptop=2000, paper=2000)
test_size = by_profile(profile, smoke=20, laptop=200, paper=1000)

# %% [markdown]
# ## The setting
#
# The data and the model are those of the last chapter. An example's token is
# $p_i = (\mu_j + \kappa\nu_k,\ \pm q)$: a relevant pattern, some noise along an irrelevant one, and
# a label. The query's token has no label, and the output is
#
# $$
# F = a^\top \operatorname{ReLU}\Big(W_O W_V \sum_i p_i \,
#   \operatorname{softmax}_i\big((W_K\, p_i)^\top W_Q\, p_\text{query}\big)\Big).
# $$
#
# A *neuron* is a row of $W_O$. It is *positive* or *negative* by the sign of its fixed weight in
# $a$. Li's talk describes the trained model in two propositions.
#
# 1. $W_Q$ and $W_K$ keep a token's relevant pattern and little else, so that attention concentrates
#    on the examples that have the query's pattern.
# 2. The rows of $W_O W_V$ point along $(\bar\mu, q)$ for positive neurons and along $(\bar\mu, -q)$
#    for negative ones, where $\bar\mu$ is the mean of the relevant patterns.
#
# ## Why it is true
#
# **Attention.** The gradient raises the logit of an example whose label would help, and lowers that
# of one whose label would hurt. An example with the query's pattern always helps. One with the
# task's other pattern always hurts. Sharing a $\nu_k$ with the query says nothing about the label,
# so those updates cancel, and only the relevant directions grow.
#
# **Neurons.** When a positive neuron fires on a prompt whose answer is $+1$, it moves towards its
# input, which is about $(\mu_j, q)$. Every pattern takes its turn as $\mu_j$, so these moves add up
# to $(\bar\mu, q)$. The neuron then fires more surely on such prompts. A neuron that fires mostly
# on the wrong prompts is pushed away from them until it is silent, and stays small.
#
# **Together.** Let the query have $\mu_1$, and let the examples with $\mu_1$ have the label $+q$.
# Attention returns about $(\mu_1, q)$. A positive neuron computes a multiple of
# $\bar\mu \cdot \mu_1$ *plus* a multiple of $q \cdot q$, and a negative one the same with a
# *minus*. The first term is equal for both, so the label decides which side wins.
#
# ## The mechanism in code
#
# We train on 18 balanced tasks, and keep a copy of the model at every 50th step.

# %%
generators = run_generators(seed, "one layer", runs)
patterns = draw_patterns(generators, device=device)
seen = balanced_tasks(6, per_pattern=3)
source = PromptSource(patterns, seen)
model = OneLayer(patterns.width, generators).to(device)
history = train(model, source, generators, steps=steps, keep_every=50)

# %% [markdown]
# The training noise is so faint that a token points almost along its pattern before any training.
# To see whether the model *removes* noise, we test with ten times as much. We test on unseen tasks,
# and also *out of domain*, on three new patterns that are mixtures $\sum_i c_i\,\mu_i$ of the old
# ones. The coefficients of each add up to $S_1 = 1.2$, a number that the [next
# chapter](icl_shift.ipynb) is about. These two functions do the measuring.

# %% tags=["hide-input"]
show_source(pattern_alignment, matching_attention)

# %%
unseen = PromptSource(patterns, unseen_tasks(6, seen), noise=noise)
tests = {
    "in domain": unseen.draw(test_size, generators),
    "out of domain": shifted_prompts(
        patterns, test_size, generators, coefficient_sum=coefficient_sum, noise=noise
    ),
}
measured = pd.concat(
    [
        pattern_alignment(past, prompts)
        .merge(evaluate(past, prompts))
        .assign(attention=matching_attention(past, prompts).numpy(), step=step, data=name)
        for step, past in history.items()
        for name, prompts in tests.items()
    ],
    ignore_index=True,
)
first, last = measured.query("step == 0"), measured.query("step == @steps")

# %% [markdown]
# ## Attention learns to match

# %% tags=["hide-input"]
palette = {"in domain": COLORS["transformer"], "out of domain": COLORS["variant"]}
fig, (left, right) = figure(2)
cosines = measured.melt(
    ["step", "data"], ["queries", "keys"], var_name="vectors", value_name="cosine"
)
curves(
    left,
    cosines,
    "step",
    "cosine",
    hue="data",
    style="vectors",
    palette=palette,
    dashes=["", (1, 1)],
)
left.set(xlabel="SGD step", ylabel="share of the norm along μ", ylim=(0, 1.03))
handles = dict(zip(*reversed(left.get_legend_handles_labels()), strict=True))
left.legend([handles["queries"], handles["keys"]], ["queries", "keys"], loc="lower right")
curves(right, measured, "step", "attention", hue="data", palette=palette)
right.axhline(source.alpha / 2, color=COLORS["chance"], ls=":", label="uniform attention")
right.set(xlabel="SGD step", ylabel="attention on matching examples", ylim=(0, 1.03))
right.legend(loc="lower right")
show(
    fig,
    "Left: the share of the norm of queries and keys along the relevant pattern rises from under a half "
    "to over 0.8. Right: attention on matching examples jumps from 0.4 to nearly 1. Both happen in and "
    "out of domain.",
)

# %% [markdown]
# On the left, queries and keys turn towards the pattern, along curves so alike that they overlap.
# They have begun to turn well before the attention on the right takes off: the flat loss of the
# last chapter hid steady progress. Here is what the change does to a single prompt.

# %% tags=["hide-input"]
prompts = tests["in domain"]
kinds = ["query's pattern" if match else "another pattern" for match in prompts.matches[0, 0]]
colors = {"query's pattern": COLORS["transformer"], "another pattern": COLORS["chance"]}
fig, ax = figure(height=3.0)
for kind, color in colors.items():
    ax.plot([], "s", color=color, label=kind)
fig.legend(loc="outside lower center", ncols=2)
attended = {
    step: past.attention(prompts)[0, 0].detach().cpu().numpy() for step, past in history.items()
}
ax.set(xlabel="example", ylabel="attention", xticks=[1, 5, 10, 15, 20])
ax.set_ylim(0, 1.05 * max(weights.max() for weights in attended.values()))
ax.axhline(1 / len(kinds), ls=":", color=COLORS["theory"])


def after(step):
    ax.bar(range(1, len(kinds) + 1), attended[step], color=[colors[kind] for kind in kinds])
    share = attended[step][prompts.matches[0, 0].cpu()].sum()
    ax.set_title(f"{share:.0%} of the attention is on the matching examples")


steer(
    fig,
    after,
    "SGD step",
    list(history)[::2],
    "The attention on each of 20 examples. Before training it is nearly uniform. After training only "
    "the examples with the query's pattern have any.",
    start=steps,
)

# %% [markdown]
# Slide back to step 0, where all bars stand near the dotted line of uniform attention, and find the
# moment of the change. The trained model does not pick one best example. It spreads its attention over all that match,
# and so averages their noise away.
#
# ## The verdict
#
# The untrained model is the control for all three claims about one layer.

# %%
ledger.claim(
    "mechanism.attention",
    "Attention concentrates on the examples that have the query's pattern.",
    source="Li's talk, Proposition 1 and Figure 9",
    criterion="After training they get over 0.9 of the attention, in and out of domain.",
    checks=[
        above(name, mean_interval(rows.attention, within=(0, 1)), 0.9)
        for name, rows in last.groupby("data")
    ],
    expected="holds",
    headline=True,
    setting="source",
)
say(
    f"""Training takes their share from {first.attention.mean():.2f} to {last.attention.mean():.3f}; in
    the talk's figure, read by eye, it goes from 0.42 to 1. Meanwhile the hinge loss goes from
    {first.hinge.mean():.3f} to {last.hinge.mean():.3f}, and the error from {first.error.mean():.2f} to
    {last.error.mean():.3f}."""
)

# %% [markdown]
# ### Further checks
#
# **Queries and keys.** The share of a vector's norm that lies along $\mu$ is its cosine with $\mu$.

# %%
ledger.claim(
    "mechanism.projection",
    "Queries and keys come to project on the relevant pattern.",
    source="Li's talk, Proposition 1 and Figure 8",
    criterion="Over 0.8 of the norm lies along the pattern, for queries and keys, in and out of domain.",
    checks=[
        above(f"{vectors}, {name}", mean_interval(rows[vectors]), 0.8)
        for name, rows in last.groupby("data")
        for vectors in ["queries", "keys"]
    ],
    expected="holds",
    setting="source",
    disclosure="We chose the test with results in view: under the noise of training an untrained "
    "model would pass, and at S₁ = 1.4 the trained one is on the threshold.",
)
say(
    f"Before training it is {first.queries.mean():.2f} for queries and {first['keys'].mean():.2f} for keys."
)

# %% [markdown]
# **The neurons.** Each row of $W_O W_V$ has a part that reads the input and a part that reads the
# label. We take the cosine of the first with $\bar\mu$, and of the second with $q$. By their norms
# the neurons end up in [a large and a small group](icl_pruning.ipynb), and the proposition is about
# the large one.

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
fig, (left, right) = figure(2, height=3.7)
start, end = (neurons[step].query("run == 0") for step in (0, steps))
left.scatter(start.label, start.feature, s=6, color=COLORS["chance"], alpha=0.5, label="untrained")
for sign, name, role in [(1, "positive neuron", "transformer"), (-1, "negative neuron", "control")]:
    group = end[end.sign == sign]
    left.scatter(
        group.label,
        group.feature,
        s=12 + 70 * group.large,
        color=COLORS[role],
        alpha=0.6,
        lw=0,
        label=name,
    )
left.set(
    xlabel="cosine with q", ylabel=r"cosine with $\bar\mu$", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1)
)
fig.legend(loc="outside lower center", ncols=3)
curves(right, medians, "step", "feature", color=COLORS["baseline"], label=r"with $\bar\mu$")
curves(right, medians, "step", "label", color=COLORS["variant"], label="with sign(a)·q")
right.set(xlabel="SGD step", ylabel="median cosine, large neurons")
right.legend(loc="lower right")
show(
    fig,
    "Left: untrained neurons form a cloud in the middle. Trained large neurons sit in two corners: all "
    "aligned with the mean pattern, positive ones with q and negative ones against it. Right: both median "
    "cosines rise to 1 during training.",
)

# %% [markdown]
# On the left each dot is a neuron of one run, and big dots are large neurons. They have left the
# grey cloud for the two upper corners, and lie on top of each other there: the layer has learned
# two neurons, and many copies of each. The small neurons, along the bottom, point away from every
# pattern and stay silent. On the right we follow the large ones through training: they learn to
# read the label first.

# %%
before, after = medians.query("step == 0"), medians.query("step == @steps")
ledger.claim(
    "mechanism.mlp",
    "Through the values, the neurons come to read the mean pattern, and q or −q.",
    source="Li's talk, Proposition 2 and Figures 10 and 11",
    criterion="Among the large neurons, both median cosines are over 0.9.",
    checks=[
        above("cosine with the mean pattern", mean_interval(after.feature), 0.9),
        above("cosine with sign(a)·q", mean_interval(after.label), 0.9),
    ],
    expected="holds",
    setting="source",
)
say(
    f"Before training the same neurons have {before.feature.mean():.2f} and {before.label.mean():.2f}."
)

# %% [markdown]
# **Three layers.** The proofs are for one layer, but the talk shows the same attention, out of
# domain, in each layer of a deeper model: read by eye, the matches end up with 0.85, 0.77 and 0.88
# of it. We recorded 24 GPT-2-style transformers of three layers and two heads, trained for 2,000
# steps, half of them on 6 tasks and half on 18. In each layer we pick the head that likes matches
# best, and measure it on other prompts. Its *preference* is the attention that matches get, over
# their share of the prompt: 1 means none, and 2.5 is the most possible.


# %%
def train_deep(per_pattern, run):
    options = {"tasks_per_pattern": per_pattern, "heads": heads, "steps": deep_steps}
    return study_three_layers(seed * deep_runs + run, **options, device=device)["layers"]


if heads == 2:
    layers = load_recording("icl-three-layers").tables["layers"]
else:
    layers = sweep(train_deep, {"per_pattern": [1, 3], "run": range(deep_runs)})
layers["preference"] = layers.attention / layers.share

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
# and so may not need the mean pattern to keep them firing. That matters [out of
# domain](icl_shift.ipynb).

# %%
trained = layers[layers.step == layers.step.max()]
checks = {
    (tasks, layer): at_least(f"{tasks} tasks, layer {layer}", mean_interval(rows.preference), 1.5)
    for (tasks, layer), rows in trained.groupby(["tasks", "layer"])
}
ledger.claim(
    "mechanism.three-layers",
    "The same attention appears in a transformer of three layers.",
    source="Li's talk, Figures 21 to 26",
    criterion="Out of domain, the best head of each layer, chosen on other prompts, gives matching "
    "examples at least 1.5 times their share of the attention.",
    checks=list(checks.values()),
    partly=("in the first layer, after training on 18 tasks", [checks[18, 1]]),
    expected="partly",
    evidence="recorded" if heads == 2 else "live",
    setting="substitute",
    disclosure="We set the criterion and the restriction after a test in domain and a pilot had found "
    "matching mostly in the first layer. The recorded seeds are new.",
)
first_layer = trained.query("tasks == 18 and layer == 1")
say(
    f"""On 18 tasks the first layer's best head gives the matches {first_layer.attention.mean():.2f} of its
    attention. Before training no layer's mean preference is over
    {layers.query("step == 0").groupby(["tasks", "layer"]).preference.mean().max():.2f}."""
)

# %% [markdown]
# ## What differs from the source
#
# - **The three-layer model is a substitute.** The talk does not say how its layers are built. Ours
#   has residual connections, layer normalisation, a width of 32 and random initial weights of the
#   order of $1/\sqrt{32}$, and is trained by SGD with momentum. A stack of the theory's layers
#   would start with $W_Q$ and $W_K$ at a multiple of $I$, and so favour matches in every layer from
#   the first step. We did not run that, and our result does not contradict the talk's figures for
#   it.
# - **The three-layer claim is judged on attention alone.** How to follow a neuron's path in a
#   deeper model is our choice, and it leaves out what passes through other layers.
# - **We measure with more noise than we train with**, because with the training noise an untrained
#   model would pass the test on queries and keys.
# - **The share along the pattern depends on the test.** It falls as the noise or $S_1$ grows. Out
#   of domain at $S_1 = 1.4$, near the most that three patterns allow, it is down to about 0.8.
#
# ## Exercises
#
# **1. Easy.** Before training, $W_Q = 0.1\,I$. What share of a query's norm lies along its pattern,
# on average, when $\kappa$ is uniform between $-c$ and $c$? Evaluate it for $c = 0.5$ and $c = 5$.
#
# <details><summary>Solution</summary>
#
# The cosine is $1/\sqrt{1 + \kappa^2}$, whose mean is $\operatorname{arsinh}(c)/c$. That is 0.96
# for $c = 0.5$, and 0.46 for $c = 5$, where the first figure starts.
#
# </details>
#
# **2. Medium.** Even without noise, the trained cosine stays near 0.93. Why not 1? Think about what
# the gradient does to the logits of the *other* patterns.
#
# <details><summary>Solution</summary>
#
# Training lowers them, all together, as much as it raises the matching one, so what it adds to
# $W_Q\,\mu_j$ is about a multiple of $\mu_j - \bar\mu$. That vector has the cosine
# $\sqrt{1 - 1/M_1} \approx 0.91$ with $\mu_j$, and the initial $0.1\,\mu_j$ adds a little.
# Out-of-domain patterns with a larger `coefficient_sum` have more of $\bar\mu$ in them, so their
# cosine is lower still.
#
# </details>
#
# **3. Medium.** A preference under 1 means that a head *avoids* the matching examples. How could
# such a head still help to find the answer?
#
# <details><summary>Solution</summary>
#
# Two thirds of the other examples have the task's other pattern, and so the label $-z$. The rest
# have random labels. Their mean label is thus about $-\frac23 z$, and the head need only negate it.
#
# </details>
#
# **4. In code.** Write the attention of the formula at the top, for one prompt. The check compares
# it with torch's own attention, on random weights.


# %%
def my_attention(w_q, w_k, tokens):
    """The weights (l) on the examples, for tokens (l + 1, width) that end with the query."""
    # Your code goes here.


def by_torch(w_q, w_k, tokens):
    query, keys, each = tokens[-1:] @ w_q.T, tokens[:-1] @ w_k.T, torch.eye(len(tokens) - 1)
    return torch.nn.functional.scaled_dot_product_attention(query, keys, each, scale=1)[0]


generator = seeded(seed, "exercise")
cases = [
    [torch.rand(shape, generator=generator) for shape in [(3, 4), (3, 4), (n, 4)]] for n in (3, 9)
]
exercise = Exercise(cases, [by_torch(*case) for case in cases])
exercise.check(my_attention)


# %% tags=["solution"]
def solution(w_q, w_k, tokens):
    return (tokens[:-1] @ w_k.T @ (w_q @ tokens[-1])).softmax(0)


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `noise` and `coefficient_sum` for one layer, and `heads` for three.
