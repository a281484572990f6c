# %% [markdown]
# # Checks: separate learners, or one?
#
# The transformer of [the chapter](../many_queries.ipynb) leaves out the cross terms of a step on a
# shared $W$. Here we measure them, and try queries that are nearly parallel.

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from iclbook.alignment import autograd_step, random_context, ranking_loss
from iclbook.lab import COLORS, above, below, curves, figure, say, seeded, show

# %% [markdown]
# ## The cross terms
#
# We measure what is missing from the transformer's step as two queries turn from nearly parallel to
# nearly opposite.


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
        rows.append({"degrees": degrees, "run": run, "missing": missing.item()})
by_angle = pd.DataFrame(rows)
by_angle["absolute cosine"] = np.abs(np.cos(np.radians(by_angle.degrees)))

# %% tags=["hide-input"]
fig, ax = figure()
dots = {"marker": "o", "linestyle": "", "color": COLORS["transformer"]}
curves(ax, by_angle, "degrees", "missing", label="measured", **dots)
curves(
    ax, by_angle, "degrees", "absolute cosine", ls="--", color=COLORS["theory"], label="|cosine|"
)
ax.set(xlabel="angle between the queries (degrees)", ylabel="missing part / transformer's step")
ax.set_xticks(range(0, 181, 45))
show(
    fig,
    "The part of the shared step that the transformer misses follows the absolute cosine of the "
    "angle between the queries.",
    by_angle,
)

# %% [markdown]
# At a right angle nothing is missing. For similar queries the missing part is as large as the step
# itself. Over several steps the two take different roads, here for two queries 45 degrees apart.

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


paths = {
    "descent, each alone": path(lambda context: autograd_step(context, lr)),
    "transformer": path(transformer_step),
    "descent, shared W": path(shared_step),
}

# %% tags=["hide-input"]
styles = [("o", 9, "gradient descent"), (".-", 6, "transformer"), ("x:", 6, "control")]
responses, rewards = (one.cpu().split(responses_each) for one in (pair.responses, pair.rewards))
fig, axes = figure(2, height=3.5)
series = {}
for index, (query, ax) in enumerate(zip("AB", axes, strict=True)):
    reached = torch.cat([points[:, index] for points in paths.values()])
    sides = np.linspace(reached.amin(0).numpy() - 0.3, reached.amax(0).numpy() + 0.3, 35)
    grid = torch.cartesian_prod(*torch.tensor(sides).T)
    losses = ranking_loss(grid, responses[index], rewards[index]).tolist()
    series[query, "loss"] = pd.DataFrame(grid.tolist(), columns=["x", "y"]).assign(loss=losses)
    ax.tricontourf(*series[query, "loss"].to_numpy().T, levels=12, cmap="Greys", alpha=0.55)
    for (name, points), (line, size, color) in zip(paths.items(), styles, strict=True):
        series[query, name] = pd.DataFrame(points[:, index].tolist(), columns=["x", "y"])
        ax.plot("x", "y", line, data=series[query, name], ms=size, c=COLORS[color], label=name)
    ax.annotate("start", reached[0].tolist(), xytext=(8, -8), textcoords="offset points")
    ax.set(
        title=f"Query {query}", xlabel="prediction, first coordinate", ylabel="second coordinate"
    )
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
show(
    fig,
    "Each query's loss landscape. The transformer follows gradient descent on that query alone, "
    "while descent on a shared W takes another path.",
    pd.concat(series, names=["query", "series", "point"]),
)

# %% [markdown]
# The background is each query's own loss, darker where it is higher. The transformer descends it as
# if the other query did not exist. With a shared $W$, each prediction is also dragged along by the
# other's steps.

# %%
square = [draw("orthogonal", run, orthogonal=True) for run in range(runs)]
gaps = [shared_step(c) - transformer_step(c) for c in contexts]
agreement = max(distance(shared_step(c), transformer_step(c)) for c in square)
unexplained = max(distance(gap, cross_terms(c)) for gap, c in zip(gaps, contexts, strict=True))

# %%
ledger.claim(
    "queries.shared-weight",
    checks=[
        below("orthogonal: largest difference", agreement, 1e-9),
        above("oblique: least difference", min(gap.abs().max().item() for gap in gaps), 1e-9),
        below("oblique: largest difference beyond the cross terms", unexplained, 1e-9),
    ],
)

# %% [markdown]
# ## Nearly parallel queries
#
# The weights grow as $1/\sigma$, where the separation $\sigma$ is 1 less the largest cosine between
# two queries, and a huge term added to the scores rounds them away. The cure,
# which the paper's appendix suggests too, is to tell queries apart by a one-hot *code*, such as the
# number of the turn in the conversation, instead of by $x$.

# %%
close = two_queries(1e-5, run=0)
codes = torch.eye(2, dtype=torch.float64, device=device).repeat_interleave(responses_each, dim=0)
truth = autograd_step(close, lr)
say(
    f"""For two queries 0.00001 radians apart, the error is {distance(transformer_step(close), truth):.0e}
    when attention matches on $x$, and {distance(transformer_step(replace(close, codes=codes)), truth):.0e}
    when it matches on codes."""
)
