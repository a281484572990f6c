# %% [markdown]
# # Two attention heads take a gradient step
#
# Show a language model two of its own answers, tell it which was better, and its next answer often
# improves, although no weight has changed. Wang et al. explain this by showing that a forward pass
# can *be* the training step that preference learning would have taken. In this chapter we set the
# weights of one attention layer by hand, and check its output against automatic differentiation.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
lr = 0.2  # the step size η
steps = 12  # how often the layer is applied in the landscape figure; in [0, ∞)
trials = 0  # random cases (0: the profile's); in [2, ∞) or 0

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
    gradient_heads,
    random_context,
    ranking_loss,
    run_block,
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

ledger = Ledger("bradley_terry", profile, seed)
device = pick_device(device, float64=True)
trials = trials or by_profile(profile, smoke=5, laptop=200, paper=2000)

# %% [markdown]
# ## The setting
#
# Strip self-correction to its bones. A *query* is a unit vector $x$. The model is a matrix $W$,
# and its *prediction* is $Wx$. It has produced two *responses* $y_1$ and $y_2$, and a critic has
# given them *rewards* $r_1 > r_2$. Nobody reveals the right answer: all we learn is which response
# was better.
#
# The model gives a response the *score* $s_j = -\lVert Wx - y_j \rVert^2$, high when the response
# is near its prediction. The Bradley-Terry model turns scores into the probability $\beta_j$ that
# response $j$ wins, and the loss is the surprise at the critic's choice:
#
# $$
# \beta_j = \frac{e^{s_j}}{e^{s_1} + e^{s_2}}, \qquad L = -\log \beta_1 .
# $$
#
# Reward models for language are trained on this same loss. The claim (Wang et al., Theorem 3.2) is
# that one layer of softmax attention with two heads, reading the tokens $(x, y_j, r_j)$, computes
# the effect of the gradient step $\Delta W = -\eta \nabla_W L$.
#
# ## Why it is true
#
# Since $\nabla_W s_j = 2 (y_j - Wx) x^\top$ and the $\beta_j$ sum to one, the terms in $Wx$ cancel,
# and the prediction moves by
#
# $$
# \Delta W x = 2\eta \Big( \underbrace{y_1}_{\text{winner}}
#   - \underbrace{\textstyle\sum_j \beta_j y_j}_{\text{expected winner}} \Big).
# $$
#
# Each of the two terms is a weighted average of the responses, with weights from a softmax. That
# is exactly what an attention head computes.
#
# - **Head 1** has the logits $\gamma r_j$. With a large *sharpness* $\gamma$, all its attention
#   goes to the winner.
# - **Head 2** has the logits $s_j$, so its attention weights are the $\beta_j$.
#
# Here is an example to do by hand. The prediction is at the origin, the winner at $(1, 1)$ and the
# loser at $(1, 0)$. The scores are $-2$ and $-1$, so $\beta_1 = 1/(1 + e) \approx 0.27$: the model
# favours the wrong response. The step is $2\eta\,(0,\ 0.73)$, straight from the loser towards the
# winner.

# %%
example = Context(
    x=torch.tensor([1.0], dtype=torch.float64, device=device),
    responses=torch.tensor([[1.0, 1.0], [1.0, 0.0]], dtype=torch.float64, device=device),
    rewards=torch.tensor([0.9, 0.2], dtype=torch.float64, device=device),
    weight=torch.zeros(2, 1, dtype=torch.float64, device=device),
)

# %% [markdown]
# ## The mechanism in code
#
# We divide each token's vector, the *residual stream*, into named slots. Besides the query, the
# response and the reward there is a constant `one`, the prediction `guess` $= Wx$, the response's
# squared norm `square`, and an empty slot `step` for the result. Below, `s["reward"]` is the matrix
# that reads the slot `reward`. A head is then two short lists: which parts of the attending and the
# attended token to `match`, and what to `copy` where. The factor `rate` is $2\eta$.

# %% tags=["hide-input"]
show_source(gradient_heads)

# %% [markdown]
# An attention logit must be a dot product of one vector from each of two tokens, and the score is
# not. But $s_j = 2 (Wx) \cdot y_j - \lVert y_j \rVert^2 - \lVert Wx \rVert^2$, and softmax ignores
# the last term, which is the same for every $j$. That is why each token carries `square`.
#
# The code that runs these weights is an ordinary transformer block. It neither sorts nor
# differentiates, and the next three chapters use it unchanged.

# %% tags=["hide-input"]
show_source(run_block)

# %% [markdown]
# ## Watching the layer work
#
# The weights may know the `Limits` of their input, such as its sizes and the least gap $\delta$
# between two rewards, but nothing about the responses or their order.

# %%
layer = build_bradley_terry(Limits.around(example), lr, device=device)
trace = layer.trace(example)

# %% tags=["hide-input"]
names = ["winner", "loser"]
maps = pd.DataFrame(
    {"head": head + 1, "attending token": names[i], "attended token": names[j], "attention": w}
    for head, weights in enumerate(trace.attention[0].tolist())
    for i, row in enumerate(weights)
    for j, w in enumerate(row)
)
fig, axes = figure(2, height=2.7)
for ax, (head, rows) in zip(axes, maps.groupby("head"), strict=True):
    weights = rows.pivot_table("attention", "attending token", "attended token", sort=False)
    sns.heatmap(weights, vmin=0, vmax=1, cmap="Blues", annot=True, fmt=".2f", cbar=False, ax=ax)
    ax.set_title(f"Head {head}: by {'reward' if head == 1 else 'score'}")
show(
    fig,
    "Two attention maps. Head 1 puts all its weight on the winner. Head 2 puts about a quarter "
    "on the winner and three quarters on the loser.",
    maps,
)

# %% [markdown]
# Each row is one token's attention. Head 1 shows what the critic said, and head 2 what the model
# believed: its weights are the $\beta_j$ that we found by hand. The step is the difference between
# the two, so a model that is already sure of the winner hardly moves.
#
# How large must the sharpness be? Head 1 leaves the loser the weight $1/(1 + e^{\gamma\delta})$, and
# the step is off by $2\eta\,\lVert y_1 - y_2 \rVert$ times that. Here $\delta = 0.7$, so the error
# shrinks tenfold for every $\ln 10 / \delta \approx 3.3$ that you add. Move the slider to see it.


# %% tags=["hide-input"]
def at_sharpness(sharpness):
    # For two responses, the next chapter's network is this layer, and it takes any sharpness.
    blunt = build_plackett_luce(Limits.around(example), lr, sharpness=sharpness, device=device)
    return {
        "attention on the winner": blunt.trace(example).attention[0, 0, 0, 0].item(),
        "gradient descent": autograd_step(example, lr)[0, 1].item(),
        "transformer": blunt.step(example)[0, 1].item(),
    }


sharpnesses = [0.1, 0.5, 1, 2, 3, 5, 10, 20, 40]
by_sharpness = pd.DataFrame(map(at_sharpness, sharpnesses), pd.Index(sharpnesses, name="sharpness"))
methods = ["gradient descent", "transformer"]
fig, ax = figure(height=2.2)
ax.set(xlabel="step towards the winner")


def bars(sharpness):
    attention, true_step, step = by_sharpness.loc[sharpness]
    ax.barh(methods, [true_step, step], color=[COLORS[method] for method in methods])
    ax.axvline(true_step, ls="--", lw=1, color=COLORS["theory"])
    ax.set_title(f"Attention on the winner: {attention:.2f}\nError: {abs(step - true_step):.1e}")


steer(
    fig,
    bars,
    "sharpness γ",
    sharpnesses,
    "The layer's step beside that of gradient descent. A sharper head 1 gives the winner all its "
    "attention, and the two steps become equal.",
    start=2,
    data=by_sharpness,
)

# %% [markdown]
# Now apply the same layer again and again, each time to the prediction that the last pass gave.
# Beside it we run real gradient descent on $W$.

# %%
layer = build_bradley_terry(replace(Limits.around(example), length=1e3), lr, device=device)


def path(step_of):
    """The predictions Wx on the way, when `step_of` says how far to move."""
    contexts = [example]
    for _ in range(steps):
        change = torch.outer(step_of(contexts[-1])[0], example.x)
        contexts.append(replace(example, weight=contexts[-1].weight + change))
    points = [context.predictions[0].tolist() for context in contexts]
    return pd.DataFrame(points, columns=["x", "y"]).assign(step=range(steps + 1))


by_attention = path(layer.step)
by_descent = path(lambda context: autograd_step(context, lr))

# %% tags=["hide-input", "opening"]
responses, top = example.responses.cpu(), max(1.9, by_descent.y.max() + 0.3)
grid = torch.cartesian_prod(torch.linspace(-0.8, 1.8, 40), torch.linspace(-0.4, top, 40))
losses = ranking_loss(grid, responses, example.rewards.cpu())
landscape = pd.DataFrame(grid.tolist(), columns=["x", "y"]).assign(loss=losses.tolist())
marks = pd.DataFrame([*responses.tolist(), [0, 0]], columns=["x", "y"])
marks["label"] = ["better answer", "worse answer", "start"]

fig, ax = figure(height=3.9)
shades = ax.tricontourf(*landscape.to_numpy().T, levels=12, cmap="Greys", alpha=0.55)
fig.colorbar(shades, label="loss")
ax.plot(
    by_descent.x, by_descent.y, "o", ms=10, c=COLORS["gradient descent"], label="gradient descent"
)
ax.plot(by_attention.x, by_attention.y, ".-", color=COLORS["transformer"], label="attention layer")
ax.scatter(marks.x[:2], marks.y[:2], color="black", marker="*", s=110)
for x, y, label in marks.to_numpy():
    ax.annotate(label, (x, y), xytext=(0, -17), textcoords="offset points", ha="center")
ax.set(xlabel="prediction, first coordinate", ylabel="prediction, second coordinate")
ax.legend(loc="upper right")
series = {"gradient descent": by_descent, "attention layer": by_attention, "marks": marks}
show(
    fig,
    "The Bradley-Terry loss over the plane of predictions. The transformer's path and that of "
    "gradient descent coincide, and run parallel to the line from the loser to the winner.",
    pd.concat(series | {"loss": landscape}, names=["series", "point"]),
)

# %% [markdown]
# Darker is a higher loss. Each blue dot sits in the centre of an orange one, and the steps shrink
# as the model comes to agree with the critic. Notice that the prediction does not head *for* the
# winner. One comparison tells us about just one direction, $y_1 - y_2$, and the loss is flat along
# all others. To learn more we need [more responses](plackett_luce.ipynb).
#
# ## The verdict
#
# One example proves little, so we draw random queries, responses, rewards and matrices $W$. As a
# control we run the layer without its second head.

# %%
contexts = [random_context(2, seeded(seed, trial), device=device) for trial in range(trials)]
rows = []
for context in contexts:
    layer = build_bradley_terry(Limits.around(context), lr, device=device)
    one_head = replace(layer, blocks=[replace(b, heads=b.heads[:1]) for b in layer.blocks])
    truth = autograd_step(context, lr)
    rows.append([(model.step(context) - truth).abs().max().item() for model in (layer, one_head)])
errors = pd.DataFrame(rows, columns=["two heads", "one head"])

# %%
ledger.claim("bt.two-heads", checks=[below("largest error", errors["two heads"].max(), 1e-9)])
say(
    f"""One rounding in float64 is about 2e-16. Without head 2 the median error is
    {errors["one head"].median():.2f}."""
)

# %% tags=["opening"]
say(
    f"""Wang et al. prove that two attention heads can take exactly the step of gradient descent.
    On {trials} random pairs of answers, our layer's step is off by at most
    {errors["two heads"].max():.0e} (verdict: **{ledger.verdict("bt.two-heads")}**)."""
)

# %% [markdown]
# ## What differs from the source
#
# - **"One layer" needs prepared tokens.** Ours arrive with $Wx$ and $\lVert y_j \rVert^2$. The
#   first is a linear embedding, but the second is not linear in $y_j$: an earlier layer would have
#   to supply it.
# - **We read the step from its own slot.** The paper writes $y_j - \Delta W x$ back into the
#   response. Its test token, whose response is $Wx$, thus ends at $Wx - \Delta W x$. The improved
#   prediction is $Wx + \Delta W x$, with the other sign. The [checks](checks/bradley_terry.ipynb)
#   show why shifting the responses is as good as changing $W$.
# - **The sharpness is finite.** We take $\gamma \ge 64/\delta$, which leaves the loser a weight
#   below $e^{-64}$. Tied rewards have no winner, and are refused.
# - **The theorem says that such weights exist**, not that training finds them. For that, see
#   [the trained transformers](trained_alignment.ipynb).
#
# ## Exercises
#
# **1. Easy.** Show that the step is $2\eta\,\beta_2\,(y_1 - y_2)$. When is it largest?
#
# <details><summary>Solution</summary>
#
# With $\beta_1 = 1 - \beta_2$ we get $y_1 - \beta_1 y_1 - \beta_2 y_2 = \beta_2 (y_1 - y_2)$. For
# given responses the step is largest when $\beta_2$ is near 1, that is, when the model was sure
# that the loser would win.
#
# </details>
#
# **2. Medium.** Let the query have any length. What changes in $\Delta W x$, and how can the layer
# allow for it?
#
# <details><summary>Solution</summary>
#
# $\Delta W = 2\eta\,(y_1 - \sum_j \beta_j y_j)\,x^\top$, so $\Delta W x$ gains the factor
# $\lVert x \rVert^2$. A head cannot multiply its values by it, but for queries of one known length
# it folds into `rate`. `Limits.query_length` does that.
#
# </details>
#
# **3. In code.** Write the step with two softmaxes, and with no `argmax` or sorting. The check
# compares it with autograd on random contexts.


# %%
def my_step(prediction, responses, rewards):
    """The change (d) of the prediction (d), for responses (2, d) and rewards (2)."""
    # Your code goes here.


def by_autograd(prediction, responses, rewards):
    def loss(y):
        return -(-(y - responses).square().sum(1)).log_softmax(0)[rewards.argmax()]

    return -lr * torch.autograd.functional.jacobian(loss, prediction)


generator = seeded(seed, "exercise")
cases = [
    [torch.rand(shape, generator=generator).double() for shape in [3, (2, 3), 2]] for _ in range(5)
]
exercise = Exercise(cases, [by_autograd(*case) for case in cases])
exercise.check(my_step)


# %% tags=["solution"]
def solution(prediction, responses, rewards):
    by_reward = (1e12 * rewards).softmax(0)
    by_score = (-(prediction - responses).square().sum(1)).softmax(0)
    return 2 * lr * (by_reward - by_score) @ responses


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `lr` and `steps`. The loss has no minimum here, so see how far the prediction
# gets in 100 steps.
