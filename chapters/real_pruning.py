# %% [markdown]
# # Can a real model's small neurons go?
#
# In [Part II](icl_pruning.ipynb), training left some neurons small and silent, and deleting them cost
# nothing. If that carried over, a look at the weights would tell which parts of a language model to
# throw away. We try it, and keep two accounts: of what the model learns from its prompt, and of the
# facts that it has stored.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # to judge in place of the recorded runs: a model like GPT-2, Pythia or Llama
draws = 0  # of the live run (0: 10 for a `model`). From 10 on, it is judged; in [0, ∞)
size = 0  # sets of examples in a draw (0: the profile's); in [0, ∞)

# %%
from random import Random

import numpy as np
import pandas as pd
import torch

from iclbook.icl import (
    OneLayer,
    PromptSource,
    balanced_tasks,
    draw_patterns,
    evaluate,
    prune,
    pruning_ranks,
    run_generators,
    train,
    unseen_tasks,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    below,
    by_profile,
    curves,
    difference_interval,
    figure,
    mean_interval,
    say,
    seeded,
    show,
    show_table,
    steer,
)
from iclbook.pretrained import (
    activity,
    classification,
    neuron_norms,
    pruned,
    read,
    recall,
    start_trial,
)

ledger = Ledger("real_pruning", profile, seed)
draws = draws or (10 if model else by_profile(profile, smoke=0, laptop=0, paper=9))
model = model or "HuggingFaceTB/SmolLM2-135M"
size = size or by_profile(profile, smoke=1, laptop=1, paper=4)
toy_runs, toy_steps = by_profile(profile, smoke=(2, 20), laptop=(5, 1500), paper=(20, 1500))
trial = start_trial(model, draws=draws, size=size, seed=seed, device=device)

# %% [markdown]
# ## The setting
#
# A neuron of a Llama-like model reads the layer's input $x$ through two rows of weights, and writes
# through a third. It adds
#
# $$
# \operatorname{SiLU}(g \cdot x)\,(u \cdot x)\; d .
# $$
#
# Halving $u$ and doubling $d$ changes nothing, so no one row says how large the neuron is. We take
# the product $\lVert g\rVert\,\lVert u\rVert\,\lVert d\rVert$ as its *norm*. Its *use* is the typical
# length of what it actually adds, on prompts like ours. In the toy model the two agree, since a neuron
# grows only by firing. Nothing makes them agree in a model that has learned many tasks.
#
# We prune the same share of every layer, with no retraining, and ask two kinds of question.
#
# - **Classification** is [the last chapter's task](real_matching.ipynb), with 12 examples, all of
#   them relevant. Its letters are random, so the answer must come from the prompt.
# - **Recall** shows two countries with their capitals, or their languages, and then a third. The
#   answer is not in the prompt, and must beat that of another country.
#
# Both have two options, so chance is a half.
#
# ## The mechanism in code
#
# Inside a `pruned` block the marked neurons give zero. Afterwards the model is whole again. Here the
# live model loses a tenth of each layer, in three ways. We watch the probability of the right word, on
# one task of classification and on the capital of France.

# %%
random = Random(seed)
labelled, _ = classification(random, "choosing", alpha=1, examples=12)
capital = [recall(random, "choosing", "France", "capital")]


def probabilities():
    readings = {"label": read(trial.model, labelled), "Paris": read(trial.model, capital)}
    return {name: f"{one.options[:, 0].exp().mean():.0%}" for name, one in readings.items()}


if trial.model:
    norms = neuron_norms(trial.model)  # (layers, neurons)
    orders = {
        "smallest": norms,
        "least used": activity(trial.model, labelled + capital).use,
        "random": torch.rand(norms.shape, generator=seeded(seed, "random order")),
    }
    rows = [{"pruned": "none", **probabilities()}]
    for name, scores in orders.items():
        with pruned(trial.model, scores < scores.quantile(0.1, dim=1, keepdim=True)):
            rows.append({"pruned": name, **probabilities()})
    show_table(pd.DataFrame(rows))

# %% [markdown]
# That is one mask, with the use measured on the very prompts that test it. The study measures it on other
# words, and takes ten *draws*, each with fresh prompts and a fresh random mask.

# %% [markdown]
# ## Are there two kinds of neuron?
#
# We train Part II's model again, to have it beside the real one.

# %%
runs = ["real-pruning-360m", "real-pruning-135m", "real-pruning-gpt2"]
evidence = trial.evidence("pruning", runs, live=draws > 0)
layers = evidence["layers"].set_index("layer")

generators = run_generators(seed, "toy", toy_runs)
patterns, seen = draw_patterns(generators), balanced_tasks(6, per_pattern=3)
toy = OneLayer(patterns.width, generators, neuron_scale=0.01, random_signs=True)
train(toy, PromptSource(patterns, seen), generators, steps=toy_steps)
toy_tests = PromptSource(patterns, unseen_tasks(6, seen)).draw(500, generators)

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.3, sharey=True)
toy_norms = toy.w_o[0].detach().norm(dim=-1).sort().values
left.plot(np.linspace(0, 100, len(toy_norms)), toy_norms / toy_norms.median(), ".", color="C0")
left.set(title="The toy model", ylabel="norm, as a multiple of the median", ylim=(0, 2))
for ax in (left, right):
    ax.set(xlabel="percentile of the norm", xlim=(-3, 103))


def at_layer(layer):
    rows = evidence["norms"].query("layer == @layer")
    right.plot(rows.percentile, rows.norm, ".", color="C0")
    right.set_title(f"{evidence.judged}, layer {layer}")


steer(
    fig,
    at_layer,
    "layer",
    np.unique(np.linspace(1, len(layers), 10).round().astype(int)).tolist(),
    "The norms of a layer's neurons, in rising order, in the toy model and in the real one.",
    start=(len(layers) + 1) // 2,
)

# %% [markdown]
# Two groups show as a jump, which the toy has. Move through the real model's layers and look for one.
# A smooth curve means that “the small neurons” are only the low end of one crowd.
#
# ## Cutting

# %% tags=["hide-input"]
palette = {
    "smallest first": COLORS["transformer"],
    "least used first": COLORS["second variant"],
    "random": COLORS["baseline"],
}
accuracy = evidence["accuracy"]
uncut = accuracy.query("rule == 'none'")
cuts = pd.concat([accuracy[accuracy.rule.isin(palette)], *(uncut.assign(rule=r) for r in palette)])
toy_cuts = pd.concat(
    evaluate(
        prune(
            toy, pruning_ranks(toy, rule, generators=generators) < len(toy_norms) * percent // 100
        ),
        toy_tests,
    ).assign(rule=rule, percent=percent)
    for rule in ["smallest first", "random"]
    for percent in cuts.percent.unique()
).eval("margin = 1 - hinge")
fig, axes = figure(2, rows=2, height=5.4, sharex=True)
panels = {
    "Toy: classification": (toy_cuts, "margin"),
    "Real: classification": (cuts.query("task == 'classification'"), "accuracy"),
    "Real: recall": (cuts.query("task == 'recall'"), "accuracy"),
    "Real: recall, from all words": (cuts.query("task == 'recall'"), "first_choice"),
}
for ax, (title, (rows, score)) in zip(axes.flat, panels.items(), strict=True):
    curves(ax, rows.reset_index(), "percent", score, hue="rule", palette=palette, marker="o")
    ax.axhline(0.5 * (score == "accuracy"), ls=":", color=COLORS["chance"])
    ax.set(title=title, xlabel="neurons pruned (%)", ylabel="accuracy", ylim=(-0.05, 1.05))
    ax.get_legend().remove()
axes[0, 0].set(ylabel="1 − hinge loss")
fig.legend(*axes[1, 1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(fig, f"Accuracy against the share of neurons pruned, in the toy model and {evidence.judged}.")

# %% [markdown]
# The dotted line is chance. The last panel is stricter than the third: the right word must be the likeliest
# of the whole vocabulary.
#
# The toy hardly makes a mistake at these rates, so we show its margin. There smallest first is the safe
# order. In the real model it is the *worst*, and a tenth is enough to wreck both tasks. Yet the model does
# have neurons to spare. Ranked by use, a fifth can go at little cost.
#
# ## Which neurons do the damage?
#
# We prune the smallest tenth of one layer at a time, on other countries than those above, and see how
# far the right answer's log-probability falls.

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.2)
left.bar(layers.index, layers.damage, color="C0", lw=0)
left.set(xlabel="layer", ylabel="fall in log-probability", title="What losing them costs")
right.bar(layers.index, 100 * layers.work, color="C0", lw=0)
right.axhline(10, ls="--", lw=1, color=COLORS["theory"])
right.set(xlabel="layer", ylabel="share of the squared use (%)", title="How much they write")
show(fig, "For each layer: the cost of pruning its smallest tenth, and their share of its output.")

# %% [markdown]
# On the right, the dashed line is what an average tenth would write. In most layers the smallest neurons
# write *more*: small weights do not mean an idle neuron. On the left, one layer stands out. What the
# first layer gets wrong, every later one has to read.
#
# The tables try two repairs: holding the small neurons at their means, which keeps any constant that they
# supply, and sparing the *fragile* layers, whose fall is over 0.25. In the 360M model the first does not
# help. The second saves much of recall, but little of classification, so the harm is not all in one place.
# GPT-2 suffers much less, though it too classifies better after a random cut.

# %% tags=["hide-input"]
tenth = evidence.of_all("accuracy").query("percent <= 10")
for task in ["classification", "recall"]:
    table = tenth[tenth.task == task].pivot_table("accuracy", "rule", "model", sort=False)
    table.columns = table.columns.str.removeprefix("SmolLM2-").rename(None)
    show_table(table.map("{:.0%}".format).rename_axis(f"{task}, 10% pruned").reset_index())

# %% [markdown]
# ## The verdict

# %%
by_draw = accuracy.set_index(["task", "rule", "percent", "draw"]).sort_index()
solved = by_draw.accuracy["classification"]
ledger.claim(
    "real.small-is-free",
    "Pruning the neurons with the smallest weights is nearly free in a pretrained model too.",
    criterion=f"In {evidence.judged} with 10% pruned, in-context accuracy falls by under 0.02, and by "
    f"less than under {accuracy.draw.nunique()} random masks.",
    checks=[
        below("fall", difference_interval(solved["none", 0], solved["smallest first", 10]), 0.02),
        above(
            "lead over random",
            difference_interval(solved["smallest first", 10], solved["random", 10]),
            0,
        ),
    ],
    expected="fails",
    headline=True,
    **evidence.card,
)

# %% [markdown]
# ### Further checks
#
# **Two groups.** As in Part II, we split the logarithms of a layer's norms into two clusters.

# %%
split = (layers.rarer >= 0.05) & (layers.ratio >= 3)
ledger.claim(
    "real.two-groups",
    "A pretrained model's neurons split into two groups by norm.",
    criterion=f"In most layers of {evidence.judged}, each cluster has at least 5% of the neurons, and "
    "their median norms differ at least 3-fold.",
    checks=[above("share of layers that split", split.mean(), 0.5)],
    expected="fails",
    **evidence.card,
)
say(f"In the median layer, the two clusters differ {layers.ratio.median():.2f}-fold.")

# %% [markdown]
# **Facts go first.** The tasks start from different accuracies, so we ask what share of its lead over
# chance each one keeps.


# %%
def kept(task, score, chance):
    lead = by_draw[score][task] - chance
    return lead["random", 20] / max(lead["none", 0].mean(), 0.01)


def extra_share(*measure):
    return difference_interval(kept("classification", *measure), kept("recall", *measure))


has_leads = all(mean_interval(rows.accuracy).low > 0.5 for _, rows in uncut.groupby("task"))
ledger.claim(
    "real.recall-first",
    "Pruning costs stored facts before it costs learning in context.",
    criterion=f"In {evidence.judged} with 20% pruned at random, recall keeps a smaller share of its "
    "gain over chance than classification does.",
    checks=[above("classification's share minus recall's", extra_share("accuracy", 0.5), 0)],
    partly=(
        "only if an answer must be the likeliest of all words",
        [above("the same, among all words", extra_share("first_choice", 0), 0)],
    ),
    out_of_scope=None
    if has_leads
    else "The whole model is not clearly above chance on both tasks.",
    expected="partly",
    disclosure="The score among all words was added after a pilot of the 135M model, on other words.",
    **evidence.card,
)

# %% [markdown]
# The answer depends on what it means to keep a fact. A pruned model still ranks the right capital over
# another one, after it has stopped *saying* it. By the first measure recall outlasts classification, and
# by the second it goes first.

# %% [markdown]
# ## What differs from the source
#
# - **These claims are ours.** Part II's theorem is about one layer, trained on one task from a small
#   start. It says nothing of a language model, and nothing here counts against it.
# - **Facts against prompts is a known contrast.** [Jin et al.](https://arxiv.org/abs/2310.04680) find
#   that pruning single weights of far larger models harms recall long before learning in context. We
#   remove whole neurons, and add Part II's test for two groups.
# - **Our two tasks are not equally hard**, and classification also needs stored knowledge: that a taxi
#   is a vehicle.
# - **GPT-2's neurons have two rows**, so their norm is a product of two.
#
# ## Exercises
#
# **1. Easy.** A neuron has a tiny norm, and yet writes the longest vector of its layer. How can that be?
#
# <details><summary>Solution</summary>
#
# The norm ignores the input. If $x$ is very large in one direction, and $g$ and $u$ both point that way,
# then the output grows with the *square* of that size. Weights that read a large input need not be large.
#
# </details>
#
# **2. In code.** Measure the *use* of a layer's neurons.


# %%
def my_use(activations, d):
    """Each neuron's root-mean-square output length, for (tokens, neurons) and d (neurons, width)."""
    # Your code goes here.


generator = seeded(seed, "exercise")
cases = [[torch.randn(shape, generator=generator) for shape in [(9, m), (m, 4)]] for m in (3, 6)]
lengths = [(activations[..., None] * d).norm(dim=-1) for activations, d in cases]
exercise = Exercise(cases, [one.square().mean(0).sqrt() for one in lengths])
exercise.check(my_use)


# %% tags=["solution"]
def solution(activations, d):
    return activations.square().mean(0).sqrt() * d.norm(dim=1)


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: name another `model`. Every figure and claim is then about it, and `size = 4`
# narrows the intervals. With `draws = 1` it is only added to the tables.
