# %% [markdown]
# # Many queries in one context
#
# A real conversation holds feedback on several questions, and a reward for one should not be
# compared with a reward for another. One more term in the attention logits keeps the questions
# apart. We build it, and then ask what is lost: a model that really updates its weights carries a
# lesson over from one question to a similar one, and this transformer does not.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
lr = 0.1  # the step size η
query_count = 3  # queries in each random context; in [2, ∞)
responses_each = 5  # responses to each of them; in [2, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns
import torch
import torch.nn.functional as F

from iclbook.alignment import (
    Limits,
    autograd_step,
    build_many_queries,
    build_plackett_luce,
    random_context,
    ranking_loss,
)
from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    below,
    by_profile,
    curves,
    figure,
    pick_device,
    say,
    seeded,
    show,
    show_source,
)

ledger = Ledger("many_queries", profile, seed)
device = pick_device(device, float64=True)
runs = runs or by_profile(profile, smoke=3, laptop=40, paper=400)

# %% [markdown]
# ## The setting
#
# The context now has $M$ unit queries $x^1, \dots, x^M$, each with its own $N$ responses and
# rewards, and so its own [Plackett-Luce loss](plackett_luce.ipynb) $L^m$. Call $g^m$ the step that
# query $m$ would take if it were alone:
#
# $$
# g^m = -\eta\, \nabla_W L^m \, x^m .
# $$
#
# The claim (Wang et al., Appendix F.1) is that the same $N - 1$ blocks can give every token the
# step $g^m$ of its own query, for all queries at once.
#
# ## Why it is true
#
# A unit vector has its largest inner product with itself. Suppose that different queries have a
# cosine of at most $1 - \sigma$, and call $\sigma$ their *separation*. Add
# $C \langle x_i, x_j \rangle / \sigma$ to the logit from token $i$ to token $j$, in every head.
#
# Tokens of the same query all gain $C/\sigma$, which softmax ignores. Tokens of another query gain
# at least $C$ less. For a cosine of 0.8, say, $\sigma = 0.2$ and the gains are $5C$ and $4C$. If
# $C$ is well above the whole range of the other logits, $\gamma r_j$ and $s_j$, each query's tokens
# see only each other, and behave as in a context of their own.
#
# ## The mechanism in code
#
# The new term joins the mask that already hides earlier winners. Nothing else changes.

# %% tags=["hide-input"]
show_source(build_many_queries)

# %% [markdown]
# ## Watching the queries part
#
# Here are three queries with four responses each.


# %%
def random_queries(count, generator):
    """`count` unit queries, in as many dimensions."""
    return F.normalize(torch.randn(count, count, generator=generator, dtype=torch.float64), dim=-1)


generator = seeded(seed, "example")
example = random_context(4, generator, dy=2, queries=random_queries(3, generator), device=device)
limits = Limits.around(example)
trace = build_many_queries(limits, lr, device=device).trace(example)
unfiltered = build_plackett_luce(limits, lr, device=device).trace(example)

# %% tags=["hide-input"]
labels = [f"{query}{index}" for query in "ABC" for index in range(1, 5)]
fig, axes = figure(2, height=3.3)
panels = {"Without the query term": unfiltered, "With it": trace}
for ax, (title, run) in zip(axes, panels.items(), strict=True):
    weights = pd.DataFrame(run.attention[0, 1].cpu().numpy(), index=labels, columns=labels)
    sns.heatmap(
        weights,
        vmin=0,
        vmax=1,
        cmap="Blues",
        xticklabels=True,
        yticklabels=True,
        cbar=run is trace,
        cbar_kws={"label": "attention"},
        ax=ax,
    )
    for edge in (0, 4, 8, 12):
        ax.axhline(edge, color=COLORS["chance"], lw=0.8)
        ax.axvline(edge, color=COLORS["chance"], lw=0.8)
    ax.set(title=title, xlabel="attended token", ylabel="attending token")
    ax.tick_params(labelsize=9.5)
show(
    fig,
    "Two attention maps over twelve tokens of three queries. Without the query term attention "
    "crosses between queries; with it the map is block-diagonal.",
)

# %% [markdown]
# This is head 2 of the first block, for the queries A, B and C. On the left a token may attend to
# responses to other questions. On the right all attention stays in the squares on the diagonal. The
# residual stream shows three sorts and three sums going on side by side:

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=2.9)
flags = pd.DataFrame(trace.slots["out"][..., 0].cpu().numpy(), columns=labels)
sns.heatmap(
    flags,
    vmin=0,
    vmax=1.3,
    cmap="Greys",
    cbar=False,
    xticklabels=True,
    linewidths=0.5,
    linecolor="#ddd",
    ax=left,
)
left.set(title="The slot “out” (dark is 1)", xlabel="token", ylabel="blocks passed")
left.tick_params(axis="x", labelsize=9.5, labelrotation=90)
paths = trace.slots["step"][:, ::4].cpu()
own_steps = autograd_step(example, lr)[::4].cpu()
right.plot(*own_steps.T, "o", ms=11, color=COLORS["gradient descent"], label="autograd")
for index, query in enumerate("ABC"):
    right.plot(
        *paths[:, index].T,
        ".-",
        color=COLORS["transformer"],
        label=None if index else "transformer",
    )
    right.annotate(
        query, own_steps[index].tolist(), xytext=(0, -17), textcoords="offset points", ha="center"
    )
right.set(title="The slot “step”", xlabel="first coordinate", ylabel="second coordinate")
right.margins(0.2)
right.legend()
show(
    fig,
    "Each block flags one winner in each of the three queries. Three paths leave the origin, and "
    "each ends on its own query's autograd step.",
)

# %% [markdown]
# Each block retires one response *per query*, so more queries need no more depth. On the right each
# query's sum starts at zero, gains a term in each block, and ends on its own $g^m$.
#
# ## The verdict


# %%
def draw(label, run, orthogonal=False):
    generator = seeded(seed, label, run)
    queries = random_queries(query_count, generator)
    if orthogonal:
        queries = torch.linalg.qr(queries).Q
    return random_context(responses_each, generator, queries=queries, device=device)


def transformer_step(context, build=build_many_queries):
    return build(Limits.around(context), lr, device=device).step(context)


def distance(first, second):
    return (first - second).abs().max().item()


contexts = [draw("oblique", run) for run in range(runs)]
errors = [distance(transformer_step(c), autograd_step(c, lr)) for c in contexts]
mixed = [distance(transformer_step(c, build_plackett_luce), autograd_step(c, lr)) for c in contexts]

# %%
ledger.claim(
    "queries.separate",
    "With several queries in one context, each token gets the step of its own query.",
    source="Wang et al., Appendix F.1",
    criterion="Every token agrees with its own query's autograd step to 1e-9.",
    checks=[below("largest error", max(errors), 1e-9)],
    expected="holds",
    setting="source",
    headline=True,
    exact=True,
)
say(
    f"Without the query term, the median error over the same {runs} contexts is {np.median(mixed):.2f}."
)

# %% [markdown]
# ### Is that gradient descent?
#
# There is only one matrix $W$. A real step on the total loss $\sum_m L^m$ is
# $\Delta W = \sum_m g^m (x^m)^\top$, and it moves the prediction for query $n$ by
#
# $$
# \Delta W x^n = g^n + \sum_{m \ne n} \langle x^m, x^n \rangle\, g^m .
# $$
#
# The transformer computes the first term and leaves out the *cross terms*. We measure what is
# missing as two queries turn from nearly parallel to nearly opposite.


# %%
def shared_step(context):
    """ΔW·x at each token, for one autograd step on the sum of all queries' losses."""
    weight = context.weight.clone().requires_grad_()
    groups = (
        part.split(responses_each) for part in (context.queries, context.responses, context.rewards)
    )
    loss = sum(ranking_loss(weight @ x[0], y, r) for x, y, r in zip(*groups, strict=True))
    return context.queries @ (-lr * torch.autograd.grad(loss, weight)[0]).T


def cross_terms(context):
    """The formula's second term, from the transformer's own steps."""
    overlaps = (context.queries @ context.queries.T) * ~context.same_query
    return overlaps @ transformer_step(context) / responses_each


def two_queries(angle, run):
    queries = torch.tensor([[1, 0], [np.cos(angle), np.sin(angle)]], dtype=torch.float64)
    return random_context(responses_each, seeded(seed, "pair", run), queries=queries, device=device)


rows = []
for degrees in range(10, 171, 10):
    for run in range(5):
        context = two_queries(np.radians(degrees), run)
        step = transformer_step(context)
        missing = (shared_step(context) - step).norm() / step.norm()
        rows.append({"angle": degrees, "missing": missing.item()})

# %% tags=["hide-input"]
fig, ax = figure()
curves(
    ax,
    pd.DataFrame(rows),
    "angle",
    "missing",
    marker="o",
    linestyle="",
    color=COLORS["transformer"],
    label="measured",
)
angles = np.linspace(0, 180, 181)
ax.plot(angles, np.abs(np.cos(np.radians(angles))), "--", color=COLORS["theory"], label="|cosine|")
ax.set(
    xlabel="angle between the queries (degrees)",
    ylabel="missing part / transformer's step",
    xticks=range(0, 181, 45),
)
ax.legend()
show(
    fig,
    "The part of the shared step that the transformer misses follows the absolute cosine of the angle between the queries.",
)

# %% [markdown]
# At a right angle nothing is missing. For similar queries the missing part is as large as the step
# itself. It is the part that *generalises*: with a shared $W$, feedback on one question also moves
# the answer to its neighbour, for better or worse. The construction is better read as $M$ separate
# learners than as one. Over several steps the two take different roads, here for two queries 45
# degrees apart.

# %%
queries = torch.tensor([[1, 0], [0.5**0.5, 0.5**0.5]], dtype=torch.float64, device=device)
pair = random_context(responses_each, seeded(seed, "paths"), dy=2, queries=queries, device=device)


def path(step_of):
    """Both queries' predictions over eight steps: (9, queries, 2)."""
    visited = [pair]
    for _ in range(8):
        # Two independent queries in the plane: some change of W moves each by its own step.
        change = torch.linalg.solve(queries, step_of(visited[-1])[::responses_each]).T
        visited.append(replace(pair, weight=visited[-1].weight + change))
    return torch.stack([context.predictions[::responses_each] for context in visited]).cpu()


alone, shared = path(lambda context: autograd_step(context, lr)), path(shared_step)
by_attention = path(transformer_step)

# %% tags=["hide-input"]
fig, axes = figure(2, height=3.5)
rankings = zip(
    pair.responses.cpu().split(responses_each),
    pair.rewards.cpu().split(responses_each),
    strict=True,
)
for index, (ax, ranking) in enumerate(zip(axes, rankings, strict=True)):
    reached = torch.cat([alone[:, index], shared[:, index]]).numpy()
    across, up = np.meshgrid(*np.linspace(reached.min(0) - 0.3, reached.max(0) + 0.3, 50).T)
    ax.contourf(
        across,
        up,
        ranking_loss(torch.tensor(np.stack([across, up], axis=-1)), *ranking),
        levels=12,
        cmap="Greys",
        alpha=0.55,
    )
    ax.plot(
        *alone[:, index].T, "o", ms=9, color=COLORS["gradient descent"], label="descent, each alone"
    )
    ax.plot(*by_attention[:, index].T, ".-", color=COLORS["transformer"], label="transformer")
    ax.plot(*shared[:, index].T, "x:", color=COLORS["control"], label="descent, shared W")
    ax.annotate("start", reached[0], xytext=(8, -8), textcoords="offset points")
    ax.set(
        title=f"Query {'AB'[index]}",
        xlabel="prediction, first coordinate",
        ylabel="second coordinate",
    )
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
show(
    fig,
    "Each query's loss landscape. The transformer follows gradient descent on that query alone, "
    "while descent on a shared W takes another path.",
)

# %% [markdown]
# The background is each query's own loss, darker where it is higher. The transformer descends it as
# if the other query did not exist. With a shared $W$, each prediction is also dragged along by the
# other's steps.

# %%
square = [draw("orthogonal", run, orthogonal=True) for run in range(runs)]
gaps = [shared_step(c) - transformer_step(c) for c in contexts]

# %%
ledger.claim(
    "queries.shared-weight",
    "The separate steps equal one step on a shared W just when the queries are orthogonal.",
    source="ours",
    criterion="They agree to 1e-9 for orthogonal queries; otherwise they differ by the cross terms, to 1e-9.",
    checks=[
        below(
            "orthogonal: largest difference",
            max(distance(shared_step(c), transformer_step(c)) for c in square),
            1e-9,
        ),
        above("oblique: least difference", min(gap.abs().max().item() for gap in gaps), 1e-9),
        below(
            "oblique: largest difference beyond the cross terms",
            max(distance(gap, cross_terms(c)) for gap, c in zip(gaps, contexts, strict=True)),
            1e-9,
        ),
    ],
    expected="holds",
    setting="source",
    exact=True,
)

# %% [markdown]
# ### Nearly parallel queries
#
# The weights grow as $1/\sigma$, and a huge term added to the scores rounds them away. The cure,
# which the appendix suggests too, is to tell queries apart by a one-hot *code*, such as the number
# of the turn in the conversation, instead of by $x$.

# %%
close = two_queries(1e-5, run=0)
codes = torch.eye(2, dtype=torch.float64, device=device).repeat_interleave(responses_each, dim=0)
truth = autograd_step(close, lr)
say(
    f"""For two queries 0.00001 radians apart, the error is {distance(transformer_step(close), truth):.0e}
    when attention matches on $x$, and {distance(transformer_step(replace(close, codes=codes)), truth):.0e}
    when it matches on codes."""
)

# %% [markdown]
# ## What differs from the source
#
# - The appendix works through the head that selects the winner. We apply its idea to all three
#   heads, and state how large the new term must be.
# - All queries have the same length and the same number of responses. Rewards may tie across
#   queries, but not within one.
# - The comparison with a shared $W$ is ours. It does not contradict the appendix's calculation, but
#   it limits the sense in which the result is the gradient step of the whole context.
#
# ## Exercises
#
# **1. Easy.** Add 100 to all rewards of one query. Which steps change?
#
# <details><summary>Solution</summary>
#
# None: rewards are compared only within a query. The weights must be rebuilt, though, because the
# query term has to outweigh the wider range of rewards.
#
# </details>
#
# **2. Medium.** Why must the queries have equal length?
#
# <details><summary>Solution</summary>
#
# For two reasons. A short query can have a larger inner product with a long neighbour than with
# itself, which codes would cure. And each step carries the factor $\lVert x^m \rVert^2$, while the
# heads have only one `rate`.
#
# </details>
#
# **3. Hard.** Design one more head that restores the cross terms. Can it be a softmax head?
#
# <details><summary>Solution</summary>
#
# After the last block, token $j$ holds its query's step. A *linear* attention head with the weights
# $\langle x_i, x_j \rangle / N$ and these steps as values gives
# $\sum_m \langle x^m, x_i \rangle g^m$, the shared step. A softmax head cannot have these weights,
# which may be negative and need not sum to one. It can approximate them: for small logits softmax
# is nearly a mean plus a linear term, and a second head can take the mean away.
#
# </details>
#
# Knobs worth turning: `query_count` and `responses_each`. Only the second changes the depth.
