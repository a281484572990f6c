# %% [markdown]
# # Is the trained transformer doing gradient descent?
#
# We have built a transformer that takes gradient steps, and trained one that does as well as
# gradient descent. It is tempting to conclude that training found the construction, but equal errors
# say little about the method. Here we hold the model's outputs against two accounts of what it
# computes, look at its heads, and then give it a task on which its shortcut cannot work.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
angle = 45.0  # the least degrees between a response and the target in the last task; in [0, 90)
lr = 0.005  # the largest step size of the models that are trained on that task; in (0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
import torch.nn.functional as F

from iclbook.alignment import (
    Setup,
    Tasks,
    gradient_descent,
    held_out_tasks,
    load_aligner,
    prediction_errors,
    ranking_losses,
    simple_baselines,
    train_aligner,
)
from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    at_least,
    below,
    by_profile,
    curves,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    points,
    ratio_interval,
    recorded_sweep,
    say,
    seeded,
    show,
)

if not 0 <= angle < 90:
    raise ValueError(f"angle must be at least 0 and under 90 degrees, got {angle}")
ledger = Ledger("aligner_inside", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=20)
steps = by_profile(profile, smoke=5, laptop=500, paper=4000)
descent_steps = by_profile(profile, smoke=3, laptop=100, paper=400)

# %% [markdown]
# ## The setting
#
# We open the models of [the race](trained_alignment.ipynb) that were trained on the written recipe,
# in which response $i$ is $y_i = r_i\, Wx + (1 - r_i)\, W_i^- x$. The book keeps the weights of 16
# small ones, with 2 layers of 3 heads, and of one with the paper's 20 layers and its training. We
# study their prediction $\hat y$ after 15 examples, with one set of 256 tasks to fit our accounts and
# a fresh one to judge them.

# %%
kept = sorted(load_recording("written-2-layers").folder.glob("*.safetensors"))
kept = kept[:2] if profile == "smoke" else kept
kept.append(load_recording("written-ablations").folder / "full.safetensors")
*models, large = (load_aligner(file).to(device).requires_grad_(False) for file in kept)
GROUPS = 8  # of the fresh tasks, which give the single large model its intervals
fitting, fresh = (held_out_tasks("written", 1000 + 2 * seed + n).to(device) for n in (0, 1))


def predict(model, tasks):
    return model(tasks)[:, 15]


def apart(first, second):
    """1 − cosine, averaged over the tasks: 0 for the same direction, 1 for unrelated ones."""
    return 1 - F.cosine_similarity(first, second, dim=-1).mean(-1)


# %% [markdown]
# ## Two accounts
#
# **Gradient descent** moves the prediction towards each winner, and away from the winner that it
# expected. **A weighted average** simply trusts a response more, the higher its reward:
#
# $$
# \hat y \;\propto\; \sum_i \operatorname{softmax}(\gamma r)_i \; y_i .
# $$
#
# This is [the construction's first head](bradley_terry.ipynb) alone, with a gentle sharpness
# $\gamma$. At $\gamma = 0$ it is the mean response, and as $\gamma$ grows it copies the best. Why
# should it work? Every response is the target plus noise of size $1 - r_i$, and averaging the good
# ones cancels some of that noise.
#
# The average has one number to fit. We give descent far more freedom: its step size, its number of
# steps, whether the step grows with $\lVert x \rVert^2$, whether it starts at zero or at the mean
# response, and whether it is plain or the paper's Adam.

# %%
sharpnesses = torch.arange(0, 30.5, 0.5, device=device)


def averages(tasks):
    """A prediction for each sharpness: (candidates, tasks, 5)."""
    weights = (sharpnesses[:, None, None] * tasks.rewards[:, :15]).softmax(-1)
    return (weights[..., None] * tasks.responses[:, :15]).sum(-2)


def descend(tasks, start, rates):
    """Plain descent with several step sizes (tasks, P, 1) at once: (steps, P, tasks, 5)."""
    seen = replace(tasks, responses=tasks.responses[:, :15], rewards=tasks.rewards[:, :15])
    path = [start[:, None].repeat(1, rates.shape[1], 1)]
    for _ in range(descent_steps):
        guess = path[-1].clone().requires_grad_()
        mean_loss = ranking_losses("written", guess, seen, [15] * rates.shape[1]).sum()
        path.append(
            path[-1] - rates * torch.autograd.grad(mean_loss * seen.rewards.numel(), guess)[0]
        )
    return torch.stack(path[1:]).transpose(1, 2)


def descents(tasks):
    """A prediction for each way to run gradient descent: (candidates, tasks, 5)."""
    rates = torch.logspace(-4, 0, 9).to(device).expand(len(tasks.queries), -1)
    rates = torch.cat([rates, rates * tasks.queries.square().sum(-1, True)], 1)[..., None]
    mean = tasks.responses[:, :15].mean(1)
    plain = [descend(tasks, start, rates).flatten(0, 1) for start in (0 * mean, mean)]
    adam = [gradient_descent("written", tasks, [15], seeded(seed), steps=n) for n in (10, 25, 50)]
    return torch.cat([*plain, torch.cat(adam, 1).transpose(0, 1)])


accounts = {
    "weighted average": averages,
    "gradient descent": descents,
    "best response": lambda tasks: simple_baselines(tasks, [15])["best response"].transpose(0, 1),
    "the target itself": lambda tasks: tasks.targets[None],
}
candidates = {name: (account(fitting), account(fresh)) for name, account in accounts.items()}


def explain(outputs, groups=1):
    """For each account, its best candidate on the fitting tasks and its miss on the fresh ones."""
    to_fit, to_judge = outputs(fitting), outputs(fresh)
    for name, (on_fitting, on_fresh) in candidates.items():
        best = apart(on_fitting, to_fit).argmin().item()
        for guess, output in zip(on_fresh[best].chunk(groups), to_judge.chunk(groups), strict=True):
            yield {"account": name, "best": best, "miss": apart(guess, output).item()}


def real_descent(tasks):
    """A control whose method we know, with a step size that is not among the candidates."""
    return descend(tasks, 0 * tasks.queries, torch.full((1, 1, 1), 0.005, device=device))[-1, 0]


fits = pd.DataFrame(row for model in models for row in explain(partial(predict, model)))
large_fits = pd.DataFrame(explain(partial(predict, large), GROUPS))
control = pd.DataFrame(explain(real_descent))

# %% tags=["hide-input"]
fig, axes = figure(2, height=2.9, sharey=True)
both = pd.concat([fits.assign(model="2 layers"), large_fits.assign(model="20 layers")])
shades = {"2 layers": COLORS["second variant"], "20 layers": COLORS["transformer"]}
style = {"markersize": 5, "clip_on": False}
points(axes[0], both, "miss", "account", hue="model", palette=shades, dodge=0.3, **style)
points(axes[1], control, "miss", "account", color=COLORS["gradient descent"], **style)
for ax, title in zip(axes, ["Trained transformers", "Real descent"], strict=True):
    ax.set(title=title, xlabel="unexplained, 1 − cosine", ylabel="", xlim=(0, None))
axes[0].get_legend().remove()
fig.legend(loc="outside lower center", ncols=2)
show(
    fig,
    "What four accounts leave unexplained. For the trained transformers the weighted average leaves "
    "least. For a real run of gradient descent, gradient descent leaves least by far.",
)

# %% [markdown]
# Further left is a better account, and bars are 95% intervals: over the small models, which share
# their tasks, and over groups of tasks for the large one. The right panel is a
# control: shown a real run of gradient descent, the fit recognises it. On the left it prefers the
# average. The last row keeps us modest. Any good predictor is near the target, so an account earns
# our belief only by being nearer to the model than the target is: by sharing the model's *mistakes*.
#
# ## The verdict

# %%
miss, large_miss = (dict(list(rows.groupby("account")["miss"])) for rows in (fits, large_fits))
checks = [
    below(
        f"{name}, unexplained: average / descent",
        ratio_interval(m["weighted average"], m["gradient descent"]),
        1,
    )
    for name, m in [("2 layers", miss), ("20 layers", large_miss)]
]
ledger.claim(
    "inside.weighted-average",
    "The trained transformer computes a reward-weighted average, rather than steps of gradient "
    "descent.",
    source="ours",
    criterion="On fresh tasks, a fitted weighting of the responses by reward leaves less of its "
    "output unexplained than the best-fitting run of gradient descent.",
    checks=checks,
    partly=("in the small models", checks[:1]),
    expected="holds",
    headline=True,
    evidence="recorded",
    setting="source",
)
sharpness = sharpnesses[fits.query("account == 'weighted average'")["best"].to_list()]
squeezed = replace(fresh, rewards=0.5 + 0.1 * (fresh.rewards - 0.5))
*moved, moved_large = (
    apart(predict(model, squeezed), predict(model, fresh)).item() for model in [*models, large]
)
say(
    f"""The small models' fitted sharpness is {mean_interval(sharpness):.1f}. The average leaves
    {miss["weighted average"].mean():.3f} of their output unexplained, and the target
    {miss["the target itself"].mean():.3f}: it is a first approximation and no more. For the large model
    the two are {large_miss["weighted average"].mean():.3f} and {large_miss["the target itself"].mean():.3f}.

    A second test needs no fit. A ranking loss sees only the *order* of the rewards, so if we squeeze
    them tenfold towards ½, no run of gradient descent changes. The small models' predictions move by
    {mean_interval(moved):.3f}, and the large one's by {moved_large:.3f}."""
)

# %% [markdown]
# ## Further checks
#
# ### Which heads do it?
#
# For each head we take the attention that the predicting token pays to the 15 examples, and its rank
# correlation with their rewards. Then we make the heads above 0.8 attend evenly, and see what that
# costs on the fresh tasks. As a control, we do the same to as many heads with the lowest correlation.


# %%
def follows_reward(model, tasks):
    """Spearman's correlation of attention with reward, averaged over tasks: (layers, heads)."""
    attention, rewards = model.example_attention(tasks, 15), tasks.rewards[:, None, :15]
    ranks = [values.argsort().argsort() - 7.0 for values in (attention, rewards)]
    return F.cosine_similarity(*ranks, dim=-1).mean(1).cpu()


def inspect(model, groups=1):
    """A row for each group of the fresh tasks. The heads are chosen on the other tasks."""
    correlations = follows_reward(model, fitting)
    order = [divmod(n, model.setup.heads) for n in correlations.flatten().argsort().tolist()]
    chosen = [head for head in order if correlations[head] > 0.8]
    for parts in zip(*(part.chunk(groups) for part in vars(fresh).values()), strict=True):
        tasks = Tasks(*parts)
        row = {"correlation": follows_reward(model, tasks)[order[-1]].item(), "heads": len(chosen)}
        for name, heads in {"none": [], "reward": chosen, "control": order[: len(chosen)]}.items():
            with model.uniform_heads(heads):
                row[name] = apart(predict(model, tasks), tasks.targets).item()
        yield row


heads = pd.DataFrame(row for model in models for row in inspect(model))
large_heads = pd.DataFrame(inspect(large, GROUPS))

# %% tags=["hide-input"]
attention = models[0].example_attention(fresh, 15).cpu()
by_rank = attention.take_along_dim(fresh.rewards[None, :, None, :15].argsort().cpu(), -1).mean(1)
fig, axes = figure(2, height=2.8, sharey=True)
for layer, ax in enumerate(axes):
    for head, correlation in enumerate(follows_reward(models[0], fresh)[layer]):
        style = {"color": COLORS["transformer"], "marker": "os^"[head], "mfc": "white", "ms": 4}
        ax.plot(range(15, 0, -1), by_rank[layer, head], label=f"{correlation:.2f}", **style)
    ax.axhline(1 / 16, color=COLORS["chance"], ls=":", label="even")
    ax.set(title=f"Layer {layer + 1}", xlabel="example, by rank of reward", xticks=[1, 5, 10, 15])
    ax.legend(title="correlation", ncols=2)
axes[0].set(ylabel="mean attention")
show(fig, "The attention of each head of one model falls smoothly with the rank of the reward.")

# %% [markdown]
# These are the heads of the first small model. The construction would put all of one head's weight on rank
# 1 in layer 1, and on rank 2 in layer 2. Here the weight is spread over the best few, and
# layer 2 has not retired the winner.

# %%
checks = [
    check
    for name, rows in [("2 layers", heads), ("20 layers", large_heads)]
    for check in (
        above(f"{name}, correlation of the best head", mean_interval(rows["correlation"]), 0.8),
        at_least(
            f"{name}, error: uniform / intact", ratio_interval(rows["reward"], rows["none"]), 2
        ),
    )
]
ledger.claim(
    "inside.heads",
    "The model's heads attend by reward, and the prediction needs them.",
    source="ours",
    criterion="Some head has a rank correlation with reward over 0.8; making such heads uniform at "
    "least doubles the error.",
    checks=checks,
    partly=("in the small models", checks[:2]),
    expected="partly",
    evidence="recorded",
    setting="source",
    disclosure="Pilots on other seeds put the best head near 0.84, so we fixed 16 models, not 5. "
    "We added the large model later, and fixed its checks before opening it.",
)
say(
    f"""{(heads["heads"] > 0).sum()} of the {len(heads)} small models have such a head, and all count. The
    control multiplies their error by {ratio_interval(heads["control"], heads["none"]):.2f}. The large model has
    {large_heads["heads"][0]} such heads. Making them uniform takes its error from {large_heads["none"].mean():.3f}
    to {large_heads["reward"].mean():.3f}, where the mean response has {apart(fresh.responses[:, :15].mean(1), fresh.targets):.3f}.
    A head that attends evenly still averages, so the mean response marks about how much can be lost."""
)

# %% [markdown]
# The large model needs these heads too. But it starts from a higher error than the small ones, so its
# ratio lies at our threshold of 2, and the data cannot say on which side.
#
# ### A task that copying cannot solve
#
# Perhaps the model averages only because our task lets it: the best response is almost the answer.
# So let every response lie at least 45° from the target, with more reward the nearer it is. The
# responses spread evenly to both sides, so their mean says nothing, and the *bad* ones tell as much
# as the good. We train new models on this, with the same loss.


# %%
def distant_tasks(count, generator):
    queries, targets = torch.randn(2, count, 5, generator=generator)
    targets = targets * queries.norm(dim=-1, keepdim=True)  # distributed as Wx
    rewards = torch.rand(count, 20, generator=generator)
    along = F.normalize(targets, dim=-1)[:, None]
    across = torch.randn(count, 20, 5, generator=generator)
    across = F.normalize(across - (across * along).sum(-1, keepdim=True) * along, dim=-1)
    cosine = (2 * rewards[..., None] - 1) * math.cos(math.radians(angle))
    directions = cosine * along + (1 - cosine**2).sqrt() * across
    return Tasks(queries, targets.norm(dim=-1)[:, None, None] * directions, rewards, targets)


shots = [2, 3, 5, 7, 10, 15, 19]


def train_and_test(run):
    setup = Setup(layers=2, steps=steps, lr=lr, seed=run)
    model = train_aligner(setup, draw=distant_tasks, device=device).requires_grad_(False)
    tasks = distant_tasks(256, seeded(run, "test")).to(device)
    guesses = {
        "trained on this task": model(tasks)[:, shots],
        "trained on the old task": models[run % len(models)](tasks)[:, shots],
        "best response": simple_baselines(tasks, shots)["best response"],
        "gradient descent": gradient_descent("written", tasks, shots, seeded(run, "start")),
    }
    return pd.concat(
        prediction_errors(y, tasks, shots).assign(method=m) for m, y in guesses.items()
    )


grid = {"run": range(seed * runs, (seed + 1) * runs)}
distant, evidence = recorded_sweep("aligner-distant", train_and_test, grid, fresh=1)

# %% tags=["hide-input"]
fig, ax = figure(height=3.5)
colors = ["transformer", "second variant", "baseline", "gradient descent"]
palette = {
    method: COLORS[color] for method, color in zip(distant["method"].unique(), colors, strict=True)
}
curves(ax, distant, "shots", "cosine", hue="method", palette=palette)
ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
ax.set(xlabel="examples seen", ylabel="error, 1 − cosine", ylim=(0, 1.05), xticks=shots)
ax.legend(loc="upper right", bbox_to_anchor=(1, 0.95))
show(
    fig,
    "Error against the number of examples when all responses are far from the target. Copying stays "
    "high. A transformer trained on this task falls far below it, and gradient descent lower still.",
)

# %%
last = distant.query("shots == 15").pivot(index="run", columns="method", values="cosine")
share = ratio_interval(last["trained on this task"], last["best response"])
ledger.claim(
    "inside.beyond-copying",
    "Where no response is near the target, a trained transformer beats copying the best one.",
    source="ours",
    criterion="Its error after 15 examples is under half of copying's.",
    checks=[below("error, transformer / copying", share, 0.5)],
    expected="holds",
    evidence=evidence,
    setting="source",
)
old = ratio_interval(last["trained on the old task"], last["best response"])
say(
    f"""For the models of the old task the ratio is {old:.2f}.
    Gradient descent, which needs no training, has an error of
    {last["gradient descent"].mean():.3f} against the new models' {last["trained on this task"].mean():.3f}."""
)

# %% [markdown]
# So a transformer can do more than copy, when its tasks ask for more. What it learns is a method
# for the tasks that it was trained on, and not the general optimiser of the construction.
#
# ## What differs from the source
#
# - **All three claims are ours.** Wang et al. compare errors, and do not open their trained model.
#   Their theorems say that gradient descent *can* be built, which nothing here contradicts.
# - **We compare directions.** Neither account has to get the length of $\hat y$ right.
# - **These models know one recipe**, and the small ones were trained with [aids](ablations.ipynb).
#   They say nothing about what a language model does with a critic's words.
#
# ## Exercises
#
# **1. Medium.** Let all responses have one length, and start at $Wx = 0$. Show that the first step
# of gradient descent is itself a weighted sum of the responses. How do its weights differ from ours?
#
# <details><summary>Solution</summary>
#
# All scores are equal, so contest $k$ expects the mean of its $N - k + 1$ responses. The response of
# rank $j$ gets the weight $2\eta\,\big(1 - \sum_{k \le j} 1/(N - k + 1)\big)$. These weights depend
# on the rank alone, and add up to zero: bad responses repel. Ours depend on the reward's value, and
# are all positive.
#
# </details>
#
# **2. Medium, with code.** Write `signed(tasks)`, which weights the first 15 responses by
# $r_i - \frac12$. On the last tasks above it should beat every average:
# `assert apart(signed(tasks), tasks.targets) < apart(averages(tasks), tasks.targets).min()`.
#
# <details><summary>Solution</summary>
#
# ```python
# def signed(tasks):
#     return ((tasks.rewards[:, :15, None] - 0.5) * tasks.responses[:, :15]).sum(1)
# ```
#
# A bad response points away from the target, so its negative is as useful as a good response.
#
# </details>
#
# Knobs worth turning: `angle` (at 0, copying does far better) and `lr`.
