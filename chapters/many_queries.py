# %% [markdown]
# # Many queries in one context
#
# A real conversation holds feedback on several questions, and a reward for one should not be
# compared with a reward for another. One more term in the attention logits keeps the questions
# apart, so that one forward pass takes a gradient step for each. We build it, and then ask what is
# lost.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
lr = 0.1  # the step size η
query_count = 3  # queries in each random context; in [2, ∞)
responses_each = 5  # responses to each of them; in [2, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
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
maps = pd.DataFrame(
    {"network": title, "attending token": token, "attended token": other, "attention": weight}
    for title, run in [("With the query term", trace), ("Without it", unfiltered)]
    for token, weights in zip(labels, run.attention[0, 1].tolist(), strict=True)
    for other, weight in zip(labels, weights, strict=True)
)
fig, axes = figure(2, height=3.3)
for ax, (title, rows) in zip(axes, maps.groupby("network", sort=False), strict=True):
    weights = rows.pivot_table("attention", "attending token", "attended token")
    sns.heatmap(weights, vmax=1, cmap="Blues", cbar=False, xticklabels=1, yticklabels=1, ax=ax)
    for edge in (0, 4, 8, 12):
        ax.axhline(edge, color=COLORS["chance"], lw=0.8)
        ax.axvline(edge, color=COLORS["chance"], lw=0.8)
    ax.set_title(title)
    ax.tick_params(labelsize=9.5)
show(
    fig,
    "Two attention maps over twelve tokens of three queries. With the query term the map is "
    "block-diagonal; without it attention crosses between queries.",
    maps,
)

# %% [markdown]
# This is head 2 of the first block, for the queries A, B and C; darker is more attention. On the
# left it all stays in the squares on the diagonal. On the right a token may attend to responses to
# other questions.
#
# So three sorts and three sums go on side by side. We follow the slot `step` of one token of each
# query through the blocks.

# %% tags=["hide-input", "opening"]
series = {
    "gradient descent": autograd_step(example, lr)[None],
    "transformer": trace.slots["step"],
    "queries not kept apart": unfiltered.slots["step"][-1:],
}
paths = pd.DataFrame(
    {"series": name, "query": query, "point": point, "x": x, "y": y}
    for name, moves in series.items()
    for point, places in enumerate(moves[:, ::4].tolist())
    for query, (x, y) in zip("ABC", places, strict=True)
)
true, built, mixed = (paths[paths.series == name] for name in series)
fig, ax = figure(height=3.8)
ax.plot(true.x, true.y, "o", ms=11, color=COLORS["gradient descent"], label="gradient descent")
for query, rows in built.groupby("query"):
    label = "transformer, block by block" if query == "A" else None
    ax.plot(rows.x, rows.y, ".-", color=COLORS["transformer"], label=label)
ax.plot(mixed.x, mixed.y, "x", color=COLORS["control"], label="queries not kept apart")
for query, x, y in true[["query", "x", "y"]].to_numpy():
    ax.annotate(query, (x, y), xytext=(0, -17), textcoords="offset points", ha="center")
ax.annotate("start", (0, 0), xytext=(8, 0), textcoords="offset points")
ax.set(xlabel="step, first coordinate", ylabel="step, second coordinate")
ax.set_title("One pass, and a step for each of the queries A, B and C")
ax.margins(0.15)
fig.legend(loc="outside lower center", ncols=2)
show(
    fig,
    "Three paths leave the origin, and each ends on its own query's gradient step. A network that "
    "does not keep the queries apart ends elsewhere.",
    paths,
)

# %% [markdown]
# Each query's sum starts at zero, gains a term in each block, and ends on its own $g^m$. A block
# retires one response *per query*, so more queries need no more depth.
#
# ## The verdict
#
# We draw random queries, at any angle to each other. The control is the last chapter's network,
# which lacks the query term.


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
control = [
    distance(transformer_step(c, build_plackett_luce), autograd_step(c, lr)) for c in contexts
]

# %%
ledger.claim("queries.separate", checks=[below("largest error", max(errors), 1e-9)])
say(f"Without the query term, the median error is {pd.Series(control).median():.2f}.")

# %% tags=["opening"]
say(
    f"""Wang et al. show that the same blocks can give each question exactly its own step. On {runs}
    random contexts of {query_count} questions, ours are off by at most {max(errors):.0e} (verdict:
    **{ledger.verdict("queries.separate")}**)."""
)

# %% [markdown]
# ## Is that gradient descent?
#
# There is only one matrix $W$. A real step on the total loss $\sum_m L^m$ is
# $\Delta W = \sum_m g^m (x^m)^\top$, and it moves the prediction for query $n$ by
#
# $$
# \Delta W x^n = g^n + \sum_{m \ne n} \langle x^m, x^n \rangle\, g^m .
# $$
#
# The transformer computes the first term and leaves out the *cross terms*. They vanish when the
# queries are orthogonal, and for similar queries they are as large as the step itself. They are the
# part that *generalises*: with a shared $W$, feedback on one question also moves the answer to its
# neighbour, for better or worse. So the construction is better read as $M$ separate learners than
# as one. The [checks](checks/many_queries.ipynb) measure the difference.
#
# ## What differs from the source
#
# - The appendix works through the head that selects the winner. We apply its idea to all three
#   heads, and state how large the new term must be.
# - All queries have the same number of responses, and the same length: each step carries the factor
#   $\lVert x^m \rVert^2$, and the heads have only one `rate`. Rewards may tie across queries, but
#   not within one.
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
# **2. Hard.** Design one more head that restores the cross terms. Can it be a softmax head?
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
# **3. In code.** Give each token the best reward of its own query, with one softmax. The queries
# have a separation of at least 0.2, and the rewards lie between 0 and 1, at least 0.1 apart.


# %%
def my_top_rewards(queries, rewards):
    """The top reward of each token's query (N), for unit queries (N, dx) and rewards (N)."""
    # Your code goes here.


units = torch.tensor([[1, 0], [0.8, 0.6], [0, -1]]).double()
rewards = torch.tensor([0.1, 0.9, 0.2, 0.8, 0.5]).double()
exercise = Exercise(
    [(units[[0, 1, 0, 1, 2]], rewards), (units[[2, 2, 1, 0, 1]], rewards)],
    [[0.2, 0.9, 0.2, 0.9, 0.5], [0.9, 0.9, 0.5, 0.8, 0.5]],
)
exercise.check(my_top_rewards)


# %% tags=["solution"]
def solution(queries, rewards):
    # C = 2000 is twice the range of the logits γ·r, for γ = 1000.
    return (2000 * queries @ queries.T / 0.2 + 1000 * rewards).softmax(1) @ rewards


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `query_count` and `responses_each`. Only the second changes the depth.
