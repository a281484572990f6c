# %% [markdown]
# # Does a trained transformer align in context?
#
# The last chapters set weights by hand, which shows that a transformer *can* take gradient steps on
# a ranking loss. Here we start from random weights, train on a stream of small alignment tasks, and
# race the result against gradient descent, as Wang et al. do in their Figure 1. We then enter three
# rules of one line each, which tell us how much winning that race is worth.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
layers = 2  # of the model that is trained live; in [1, ∞)
lr = 0.005  # its largest step size; in (0, ∞)
descent_steps = 50  # the Adam steps that gradient descent gets on each task; in [0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
from itertools import pairwise

import pandas as pd
import torch.nn.functional as F

from iclbook.alignment import (
    Experiment,
    Learner,
    Setup,
    gradient_descent,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    run_experiment,
    simple_baselines,
    source_setup,
)
from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    at_most,
    below,
    by_profile,
    curves,
    difference_interval,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    ratio_interval,
    recorded_sweep,
    say,
    seeded,
    show,
    show_source,
    show_table,
    within,
)

ledger = Ledger("trained_alignment", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=5)
steps = by_profile(profile, smoke=10, laptop=400, paper=4000)
recipes, noises = ["written", "released"], [0.0, 0.25, 0.5, 0.75, 1.0]

# %% [markdown]
# ## The setting
#
# A *task* has a query $x \in \mathbb{R}^5$ and a hidden matrix $W$, both standard normal. The right
# answer, or *target*, is $Wx$: so $W$ is now the truth, and no longer the model. The learner never
# sees it. It sees $N = 20$ responses, each a blend of the target and a *distractor* $W^- x$, with
# the share of the target as its reward:
#
# $$
# y_i = r_i\, Wx + (1 - r_i)\, W^- x, \qquad r_i \sim U(0, 1).
# $$
#
# After each example the transformer predicts a response $\hat y$, and it is trained so that
# closeness to $\hat y$ explains the ranking by reward: the [Plackett-Luce
# loss](plackett_luce.ipynb). Every task is new, so all that it learns about $W$ must come from the
# context. Its rival fits a matrix to the same loss on the examples so far, by 50 steps of Adam.
#
# The paper and its released code describe two different experiments. We run both.
#
# | | Written recipe | Released recipe |
# |---|---|---|
# | Distractor $W^-$ | one for each response | one for each task |
# | Score of a response | $-\lVert \hat y - y_j \rVert^2$ | $\cos(\hat y, y_j)$ |
# | A prediction ranks | all $N$ responses | those before it |
# | Tokens for one example | one: $(x, y_i, r_i)$ | three: $x$, $y_i$, $r_i$ |
# | Error | normalised squared error | $1 - \cos(\hat y, Wx)$ |
#
# To compare them we use the error $1 - \cos(\hat y, Wx)$ for both. It is 0 for the right direction
# and 1 for a blind guess.

# %% tags=["hide-input"]
fig, axes = figure(2, height=2.9)
for ax, recipe in zip(axes, recipes, strict=True):
    tasks = held_out_tasks(recipe, seed)
    dots = ax.scatter(
        *tasks.responses[0, :, :2].T, c=tasks.rewards[0], vmin=0, vmax=1, cmap="viridis"
    )
    ax.scatter(*tasks.targets[0, :2], s=220, marker="*", color="none", edgecolor="black")
    ax.set(title=f"{recipe.capitalize()} recipe", xlabel="first coordinate")
axes[0].set(ylabel="second coordinate")
fig.colorbar(dots, ax=axes, label="reward")
show(
    fig,
    "The responses of one task, coloured by reward. Under the written recipe they form a cloud that "
    "narrows towards the target. Under the released recipe they lie on a line that ends at it.",
)

# %% [markdown]
# Each dot is a response, and the star is the target. On the left, better responses scatter less.
# On the right there is no scatter at all: the responses lie on a line, and two of them with their
# rewards fix the target exactly.
#
# ## The mechanism in code
#
# The model is a GPT-2 that reads vectors instead of words. These lines turn a task into tokens, the
# tokens into predictions, and those into a loss. Thanks to the causal mask, one pass gives the predictions after
# $0, 1, \dots, 19$ examples.

# %% tags=["hide-input"]
show_source(Learner.tokens, Learner.forward, ranking_losses)

# %% [markdown]
# ## The race
#
# We train small models on the written recipe, one for each seed. The longer runs come recorded:
# our copy of the paper's 20-layer model on each recipe, and 20 models of 3 layers on the released
# one. Each model is tested on sets of 256 new tasks.

# %%
seeds = range(seed * runs, (seed + 1) * runs)


def train_and_test(setup, seeds=seeds):
    experiment = Experiment(variants={"full": setup}, seeds=seeds, noises=noises)
    return run_experiment(experiment, device=device)["errors"]


def train_small(run):
    return train_and_test(Setup(layers=layers, steps=steps, lr=lr), [run])


small, _ = recorded_sweep("aligner-race", train_small, {"run": seeds}, fresh=1)
trained = {("written", "small"): small}
if profile == "paper":
    evidence, setting = "live", "source"
    trained |= {(recipe, "20 layers"): train_and_test(source_setup(recipe)) for recipe in recipes}
else:
    evidence, setting = "recorded", "scaled"
    trained["released", "3 layers"] = load_recording("released-3-layers-fresh").tables["errors"]
    for recipe in recipes:
        trained[recipe, "20 layers"] = load_recording(f"{recipe}-20-layers").tables["errors"]
    # We saw this model's first ten test sets before we chose how many more to use.
    trained["released", "20 layers"] = trained["released", "20 layers"].query("test_set >= 10")
if profile == "smoke":
    trained = {
        name: rows[rows.test_set.rank(method="dense") <= 2] for name, rows in trained.items()
    }

# %% [markdown]
# The rivals get the very same tasks. Besides gradient descent there are three rules that need no
# training: average the responses, copy the best-rewarded one, or fit a line in $r$ by least squares
# and read it at $r = 1$.

# %%
frames = [rows.assign(recipe=recipe, method=model) for (recipe, model), rows in trained.items()]
for recipe, test_set, noise in pd.concat(frames).groupby(["recipe", "test_set", "noise"]).groups:
    tasks = held_out_tasks(recipe, test_set, noise=noise).to(device)
    shots = [2, 3, 4, 5, 7, 10, 15, 19] if noise == 0 else [15]
    # The released code gives gradient descent fewer steps as the rewards get noisier.
    budget = int(descent_steps * (1 - noise / 2)) if recipe == "released" else descent_steps
    descent = gradient_descent(recipe, tasks, shots, seeded(seed, "start", test_set), steps=budget)
    for method, guess in {"gradient descent": descent, **simple_baselines(tasks, shots)}.items():
        labels = {"recipe": recipe, "method": method, "test_set": test_set, "noise": noise}
        frames.append(prediction_errors(guess, tasks, shots).assign(**labels))
results = pd.concat(frames, ignore_index=True)


def error(recipe, model, method=None, *, shots=15, noise=0.0):
    """The error of a model, or of a rival `method`, on each of that model's test sets."""
    rows = results[(results.recipe == recipe) & (results.shots == shots) & (results.noise == noise)]
    by_set = rows.pivot(index="test_set", columns="method", values="cosine").dropna(subset=model)
    return by_set[method or model]


# The errors that Wang et al. saved with their code: after 2, 5 and 15 examples, by reward noise.
authors = {
    "transformer": [
        [0.519, 0.336, 0.297],
        [0.647, 0.477, 0.399],
        [0.781, 0.665, 0.624],
        [0.924, 0.922, 0.837],
        [1.022, 1.067, 1.083],
    ],
    "gradient descent": [
        [0.385, 0.328, 0.298],
        [0.563, 0.436, 0.313],
        [0.708, 0.630, 0.467],
        [0.885, 0.837, 0.701],
        [0.989, 1.018, 1.074],
    ],
}
authors = {name: pd.DataFrame(rows, noises, [2, 5, 15]) for name, rows in authors.items()}

# %% tags=["hide-input"]
released = ("released", "20 layers")
styles = {
    "small": (f"transformer, {layers} layers", COLORS["second variant"]),
    "20 layers": (f"transformer, 20 layers ({evidence})", COLORS["transformer"]),
    "3 layers": ("transformer, 3 layers (recorded)", COLORS["second variant"]),
    "gradient descent": ("gradient descent", COLORS["gradient descent"]),
    "mean response": ("mean response", COLORS["control"]),
    "best response": ("best response", COLORS["baseline"]),
    "least squares": ("least squares", COLORS["variant"]),
}


def draw(rows, x, xlabel, rivals, saved=None):
    """A panel for each recipe, with its transformers, some rivals and the authors' numbers."""
    fig, axes = figure(2, height=4.1, sharey=True)
    for ax, recipe in zip(axes, recipes, strict=True):
        for method in [model for its, model in trained if its == recipe] + rivals:
            label, color = styles[method]
            mine = rows[(rows.recipe == recipe) & (rows.method == method)]
            curves(ax, mine, x, "cosine", color=color, label=label)
        ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
        ax.set(title=f"{recipe.capitalize()} recipe", xlabel=xlabel, ylabel="error, 1 − cosine")
    for (name, values), marker in zip((saved or {}).items(), "os", strict=False):
        axes[1].plot(
            values, marker, color=COLORS[name], mfc="none", mew=1.5, label=f"authors' {name}"
        )
    for ax in axes:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25))
    return fig, axes


clean = results.query("noise == 0 and shots >= 2")
saved = {name: table.loc[0.0] for name, table in authors.items()}
fig, axes = draw(clean, "shots", "examples seen", ["gradient descent"], saved)
for ax in axes:
    ax.set(ylim=(0, 1.05), xticks=[2, 5, 10, 15, 19])
show(
    fig,
    "Error against the number of examples. Under the written recipe both transformers fall far "
    "below gradient descent. Under the released recipe the transformers and gradient descent level "
    "off together near 0.3, on the authors' saved values.",
)

# %% [markdown]
# Lines are means, and bands are 95% intervals over the test sets. A small model has one set to itself,
# and each 20-layer model was trained once. On the left, the transformers beat gradient descent from
# the start, and two layers do as well as twenty. Training has taught them what a task looks like,
# whereas gradient descent knows only a short ranking, and overfits it. On the right, all settle on
# about the same level, which is also where the authors' open markers are. Our 20-layer model starts
# behind gradient descent, as theirs does.
#
# ## The verdict

# %%
retested = (
    "Ten test sets of the recorded 20-layer model of the released recipe left this undecided. We set "
    "them aside, and fixed 100 fresh ones before testing it again."
)
also_retested = (
    "We replaced ten test sets of the recorded 20-layer model of the released recipe with fresh ones, "
    "for the sake of two other claims. This verdict was the same on those ten."
)
checks = []
for recipe, model in trained:
    last, name = error(recipe, model), f"{recipe}, {model}"
    fall = difference_interval(error(recipe, model, shots=2), last)
    ratio = ratio_interval(last, error(recipe, model, "gradient descent"))
    checks += [above(f"{name}: fall", fall, 0), at_most(f"{name}: ratio", ratio, 1.1)]

ledger.claim(
    "trained.matches-gd",
    "A trained transformer improves with more examples and matches gradient descent.",
    source="Wang et al., Figure 1a",
    criterion="The error falls from 2 to 15 examples, and at 15 is at most 1.1 times that of "
    "gradient descent.",
    checks=checks,
    expected="holds",
    headline=True,
    evidence=evidence,
    setting=setting,
    disclosure="Ten earlier 3-layer models gave a marginal result. These 20 have other seeds, and "
    f"we fixed their number before training them. {retested}",
)
misled = error(*released, noise=1.0)
blind = ratio_interval(misled, error(*released, "gradient descent")[misled.index])
say(
    f"""As a control, the released recipe's 20-layer model with random rewards in its context has a
    ratio of {blind:.1f}."""
)

# %% [markdown]
# The released recipe's 20-layer model passes narrowly, and another training seed might not.
#
# Equal errors do not show that the transformer runs gradient descent inside. Any two methods that
# come close to minimising the same loss will agree, so [we will open it](aligner_inside.ipynb).
#
# ## Further checks
#
# ### The authors' numbers

# %%
checks = [
    within(f"{name} after {n}", mean_interval(error(*released, method, shots=n)), 0.05, of=theirs)
    for name, method in [("gradient descent", "gradient descent"), ("transformer", None)]
    for n, theirs in saved[name].items()
]
ledger.claim(
    "trained.authors-curve",
    "The released recipe gives the authors' saved error curves.",
    source="Wang et al., results saved with their code",
    criterion="Without reward noise, gradient descent and the transformer are each within 0.05 of "
    "theirs after 2, 5 and 15 examples.",
    checks=checks,
    expected="fails",
    evidence=evidence,
    setting="source",
    disclosure="The transformer was first tested after 15 examples only. We added the other two "
    f"points knowing that our small model misses the first. {retested}",
)
early = error(*released, shots=2)
say(
    f"""After two examples our 20-layer model has {early.mean():.2f}, against their
    {saved["transformer"][2]}, and its single test sets range from {early.min():.2f} to {early.max():.2f}.
    The last point alone would prove little: the mean response has
    {error(*released, "mean response").mean():.3f} there, against their {saved["transformer"][15]}."""
)

# %% [markdown]
# Five of the six points agree, and our transformer misses the sixth by being a little too good. That
# is weak evidence against the authors' curve. The paper averages over 256 tasks, the size of one of our
# test sets, and our model is one training run. Training also hardly constrains this point:
# the prediction after two examples accounts for 2 of the 190 ranked responses in the loss. Our 3-layer
# models, which spend their first steps on short tasks, do far better there.
#
# ### A noisy critic
#
# Now we replace each reward by a random one with probability $p$, at test time only.

# %% tags=["hide-input"]
fig, axes = draw(
    results.query("shots == 15"),
    "noise",
    "reward noise p",
    ["gradient descent"],
    {name: table[15] for name, table in authors.items()},
)
axes[0].set(ylim=(0, 1.15), xticks=noises)
axes[1].set(xticks=noises)
show(
    fig,
    "Error after 15 examples against reward noise. Every curve rises. Under the released recipe "
    "all methods end near chance; under the written recipe the transformers stay well below it.",
)

# %% [markdown]
# Self-correction is only as good as the critic. On the right, moderate noise hurts the transformers
# more than gradient descent, and random rewards send all to chance. On the left the transformers
# survive even $p = 1$, because the responses give the target away: the distractors are independent,
# and cancel in an average.

# %%
checks = []
for recipe, model in trained:
    for method in (model, "gradient descent"):
        levels = [error(recipe, model, method, noise=noise) for noise in noises]
        rises = [mean_interval((after - before).dropna()) for before, after in pairwise(levels)]
        name = f"{recipe}, {model}: least rise" + " of gradient descent" * (method != model)
        checks.append(above(name, min(rises, key=lambda rise: rise.low), 0))

ledger.claim(
    "trained.reward-noise",
    "Noisier rewards raise the error of the transformer and of gradient descent.",
    source="Wang et al., Figure 1b",
    criterion="For both, the error after 15 examples rises at each step of p from 0 to 1.",
    checks=checks,
    expected="holds",
    setting=setting,
    evidence=evidence,
    disclosure=also_retested,
)
unmoved = error(*released, "mean response", noise=1.0) - error(*released, "mean response")
say(
    f"The mean response ignores rewards, and would not pass: it moves by {abs(unmoved.mean()):.3f}."
)

# %% [markdown]
# ### How good is good?
#
# Here are the three simple rules, on a logarithmic scale.

# %% tags=["hide-input"]
rules = ["mean response", "best response", "least squares"]
fig, axes = draw(clean, "shots", "examples seen", rules)
for ax in axes:
    ax.set(yscale="log", ylim=(2e-3, 1.3), xticks=[2, 5, 10, 15, 19])
axes[1].text(2, 2.6e-3, "least squares: 0", color=COLORS["variant"], fontsize="small")
show(
    fig,
    "Error against the number of examples, on a logarithmic scale. Copying the best response ends "
    "below every transformer. Under the released recipe the transformers are level with the mean "
    "response, and least squares has no error.",
)

# %% [markdown]
# The best of $n$ rewards is about $1 - 1/(n + 1)$, so the best response is nearly the target, and
# copying it is hard to beat. Under the released recipe the transformers are little better than the
# mean response, which never looks at a reward. The table gives the errors after 15 examples, and
# adds the paper's own measure, $\sum \lVert \hat y - Wx \rVert^2 / \sum \lVert Wx \rVert^2$.

# %% tags=["hide-input"]
table = results.query("noise == 0 and shots == 15").groupby(["recipe", "method"], sort=False)
table = table[["cosine", "squared"]].mean().round(3).reset_index()
table["method"] = [styles[method][0] for method in table["method"]]
table = table.sort_values("recipe", ascending=False, kind="stable")
show_table(table.rename(columns={"cosine": "1 − cosine", "squared": "squared error"}))

# %%
ledger.claim(
    "trained.beats-copying",
    "The transformer beats copying the best-rewarded response.",
    source="ours",
    criterion="Its error after 15 examples is the lower one, under each recipe.",
    checks=[
        below(
            f"{recipe}, {model}: excess error",
            difference_interval(error(recipe, model), error(recipe, model, "best response")),
            0,
        )
        for recipe, model in trained
    ],
    expected="fails",
    evidence=evidence,
    setting="source",
    disclosure=also_retested,
)

# %% [markdown]
# ### Why 0.3?
#
# Beyond the first few, more examples do not help under the released recipe, and the reason is the
# loss, which asks for a good *ranking* and not for the target. Let $u$ and $v$ be the unit vectors
# along the target and the distractor. Cosines with $\hat y$ separate the best response from the
# worst by $\hat y \cdot (u - v)$, which is largest along $u - v$: towards the target, but also
# *away from the distractor*. Two random directions are roughly at right angles, so $u - v$ misses
# $u$ by about 45°, and $1 - \cos 45° \approx 0.29$. We can ask the loss which answer it prefers.

# %%
tasks = held_out_tasks("released", seed)
by_reward = tasks.responses.take_along_dim(tasks.rewards.argsort()[..., None], dim=1)
worst, best = F.normalize(by_reward[:, [0, -1]], dim=-1).unbind(1)
answers = {"the target": tasks.targets, "best minus worst": best - worst}
show_table(
    pd.DataFrame(
        {
            "prediction": name,
            "ranking loss": ranking_losses("released", y[:, None], tasks, [15]).item(),
            "1 − cosine": round(1 - F.cosine_similarity(y, tasks.targets).mean().item(), 3) + 0.0,
        }
        for name, y in answers.items()
    )
)

# %% [markdown]
# The wrong answer has the lower loss. So the level that both methods reach belongs to the
# objective, and 20 layers get no lower than 3. Keep this in mind for [the
# ablations](ablations.ipynb).
#
# ## What differs from the source
#
# - **The 20-layer models** have the paper's size and training: width 96, 3 heads, Adam at $10^{-4}$ and
#   batches of 256. The written recipe has 1,500 steps, here in bfloat16, and the released one 3,000,
#   in float32. The paper's text appends a test token $(x, 0, 0)$ to each prefix; we put one in front,
#   and predict at each example's own token.
# - **The small models** have width 48, and train on batches of 16 with aids that
#   [the next chapter](ablations.ipynb) describes.
# - **"Normalised" is our reading.** The paper does not define its squared error, and its code
#   reports $1 - \cos$. Under the released recipe nothing trains the length of $\hat y$, so the
#   squared error means little there.
# - **The three simple rules are our addition.** Least squares uses the values of the rewards and
#   knows how the responses were made; the ranking loss sees only their order.
#
# ## Exercises
#
# **1. Easy.** Under the released recipe, find the target from two examples $(y_1, r_1)$ and
# $(y_2, r_2)$.
#
# <details><summary>Solution</summary>
#
# A response is linear in its reward, with slope $(y_1 - y_2)/(r_1 - r_2)$, and the target is its
# value at $r = 1$. So $Wx = y_1 + (1 - r_1)(y_1 - y_2)/(r_1 - r_2)$.
#
# </details>
#
# **2. Medium.** The mean response also scores about 0.3 under the released recipe. Is it the same
# prediction as the transformer's?
#
# <details><summary>Solution</summary>
#
# No. It tends to $(Wx + W^- x)/2$, roughly along $u + v$, which is at right angles to $u - v$. Both
# miss the target by about 45°, on opposite sides. The error cannot tell them apart, but the noisy
# critic can: only one of them gets worse.
#
# </details>
#
# **3. Medium.** Is gradient descent losing under the written recipe for lack of steps? Set
# `descent_steps` to 500.
#
# <details><summary>Solution</summary>
#
# No: its $1 - \cos$ after 15 examples hardly moves, and its squared error grows. Nor is it stuck:
# up to a term that cancels, the score is linear in $\hat y$, so the loss is convex. A closer fit to
# one short ranking is simply no better as an estimate of the target.
#
# </details>
#
# Knobs worth turning: `layers` (try 1), `lr` and `descent_steps`.
