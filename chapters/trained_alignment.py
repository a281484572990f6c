# %% [markdown]
# # Does a trained transformer align in context?
#
# Weights set by hand show that a transformer *can* take gradient steps on a ranking loss. Here we
# start from random weights, train on a stream of small alignment tasks, and race the result against
# gradient descent, as Wang et al. do in their Figure 1.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
layers = 2  # of the small model; in [1, ∞)
lr = 0.005  # its largest step size; in (0, ∞)
descent_steps = 50  # the Adam steps that gradient descent gets on each task; in [0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
import torch.nn.functional as F

from iclbook.alignment import (
    RUNS,
    Experiment,
    Learner,
    Setup,
    gradient_descent,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    run_experiment,
    simple_baselines,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    Run,
    above,
    at_least,
    at_most,
    beside,
    by_profile,
    curves,
    difference_interval,
    figure,
    mark_published,
    pick_device,
    published,
    ratio_interval,
    say,
    seeded,
    show,
    show_source,
    show_table,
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
drawn = []
for ax, recipe in zip(axes, recipes, strict=True):
    tasks = held_out_tasks(recipe, seed)
    xy = torch.cat([tasks.responses[0], tasks.targets[:1]])[:, :2].numpy()
    dots = pd.DataFrame(xy, columns=["first", "second"]).assign(recipe=recipe)
    dots = dots.assign(point=["response"] * 20 + ["target"], reward=[*tasks.rewards[0].tolist(), 1])
    shades = ax.scatter("first", "second", c="reward", data=dots[:-1], clim=(0, 1), cmap="viridis")
    ax.scatter(*xy[-1], s=220, marker="*", color="none", edgecolor="black")
    ax.set(title=f"{recipe.capitalize()} recipe", xlabel="first coordinate")
    drawn.append(dots)
axes[0].set(ylabel="second coordinate")
fig.colorbar(shades, ax=axes, label="reward")
show(
    fig,
    "The responses of one task, coloured by reward. Under the written recipe they form a cloud that "
    "narrows towards the target. Under the released recipe they lie on a line that ends at it.",
    pd.concat(drawn),
)

# %% [markdown]
# Each dot is a response, and the star is the target. On the left, better responses scatter less.
# On the right there is no scatter at all: the responses lie on a line, and two of them with their
# rewards fix the target exactly.
#
# ## The mechanism in code
#
# The model is a GPT-2 that reads vectors instead of words. Thanks to the causal mask, one pass gives
# the predictions after $0, 1, \dots, 19$ examples.

# %% tags=["hide-input"]
show_source(Learner.tokens, Learner.forward)

# %% [markdown]
# In the loss, each response holds a contest against all the worse ones. Training uses a batched
# version of these lines.


# %%
def written_loss(prediction, responses, rewards):
    scores = -(responses[rewards.argsort()] - prediction).square().sum(-1)  # the worst first
    return (scores.logcumsumexp(0) - scores).mean()


tasks = held_out_tasks("written", seed, count=1)
plain = written_loss(tasks.targets[0], tasks.responses[0], tasks.rewards[0])
batched = ranking_losses("written", tasks.targets[:, None], tasks, [15])
say(f"On one task this gives {plain:.4f}, and the batched version {batched.item():.4f}.")

# %% [markdown]
# ## The race
#
# We train small models on the written recipe, one for each seed. Beside them stand our copy of the
# paper's 20-layer model on each recipe, and 20 models of 3 layers on the released one. Each is
# tested on sets of 256 new tasks: here with true rewards, and in the
# [checks](checks/trained_alignment.ipynb) with noisy ones. By default, all come from recorded runs.


# %%
def train_small(run, setup, noises, tasks, device):
    experiment = Experiment(variants={"full": setup}, seeds=[run], noises=noises, tasks=tasks)
    return run_experiment(experiment, device=device)["errors"]


seeds, small = range(seed * runs, (seed + 1) * runs), Setup(layers=layers, steps=steps, lr=lr)
race = Run(
    "aligner-race",
    train_small,
    {"run": seeds},
    settings={"setup": small, "noises": noises, "tasks": 256},
    tiny={"run": [1], "setup": replace(small, width=6, steps=21, batch=2), "tasks": 3},
)
evidence = {("written", "small"): race.rows(device)}
if profile == "paper":
    for recipe, name in {"written": "written-20-layers", "released": "released-full"}.items():
        large = RUNS[name].but(seed=seeds, noises=noises, test_sets=1, earlier_steps=())
        evidence[recipe, "20 layers"] = large.rows(device, live=True)
else:
    evidence["released", "3 layers"] = RUNS["released-3-layers-fresh"].rows(device)
    evidence |= {(one, "20 layers"): RUNS[f"{one}-20-layers"].rows(device) for one in recipes}

released = ("released", "20 layers")
trained = {key: rows["rows" if "small" in key else "errors"] for key, rows in evidence.items()}
if profile != "paper":  # its first ten test sets are set aside: see the verdict's disclosure
    trained[released] = trained[released].query("test_set >= 10")
if profile == "smoke":
    trained = {key: rows[rows.test_set.rank(method="dense") <= 2] for key, rows in trained.items()}
models = pd.concat(rows.assign(recipe=key[0], method=key[1]) for key, rows in trained.items())

# %% [markdown]
# The rivals get the very same tasks. Besides gradient descent there are three rules that need no
# training, such as the mean response, which the [checks](checks/trained_alignment.ipynb) take up.


# %%
def rivals(noise, shots):
    for recipe, test_set in models[models.noise == noise].groupby(["recipe", "test_set"]).groups:
        tasks = held_out_tasks(recipe, test_set, noise=noise).to(device)
        # The released code gives gradient descent fewer steps as the rewards get noisier.
        budget = int(descent_steps * (1 - noise / 2)) if recipe == "released" else descent_steps
        start = seeded(seed, "start", test_set)
        guesses = {"gradient descent": gradient_descent(recipe, tasks, shots, start, steps=budget)}
        for method, guess in (guesses | simple_baselines(tasks, shots)).items():
            labels = {"recipe": recipe, "method": method, "test_set": test_set, "noise": noise}
            yield prediction_errors(guess, tasks, shots).assign(**labels)


results = pd.concat([models, *rivals(0.0, [2, 3, 4, 5, 7, 10, 15, 19])], ignore_index=True)


def error(recipe, model, method=None, *, shots=15, noise=0.0):
    """The error of a model, or of a rival `method`, on each of that model's test sets."""
    rows = results[(results.recipe == recipe) & (results.shots == shots) & (results.noise == noise)]
    by_set = rows.pivot(index="test_set", columns="method", values="cosine").dropna(subset=model)
    return by_set[method or model]


# %% tags=["hide-input", "opening"]
styles = {
    "small": (f"transformer, {layers} layers", COLORS["second variant"]),
    "3 layers": ("transformer, 3 layers", COLORS["second variant"]),
    "20 layers": ("transformer, 20 layers", COLORS["transformer"]),
    "gradient descent": ("gradient descent", COLORS["gradient descent"]),
}


def draw(rows, x, xlabel, others, theirs=None):
    """A panel for each recipe, with its transformers, `others` and the authors' values."""
    fig, axes = figure(2, height=4.1, sharey=True)
    drawn, titles = [], ["Written recipe (the paper's text)", "Released recipe (the paper's code)"]
    for ax, recipe, title in zip(axes, recipes, titles, strict=True):
        for method in [model for its, model in trained if its == recipe] + others:
            label, color = styles[method]
            mine = rows[(rows.recipe == recipe) & (rows.method == method)].assign(method=label)
            curves(ax, mine, x, "cosine", color=color, label=label)
            drawn.append(mine[["recipe", "method", "test_set", x, "cosine"]])
        ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
        ax.set(title=title, xlabel=xlabel, ylabel="error, 1 − cosine")
    if theirs is not None:
        mark_published(axes[1], theirs, COLORS)
        marked = {"method": "published: " + theirs.series, x: theirs.x, "cosine": theirs.theirs}
        drawn.append(pd.DataFrame(marked).assign(recipe="released"))
    for ax in axes:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25))
    return fig, axes, pd.concat(drawn).rename(columns={"shots": "examples", "cosine": "error"})


clean = results.query("noise == 0 and shots >= 2")
fig, axes, drawn = draw(clean, "shots", "examples seen", ["gradient descent"], published("Wang 1a"))
for ax in axes:
    ax.set(ylim=(0, 1.05), xticks=[2, 5, 10, 15, 19])
show(
    fig,
    "Error against the number of examples. Under the written recipe both transformers fall far "
    "below gradient descent. Under the released recipe the transformers and gradient descent level "
    "off together near 0.3, on the published values.",
    drawn,
)

# %% [markdown]
# Lines are means, and bands are 95% intervals over the test sets. A small model has one set to
# itself, and each 20-layer model was trained once. On the left, the transformers beat gradient
# descent from the start, and two layers do as well as twenty. Training has taught them what a task
# looks like, whereas gradient descent knows only a short ranking, and overfits it. On the right, all
# settle on about the same level, which is also where the open markers of the paper's Figure 1a are.
# (Its axis says squared error, but the code behind it computes $1 - \cos$.) Our 20-layer model starts
# behind gradient descent, as theirs does.
#
# ## The verdict
#
# The error must fall, and end at most a tenth above gradient descent's. On the written recipe the mean
# response manages both, without a glance at the rewards. So random rewards must also double the error.


# %%
def matches_descent(name, first, last, by_descent, misled):
    """From errors after 2 and 15 examples, descent's after 15, and those with random rewards."""
    return [
        above(f"{name}: fall", difference_interval(first, last), 0),
        at_most(f"{name}: ratio", ratio_interval(last, by_descent), 1.1),
        at_least(f"{name}: random / true rewards", ratio_interval(misled, last[misled.index]), 2),
    ]


def released_copy():
    """The rows of our copy of the paper's experiment, with the methods named as in its figure."""
    own = results[results.recipe == "released"].merge(
        trained[released][["test_set", "noise"]].drop_duplicates()
    )
    return own.replace({"method": {"20 layers": "transformer"}})


checks = []
for recipe, model in trained:
    its = partial(error, recipe, model)
    measured = its(shots=2), its(), its("gradient descent"), its(noise=1.0)
    checks += matches_descent(f"{recipe}, {model}", *measured)

theirs = published("Wang 1a").query("x in (2, 15)")
theirs = beside(theirs, released_copy().query("noise == 0"), "method", "shots", "cosine")
words = {"setting": "source"} if profile == "paper" else {}
ledger.claim(
    "trained.matches-gd", checks=checks, evidence=list(evidence.values()), published=theirs, **words
)

# %% tags=["opening"]
model_end, descent_end = theirs.query("x == 15").itertuples()
say(
    f"""Wang et al.'s transformer matches gradient descent, with errors of {model_end.theirs:.2f}
    and {descent_end.theirs:.2f} after 15 examples. Our copy of their experiment has
    {model_end.ours:.3f} and {descent_end.ours:.3f}, and their claim
    gets the verdict **{ledger.verdict("trained.matches-gd")}**."""
)

# %% [markdown]
# The released recipe's 20-layer model passes narrowly, and another training seed might not. And
# equal errors do not show that the transformer runs gradient descent inside. Any two methods that
# come close to minimising the same loss will agree, so [we will open it](aligner_inside.ipynb).
#
# ## Why 0.3?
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
# The wrong answer has the lower loss. So the level that both methods reach belongs to the objective,
# and twenty layers get no lower than three do. Keep this in mind for
# [the ablations](ablations.ipynb).
#
# ## What differs from the source
#
# - **The 20-layer models** have the paper's size and training: width 96, 3 heads, Adam at $10^{-4}$
#   and batches of 256. The written recipe has 1,500 steps, here in bfloat16, and the released one
#   3,000, in float32. The paper's text appends a test token $(x, 0, 0)$ to each prefix; on the
#   written recipe we put one in front, and predict at each example's own token. Our model of the
#   released recipe started with zero biases in its maps in and out, where theirs are random.
#   The [check of their curves](checks/trained_alignment.ipynb), the ablations and the `paper` profile
#   take a model with their start.
# - **The small models** have width 48, and train on batches of 16 with [aids](fair_ablations.ipynb).
# - **"Normalised" is our reading.** The paper does not define its squared error, and its code
#   reports $1 - \cos$. Under the released recipe nothing trains the length of $\hat y$, so the
#   squared error means little there.
#
# ## Exercises
#
# **1. Easy, with code.** Under the released recipe, find the target from two examples $(y_1, r_1)$
# and $(y_2, r_2)$.


# %%
def my_target(responses, rewards):
    """From responses (2, 5) and rewards (2)."""


tasks = held_out_tasks("released", 0, count=5).to(torch.float64)
cases = zip(tasks.responses[:, :2], tasks.rewards[:, :2], strict=True)
exercise = Exercise(cases, tasks.targets)
exercise.check(my_target)


# %% tags=["solution"]
def solution(responses, rewards):
    # A response is linear in its reward, and the target is its value at r = 1.
    slope = (responses[0] - responses[1]) / (rewards[0] - rewards[1])
    return responses[0] + (1 - rewards[0]) * slope


exercise.confirm(solution)

# %% [markdown]
# **2. Medium.** The mean response also scores about 0.3 under the released recipe. Is it the same
# prediction as the transformer's?
#
# <details><summary>Solution</summary>
#
# No. It tends to $(Wx + W^- x)/2$, roughly along $u + v$, which is at right angles to $u - v$. Both
# miss the target by about 45°, on opposite sides. The error cannot tell them apart, but
# [noisy rewards](checks/trained_alignment.ipynb) can: only one of them gets worse.
#
# </details>
#
# **3. Medium.** Is gradient descent losing under the written recipe for lack of steps? Set
# `descent_steps` to 500.
#
# <details><summary>Solution</summary>
#
# No: its $1 - \cos$ after 15 examples hardly moves, and its squared error, in the table of the
# [checks](checks/trained_alignment.ipynb), grows. Nor is it stuck:
# up to a term that cancels, the score is linear in $\hat y$, so the loss is convex. A closer fit to
# one short ranking is simply no better as an estimate of the target.
#
# </details>
#
# Knobs worth turning: `layers` (try 1), `lr` and `descent_steps`.
