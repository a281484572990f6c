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

import pandas as pd
import seaborn as sns
import torch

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
    below,
    by_profile,
    figure,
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
# \begin{aligned}
# L(W) &= -\sum_{k=1}^{N-1} \log \beta^k_k, \\
# \beta^k_j &= \frac{e^{s_{(j)}}}{\sum_{l \ge k} e^{s_{(l)}}} .
# \end{aligned}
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
maps = pd.DataFrame(
    {"head": title, "block": block + 1, "attended token, by rank": rank, "attention": weight}
    for head, title in enumerate(["Heads 1 and 3: by reward", "Head 2: by score"])
    for block, weights in enumerate(trace.attention[:, head, 0].tolist())
    for rank, weight in zip(ranks, weights, strict=True)
)
fig, axes = figure(2, height=2.9)
for ax, (title, rows) in zip(axes, maps.groupby("head", sort=False), strict=True):
    weights = rows.pivot_table("attention", "block", "attended token, by rank", sort=False)
    sns.heatmap(weights, vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".1f", cbar=False, ax=ax)
    ax.set_title(title)
show(
    fig,
    "Attention in five blocks. The reward head visits the responses in order of rank. The score "
    "head spreads over those that have not won yet.",
    maps,
)

# %% [markdown]
# All tokens attend alike, so one row stands for a whole block. On the left, block $k$ looks at the
# response of rank $k$: the network sorts, one selection at a time. On the right is the model's own
# guess at each contest, among the responses that have not won yet. It starts far off: it favours
# the responses of rank 4 and 6.
#
# Meanwhile the slot `out` remembers the sort, and the slot `step` gains one term of the gradient in
# each block. To take a second step, the last feed-forward layer adds `step` to `guess` and clears
# the scratch slots. Then a copy of the same blocks can follow. One forward pass through many copies
# is a whole run of gradient descent.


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
by_blocks = pd.DataFrame((slots["guess"] + slots["step"])[:, 0].tolist(), columns=["x", "y"])
by_descent = pd.DataFrame(descend(example).tolist(), columns=["x", "y"])

# %% tags=["hide-input"]
grid = torch.cartesian_prod(torch.linspace(-1.8, 2.3, 50), torch.linspace(-1.2, 1.7, 40))
losses = ranking_loss(grid, responses.cpu(), example.rewards.cpu())
landscape = pd.DataFrame(grid.tolist(), columns=["x", "y"]).assign(loss=losses.tolist())
marks = pd.DataFrame([*responses.tolist(), by_descent.loc[0].tolist()], columns=["x", "y"])
marks["label"] = [*ranks, "start"]
hidden = pd.DataFrame([target.tolist()], columns=["x", "y"])

fig, ax = figure(height=4.0)
shades = ax.tricontourf(*landscape.to_numpy().T, levels=14, cmap="Greys", alpha=0.55)
fig.colorbar(shades, label="loss")
orange, blue = COLORS["gradient descent"], COLORS["transformer"]
ax.plot("x", "y", "o", data=by_descent, ms=9, color=orange, label="gradient descent")
ax.plot([], ".-", ms=4, lw=1, color=blue, label="transformer")
ax.plot("x", "y", "X", data=hidden, ms=9, color=COLORS["control"], label="hidden target", zorder=3)
ax.scatter(marks.x[:-1], marks.y[:-1], color="black", marker="*", s=90)
for x, y, label in marks.to_numpy():
    ax.annotate(label, (x, y), xytext=(0, 8), textcoords="offset points", ha="center")
ax.set(xlabel="prediction, first coordinate", ylabel="prediction, second coordinate")
fig.legend(loc="outside upper center", ncols=3, columnspacing=1, handletextpad=0.3)


def after(blocks):
    ax.plot("x", "y", ".-", data=by_blocks[: blocks + 1], ms=4, lw=1, color=blue)
    step, contest = divmod(blocks - 1, 5)
    winner = responses[ranks.index(contest + 1)].cpu()
    ax.plot(*winner, "o", ms=19, mfc="none", mew=2, color=blue)
    ax.set_title(f"Step {step + 1}: this block learns from rank {contest + 1}")


series = {"gradient descent": by_descent, "transformer": by_blocks, "hidden target": hidden}
steer(
    fig,
    after,
    "blocks passed",
    [count for count in (*range(1, 11), 15, 20, 30, 50) if count < 5 * steps],
    "The Plackett-Luce loss over the plane of predictions, with six ranked responses. The "
    "transformer's path passes through every point of gradient descent, reaches the target, and creeps on past it.",
    start=5 * steps,
    data=pd.concat(series | {"marks": marks, "loss": landscape}, names=["series", "point"]),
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
builders = {"N − 1 blocks": build_plackett_luce, "one layer": build_bradley_terry}
rows = []
for size in by_profile(profile, smoke=[2, 5, 64], laptop=range(2, 65), paper=range(2, 65)):
    for run in range(runs):
        context = random_context(size, seeded(seed, size, run), device=device)
        truth = autograd_step(context, lr)
        for name, build in builders.items():
            step = build(Limits.around(context), lr, device=device).step(context)
            error = (step - truth).abs().max().item()
            rows.append({"network": name, "responses": size, "run": run, "error": error})
errors = pd.DataFrame(rows)
largest = errors.groupby("network").error.max()["N − 1 blocks"]

# %% tags=["hide-input", "opening"]
fig, ax = figure()
shown = errors.assign(error=errors.error.clip(lower=1e-17))
colors = [COLORS["transformer"], COLORS["control"]]
sns.scatterplot(shown, x="responses", y="error", hue="network", palette=colors, s=14, lw=0, ax=ax)
ax.axhline(1e-9, ls="--", lw=1, color=COLORS["theory"], label="our criterion")
ax.set(yscale="log", xlabel="ranked responses, N", ylabel="error of the gradient step")
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
show(
    fig,
    "The error of the step against the number of responses. The deep network stays near 1e-15. A "
    "single layer is right only for two responses.",
    errors,
)

# %% [markdown]
# Each dot is one context, and an error of zero is drawn at $10^{-17}$. The blocks are off by no more
# than float64's rounding. The single layer is right for two responses, and wrong from three on.

# %%
ledger.claim("pl.blocks", checks=[below("largest error", largest, 1e-9)])

# %% tags=["opening"]
say(
    f"""Wang et al. prove that $N - 1$ blocks can take exactly one step of gradient descent on a
    ranking of $N$ responses. For $N$ from 2 to 64, ours are off by at most {largest:.0e} (verdict:
    **{ledger.verdict("pl.blocks")}**)."""
)

# %% [markdown]
# ## What differs from the source
#
# - **The weights are fixed in advance.** They depend on $N$, $\eta$, the gap $\delta$, and bounds
#   on the rewards and responses, which set the size of the masks. Input beyond these limits is
#   refused, so our experiments build each network for the tightest limits that admit its context.
#   The paper's feed-forward weight depends on the data; ours needs only $\delta$.
# - **We move the prediction, not the responses.** For one step
#   [the two are the same](checks/bradley_terry.ipynb). Over many, ours keeps each token's
#   $\lVert y_j \rVert^2$ valid. The [checks](checks/plackett_luce.ipynb) measure how little the error
#   grows.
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
# **2. Medium.** Build `model = build_plackett_luce(Limits.around(example), lr)`, and keep only its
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
# **3. In code.** Be the network: loop over the $N - 1$ blocks, keep a flag `out` for each response,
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
