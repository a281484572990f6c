# %% [markdown]
# # A deep transformer learns from a whole ranking
#
# One comparison moves a prediction in one direction; a ranking of many responses can pin it down.
# But attention can only pick out the *best* token, and a ranking also needs the second best, the
# third, and so on. Here depth and feed-forward layers find their use: each block learns from the
# best response still in play, and then retires it.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
lr = 0.05  # the step size η
steps = 20  # gradient steps taken by the stacked copies; in [1, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from scipy.stats import linregress

from iclbook.alignment import (
    Context,
    Limits,
    autograd_step,
    build_bradley_terry,
    build_plackett_luce,
    elimination_block,
    random_context,
    ranking_loss,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    below,
    by_profile,
    curves,
    figure,
    mean_interval,
    pick_device,
    say,
    seeded,
    show,
    show_source,
    steer,
)

ledger = Ledger("plackett_luce", profile, seed)
device = pick_device(device, float64=True)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=50)

# %% [markdown]
# ## The setting
#
# As in [the last chapter](bradley_terry.ipynb), a token is a query $x$, a response $y_j$ and its
# reward $r_j$, and the model scores a response by $s_j = -\lVert Wx - y_j \rVert^2$. Now there are
# $N$ responses. Write $y_{(1)}, \dots, y_{(N)}$ for them in order of falling reward.
#
# The Plackett-Luce model reads a ranking as $N - 1$ contests. The best response beats all others,
# then the second beats those that remain, and so on:
#
# $$
# L(W) = -\sum_{k=1}^{N-1} \log \beta^k_k, \qquad
# \beta^k_j = \frac{e^{s_{(j)}}}{\sum_{l \ge k} e^{s_{(l)}}} .
# $$
#
# The claim (Wang et al., Theorem 3.3) is that $N - 1$ transformer blocks, each with three heads and
# a feed-forward layer, take one gradient step on this loss.
#
# ## Why it is true
#
# Each contest adds a term that we know already, its winner less its expected winner:
#
# $$
# \Delta W x = 2\eta \sum_{k=1}^{N-1} \Big( y_{(k)} - \sum_{j \ge k} \beta^k_j\, y_{(j)} \Big).
# $$
#
# So block $k$ can use the same two heads, provided that they ignore the $k - 1$ earlier winners. We
# give each token a flag `out`, and subtract a large multiple of it from both heads' logits. What
# remains is to raise the flag of the right token, and that takes two more parts.
#
# - **Head 3** tells every token the top reward in play, $r^+$.
# - **The feed-forward layer** lets each token ask "was that me?". If rewards differ by at least
#   $\delta$, then $\mathrm{ReLU}(r_j - r^+ + \delta/2) \,/\, (\delta/2)$ is 1 for the winner and 0
#   for every response below it.
#
# Try it with the rewards 0.3, 0.9 and 0.5, and $\delta = 0.2$. Head 3 reports 0.9. The arguments of
# the ReLU are $-0.5$, $0.1$ and $-0.3$, so the flags become 0, 1, 0, and the next block finds 0.5
# on top.
#
# ## The mechanism in code
#
# `heads` are the two heads of the last chapter, with the mask added. Every block has the same
# weights.

# %% tags=["hide-input"]
show_source(elimination_block)

# %% [markdown]
# ## Watching the blocks work
#
# We scatter six responses in the plane, and reward each for being near a target that the model
# never sees. The tokens come in no particular order.

# %%
target = torch.tensor([0.6, 0.5], dtype=torch.float64, device=device)
responses = target.new_tensor(
    [[-0.6, 1.2], [1.0, 0.8], [-1.0, -0.8], [0.1, 0.1], [1.9, -0.6], [1.2, -0.2]]
)
example = Context(
    x=target.new_ones(1),
    responses=responses,
    rewards=-(responses - target).norm(dim=-1),
    weight=target.new_tensor([[-1.4], [0.4]]),
)
trace = build_plackett_luce(Limits.around(example), lr, device=device).trace(example)

# %% tags=["hide-input"]
ranks = (example.rewards.argsort(descending=True).argsort() + 1).tolist()
fig, axes = figure(2, height=2.9)
for index, (ax, title) in enumerate(
    zip(axes, ["Heads 1 and 3: by reward", "Head 2: by score"], strict=True)
):
    weights = pd.DataFrame(
        trace.attention[:, index, 0].cpu().numpy(), index=range(1, 6), columns=ranks
    )
    sns.heatmap(
        weights,
        vmin=0,
        vmax=1,
        cmap="Blues",
        linewidths=0.5,
        linecolor="#ddd",
        cbar=index == 1,
        cbar_kws={"label": "attention"},
        ax=ax,
    )
    ax.set(title=title, xlabel="attended token, labelled by rank", ylabel="block")
show(
    fig,
    "Attention in five blocks. The reward head visits the responses in order of rank. The score "
    "head spreads over those that have not won yet.",
)

# %% [markdown]
# All tokens attend alike, so one row stands for a whole block. On the left, block $k$ looks at the
# response of rank $k$: the network sorts, one selection at a time. On the right is the model's own
# guess at each contest, among the responses that have not won yet. It starts far off: it favours
# the responses of rank 4 and 6.

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=2.9)
flags = pd.DataFrame(trace.slots["out"][..., 0].cpu().numpy(), columns=ranks)
sns.heatmap(
    flags,
    vmin=0,
    vmax=1.3,
    cmap="Greys",
    annot=True,
    fmt=".0f",
    cbar=False,
    linewidths=0.5,
    linecolor="#ddd",
    ax=left,
)
left.set(title="The slot “out”", xlabel="token, labelled by rank", ylabel="blocks passed")
partial_sums, whole_step = trace.slots["step"][:, 0].cpu(), autograd_step(example, lr)[0].cpu()
for axis, (name, marker) in enumerate([("first", "o"), ("second", "s")]):
    right.plot(
        partial_sums[:, axis],
        marker=marker,
        color=COLORS["transformer"],
        mfc="white" if axis else None,
        label=f"{name} coordinate",
    )
    right.axhline(
        whole_step[axis],
        ls="--",
        color=COLORS["gradient descent"],
        label="autograd" if axis else None,
    )
right.set(title="The slot “step”", xlabel="blocks passed", ylabel="value", xticks=range(6))
right.legend(loc="upper left", bbox_to_anchor=(0, 0.93))
show(
    fig,
    "The residual stream block by block. One more token is flagged as out after each block, and "
    "the step slot reaches the autograd step after the last.",
)

# %% [markdown]
# This is the residual stream on its way through the network. The slot `out` is its memory of the
# sort. The slot `step` gains one term of the gradient in each block, and lands on the dashed
# autograd values in the last.
#
# To take a second step, the last feed-forward layer adds `step` to `guess` and clears the scratch
# slots. Then a copy of the same blocks can follow. One forward pass through many copies is a whole
# run of gradient descent.


# %%
def descend(context):
    """Real gradient descent on W: the prediction after 0, 1, ... `steps` steps."""
    predictions = [context.predictions[0]]
    for _ in range(steps):
        change = torch.outer(autograd_step(context, lr)[0], context.x)
        context = replace(context, weight=context.weight + change)
        predictions.append(context.predictions[0])
    return torch.stack(predictions)


def stacked(context):
    # The masks need room for a prediction that moves.
    limits = replace(Limits.around(context), length=100)
    return build_plackett_luce(limits, lr, steps=steps, device=device)


slots = stacked(example).trace(example).slots
by_blocks = (slots["guess"] + slots["step"])[:, 0].cpu()
by_descent = descend(example).cpu()

# %% tags=["hide-input"]
across, up = np.meshgrid(np.linspace(-1.8, 2.3, 80), np.linspace(-1.2, 1.7, 60))
losses = ranking_loss(
    torch.tensor(np.stack([across, up], axis=-1)), responses.cpu(), example.rewards.cpu()
)
fig, ax = figure(height=4.0)
fig.colorbar(ax.contourf(across, up, losses, levels=14, cmap="Greys", alpha=0.55), label="loss")
ax.plot(*by_descent.T, "o", ms=9, color=COLORS["gradient descent"], label="gradient descent")
ax.plot([], ".-", ms=4, lw=1, color=COLORS["transformer"], label="transformer")
ax.scatter(*responses.cpu().T, color="black", marker="*", s=90)
ax.scatter(
    *target.cpu(), color=COLORS["control"], marker="X", s=70, label="hidden target", zorder=3
)
for name, place in zip([*ranks, "start"], [*responses.cpu(), by_descent[0]], strict=True):
    ax.annotate(name, place.tolist(), xytext=(0, 8), textcoords="offset points", ha="center")
ax.set(xlabel="prediction, first coordinate", ylabel="prediction, second coordinate")
fig.legend(loc="outside upper center", ncols=3, columnspacing=1, handletextpad=0.3)


def after(blocks):
    ax.plot(*by_blocks[: blocks + 1].T, ".-", ms=4, lw=1, color=COLORS["transformer"])
    step, contest = divmod(blocks - 1, 5)
    winner = responses[ranks.index(contest + 1)].cpu()
    ax.plot(*winner, "o", ms=19, mfc="none", mew=2, color=COLORS["transformer"])
    ax.set_title(f"Step {step + 1}: this block learns from rank {contest + 1}")


steer(
    fig,
    after,
    "blocks passed",
    [count for count in (*range(1, 11), 15, 20, 30, 50) if count < 5 * steps],
    "The Plackett-Luce loss over the plane of predictions, with six ranked responses. The "
    "transformer's path passes through every point of gradient descent, reaches the target, and creeps on past it.",
    start=5 * steps,
)

# %% [markdown]
# Stars are the responses, with their ranks. Slide back to the first block, and step forwards: a ring
# marks the response that it learns from, and the blue path gets a dot. The path wanders
# while a step is being summed, and meets gradient descent after every fifth block. Both come close
# to the hidden target within a few steps, and then creep on along the valley. They know the target
# only through the order of the rewards, and many points explain that order: the loss prefers those
# that explain it by the widest margins.
#
# ## The verdict
#
# We test every $N$ from 2 to 64 on random contexts. The control is the single layer of the last
# chapter, which sees only the first contest.

# %%
rows = []
for size in by_profile(profile, smoke=[2, 5, 64], laptop=range(2, 65), paper=range(2, 65)):
    for run in range(runs):
        context = random_context(size, seeded(seed, size, run), device=device)
        truth = autograd_step(context, lr)
        for name, build in [("blocks", build_plackett_luce), ("one layer", build_bradley_terry)]:
            step = build(Limits.around(context), lr, device=device).step(context)
            rows.append({"N": size, "model": name, "error": (step - truth).abs().max().item()})
errors = pd.DataFrame(rows)

# %%
ledger.claim(
    "pl.blocks",
    "N − 1 blocks of three heads and a feed-forward layer perform one Plackett-Luce step.",
    source="Wang et al., Theorem 3.3",
    criterion="The step agrees with autograd to 1e-9, for N from 2 to 64.",
    checks=[below("largest error", errors.query("model == 'blocks'").error.max(), 1e-9)],
    expected="holds",
    setting="source",
    headline=True,
    exact=True,
    erratum="The paper calls the ranking loss non-convex. With its score, the negative squared "
    "distance, the loss is convex in W.",
)
shallow = errors.query("model == 'one layer' and N > 2").error.median()
say(f"With more than two responses, the single layer has a median error of {shallow:.2f}.")

# %% [markdown]
# ### Further checks
#
# Rounding errors might pile up over a long stack. We compare the end of one forward pass with the
# end of gradient descent, on contexts of eight responses.

# %%
contexts = [random_context(8, seeded(seed, "stack", run), device=device) for run in range(runs)]
drift = max(
    (context.predictions + stacked(context).step(context) - descend(context)[-1]).abs().max().item()
    for context in contexts
)

# %%
ledger.claim(
    "pl.many-steps",
    "Stacked copies of the blocks follow gradient descent for many steps.",
    source="ours",
    criterion=f"The prediction is within 1e-7 of gradient descent's after {steps} steps.",
    checks=[below("largest error", drift, 1e-7)],
    expected="holds",
    setting="source",
    exact=True,
)

# %% [markdown]
# A softmax never picks the winner exactly. With sharpness $\gamma$, a runner-up that is $\delta$
# behind keeps a weight of about $e^{-\gamma\delta}$, and the error should fall at that rate.

# %%
rows = []
for run, context in enumerate(contexts):
    limits, truth = Limits.around(context), autograd_step(context, lr)
    for product in range(2, 50, 2):
        model = build_plackett_luce(limits, lr, sharpness=product / limits.gap, device=device)
        error = max((model.step(context) - truth).abs().max().item(), 1e-17)
        rows.append({"run": run, "product": product, "log error": np.log10(error)})
precision = pd.DataFrame(rows)

# %% tags=["hide-input"]
fig, ax = figure()
curves(
    ax,
    precision,
    "product",
    "log error",
    marker="o",
    color=COLORS["transformer"],
    label="transformer",
)
products = np.array([2, 37])
ax.plot(
    products, -products / np.log(10), "--", color=COLORS["theory"], label=r"$e^{-\gamma\delta}$"
)
ax.set(xlabel=r"sharpness times reward gap, $\gamma\delta$", ylabel=r"$\log_{10}$ of the error")
ax.legend()
show(
    fig,
    "The logarithm of the error falls in a straight line with sharpness times gap, then levels off near 1e-16.",
)

# %% [markdown]
# The error falls parallel to the dashed prediction until it meets float64's rounding. So close
# rewards are costly: halve the gap, and the weights must double. We fit a line to each run, above
# an error of $10^{-13}$.

# %%
above_rounding = precision[precision["log error"] > -13].groupby("run")
fits = [linregress(run["product"], run["log error"] * np.log(10)) for _, run in above_rounding]

# %%
ledger.claim(
    "pl.precision",
    "The error falls exponentially with sharpness times reward gap, down to rounding.",
    source="ours",
    criterion="Above rounding, the log error falls linearly in γδ, with R² over 0.95.",
    checks=[
        above("R²", mean_interval([fit.rvalue**2 for fit in fits], within=(0, 1)), 0.95),
        below("slope of the natural log", mean_interval([fit.slope for fit in fits]), 0),
    ],
    expected="holds",
    setting="source",
)

# %% [markdown]
# ## What differs from the source
#
# - **The weights are fixed in advance.** They depend on $N$, $\eta$, the gap $\delta$, and bounds
#   on the rewards and responses, which set the size of the masks. Input beyond these limits is
#   refused, so our experiments build each network for the tightest limits that admit its context.
#   The paper's feed-forward weight depends on the data; ours needs only $\delta$.
# - **We move the prediction, not the responses.** For one step the two are the same. Over many,
#   ours keeps each token's $\lVert y_j \rVert^2$ valid.
# - **There is no special test token.** The paper appends a token with the response $Wx$ and the
#   lowest reward. To the construction that is one more response, so you may add it.
# - **The loss is convex**, though the paper says otherwise. The term $\lVert Wx \rVert^2$ is in every
#   score and cancels, so each contest is a log-sum-exp of functions that are linear in $W$.
# - **The theorem is about what suffices.** It does not show that three heads or a feed-forward
#   layer are needed, and [with positions they are not](causal_attention.ipynb).
#
# ## Exercises
#
# **1. Easy.** How many blocks do 20 steps on 20 responses take? What does that suggest about
# trained transformers?
#
# <details><summary>Solution</summary>
#
# $20 \times 19 = 380$. A trained model of 20 layers that matches many steps of gradient descent on
# this task must be doing something cheaper than this construction.
#
# </details>
#
# **2. Medium.** In `elimination_block`, the variable `lead` has a term in `out`. What would the
# flag of an earlier winner do without it? Would the step be wrong?
#
# <details><summary>Solution</summary>
#
# An earlier winner has $r_j \ge r^+ + \delta$, so its ReLU would fire again in every block, and its
# flag would keep growing. It would only be masked more strongly, and the step would stay right. The
# term keeps the flag at 1.
#
# </details>
#
# **3. Medium.** Build `model = build_plackett_luce(Limits.around(example), lr)`, and keep only its
# first three blocks, with `replace(model, blocks=model.blocks[:3])`. On which loss does that network
# take a step?
#
# <details><summary>Solution</summary>
#
# On the first three terms of $L$: the likelihood of the top three places, with the order of the
# rest left open. With one block it is the InfoNCE loss of contrastive learning, one positive
# against $N - 1$ negatives.
#
# </details>
#
# **4. In code.** Be the network: loop over the $N - 1$ blocks, keep a flag `out` for each response,
# and add one term of the step in each. The check compares your sum with autograd.


# %%
def my_step(prediction, responses, rewards):
    """The change (d) of the prediction (d), for responses (N, d) and rewards (N)."""
    # Your code goes here.


def by_autograd(prediction, responses, rewards):
    def loss(y):
        scores = -(y - responses[rewards.argsort()]).square().sum(1)
        return (scores.logcumsumexp(0) - scores).sum()

    return -lr * torch.autograd.functional.jacobian(loss, prediction)


generator = seeded(seed, "exercise")
cases = [
    [torch.rand(shape, generator=generator).double() for shape in [3, (n, 3), n]] for n in (2, 3, 8)
]
exercise = Exercise(cases, [by_autograd(*case) for case in cases])
exercise.check(my_step)


# %% tags=["solution"]
def solution(prediction, responses, rewards):
    scores = -(prediction - responses).square().sum(1)
    step, out = torch.zeros_like(prediction), torch.zeros_like(rewards, dtype=torch.bool)
    for _ in range(len(rewards) - 1):
        winner = rewards.masked_fill(out, -torch.inf).argmax()
        beliefs = scores.masked_fill(out, -torch.inf).softmax(0)
        step += 2 * lr * (responses[winner] - beliefs @ responses)
        out[winner] = True
    return step


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: at `lr = 0.3` gradient descent overshoots, and the transformer faithfully
# does the same.
