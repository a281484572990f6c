# %% [markdown]
# # Do real heads match and copy?
#
# [Part II's classifier](icl_mechanism.ipynb) has one trick: look at the examples that are like the
# query, and copy their label. A language model was never trained on that task, and has hundreds of
# heads. We look for the trick among them, and then take it away to see whether the model needed it.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # to judge in place of the recorded runs: a model like GPT-2, Pythia or Llama
draws = 0  # of the live run (0: 10 for a `model`). From 10 on, it is judged; in [0, ∞)
size = 0  # sets of examples in a draw (0: the profile's); in [0, ∞)

# %%
from random import Random

import pandas as pd
import torch

from iclbook.icl import (
    OneLayer,
    PromptSource,
    balanced_tasks,
    draw_patterns,
    evaluate,
    matching_attention,
    run_generators,
    train,
    unseen_tasks,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    by_profile,
    curves,
    difference_interval,
    figure,
    mean_interval,
    points,
    say,
    show,
    show_table,
    steer,
)
from iclbook.pretrained import ablated, activity, attention, classification, read, start_trial

ledger = Ledger("real_matching", profile, seed)
draws = draws or (10 if model else by_profile(profile, smoke=1, laptop=1, paper=9))
model = model or "HuggingFaceTB/SmolLM2-135M"
size = size or by_profile(profile, smoke=1, laptop=2, paper=10)
toy_runs, toy_steps = by_profile(profile, smoke=(2, 20), laptop=(5, 1000), paper=(20, 1500))
trial = start_trial(model, draws=draws, size=size, seed=seed, device=device)

# %% [markdown]
# ## The setting
#
# Part II's inputs were a *pattern* plus noise. Here a pattern is a class of words, such as foods or
# vehicles, and the noise is the choice of a word. As before, a task picks two of six classes. Each gets a
# random letter, and together they make up a share $\alpha$ of the 20 examples. The others carry either
# letter. The query is a *new* word of one of the two classes, so there is no line to repeat. Read this
# prompt down its columns.

# %%
prompts, matches = classification(Random(seed), "judging", alpha=0.8)
prompt, matches = prompts[0], torch.tensor(matches[0])
*examples, query = (line.strip() for line in prompt.text.strip().splitlines())
show_table(pd.DataFrame([examples[start::5] for start in range(5)], columns=[""] * 4))
say(f"Then comes `{query}`, and the right answer is `{prompt.options[0].strip()}`.")

# %% [markdown]
# ## What to look for
#
# In the toy model an example is one token, which holds both the input and its label. In text they are
# two, and the label comes second. It can have read its word in an early layer, so a later head may
# match on the *label's* token, and copy from the same place. With 8 matches among 20 examples, a head
# with no preference gives them 40% of its attention to labels, and Part II's would give them nearly all.
#
# ## The measurement in code
#
# `attention` gives the last token's attention to each word of the examples. We score a head by how much
# more it gives to the matching labels than an even spread would.

# %%
if trial.model:
    to_labels = attention(trial.model, [prompt])[0, :, :, 1::2]  # (layers, heads, examples)
    excess = to_labels[..., matches].sum(-1) - matches.float().mean() * to_labels.sum(-1)

# %% tags=["hide-input"]
if trial.model:
    fig, ax = figure(height=3.4)
    ax.set_xticks(range(len(examples)), examples, rotation=90)
    ax.set(ylabel="attention to the label", xlim=(-0.6, len(examples) - 0.4))
    ax.set_ylim(0, 1.05 * to_labels[range(len(excess)), excess.argmax(1)].max())
    colors = [COLORS["transformer" if match else "chance"] for match in matches]

    def at_layer(layer):
        head = excess[layer - 1].argmax()
        ax.bar(range(len(examples)), to_labels[layer - 1, head], color=colors)
        ax.set_title(f"From “{query}”, head {head + 1} of layer {layer} (live)")

    steer(
        fig,
        at_layer,
        "layer",
        range(1, len(excess) + 1, max(len(excess) // 8, 1)),
        "The attention of one layer's best head to each label of one prompt. The labels of the "
        "query's class are blue.",
        start=int(excess.amax(1).argmax()) + 1,
    )
    say(
        "Blue labels are those of the query's class. Move through the layers: where does matching start?"
    )

# %% [markdown]
# To *ablate* a head, we replace its output at the last token by its mean over other prompts. It then
# writes what it usually writes, whatever this prompt says. Zero would be a value that later layers
# have never seen. Here we ablate this prompt's 12 best heads:

# %%
if trial.model:
    best = excess >= excess.flatten().topk(12).values[-1]
    means = activity(trial.model, classification(Random(seed), "choosing")[0]).heads
    whole = read(trial.model, [prompt])
    with ablated(trial.model, best, means):
        without = read(trial.model, [prompt])
    chances = [reading.options.softmax(1)[0, 0].item() for reading in (whole, without)]
    show_table(pd.DataFrame({"model": ["whole", "ablated"], "right letter's share": chances}))

# %% [markdown]
# ## The experiment
#
# That was unfair: among hundreds of heads, some will suit any one prompt by luck. So the study picks
# the best 5% on six classes (animals, colours and so on), and tests them on six others. Each of its
# *draws* has fresh prompts, and a fresh control: as many other heads, from the same layers.

# %%
runs = ["real-matching-360m", "real-matching-135m", "real-matching-gpt2"]
evidence = trial.evidence("matching", runs)

generators = run_generators(seed, "toy", toy_runs)
patterns, seen = draw_patterns(generators), balanced_tasks(6, per_pattern=3)
toy = OneLayer(patterns.width, generators)
train(toy, PromptSource(patterns, seen), generators, steps=toy_steps)
toy_tests = {
    alpha: PromptSource(patterns, unseen_tasks(6, seen), alpha=alpha).draw(500, generators)
    for alpha in evidence["accuracy"].alpha.unique()
}

# %% tags=["hide-input"]
heads = evidence["heads"]
fig, (left, right) = figure(2, height=3.6, width_ratios=[3, 2])
grid = heads.pivot(index="head", columns="layer", values="excess")
fig.colorbar(left.pcolormesh(grid.columns, grid.index, grid, cmap="Blues", vmin=0), ax=left)
left.plot("layer", "head", ".", data=heads[heads.chosen], color=COLORS["control"], label="chosen")
left.set(xlabel="layer", ylabel="head")
left.locator_params(integer=True)
left.set_title(f"Scores in {evidence.judged}")
toy_looks = pd.DataFrame(
    {"heads": "toy", "to_matches": matching_attention(toy, toy_tests[0.8]).numpy()}
)
looks = pd.concat([toy_looks, evidence["attention"].replace({"matching": "chosen"})])
points(right, looks, "heads", "to_matches", color=COLORS["transformer"])
right.axhline(0.4, ls=":", color=COLORS["chance"])
right.set(
    ylabel="share of attention on matches", xlabel="heads", ylim=(0, 1.03), title="On new classes"
)
show(
    fig,
    "Left: each head's score, with a dot on the chosen ones. Right: the share of attention on "
    "matching examples for the toy model, the chosen heads and other heads of their layers.",
)

# %% [markdown]
# On the left, dots mark the chosen heads. Nearly all are in the second half of the model, as if the
# first had to work out what the words mean, and carry that to the labels. On the right the dotted line is an even
# spread. The chosen heads keep their preference on classes that played no part in choosing them,
# though it is much softer than the toy's.
#
# Attention alone does not show that the answer depends on it. Now we ablate.

# %% tags=["hide-input"]
accuracy = evidence["accuracy"]
fig, (left, right) = figure(2, height=3.4, sharey=True)
order = ["none", "other", "matching"]
points(left, accuracy.query("alpha == 0.8"), "ablated", "accuracy", order=order, color="C0")
left.set(xlabel="heads ablated", ylabel="accuracy", ylim=(0.4, 1.02))
toy_accuracy = pd.concat(
    evaluate(toy, tests).eval("accuracy = 1 - error").assign(alpha=alpha)
    for alpha, tests in toy_tests.items()
)
curves(right, toy_accuracy, "alpha", "accuracy", color=COLORS["theory"], ls="--", label="toy model")
intact = accuracy.query("ablated == 'none'")
curves(right, intact, "alpha", "accuracy", color="C0", marker="o", label=evidence.judged)
right.set(xlabel="share of relevant examples, α")
right.legend(loc="lower right", bbox_to_anchor=(1, 0.17))
for ax in (left, right):
    ax.axhline(0.5, ls=":", color=COLORS["chance"])
show(
    fig,
    "Left: accuracy with no heads ablated, with other heads, and with the matching heads. Right: "
    "accuracy against the share of relevant examples, for the toy model and the real one.",
)

# %% [markdown]
# The dotted line is chance. On the right, both models gain from relevant examples. Sharp attention
# needs only one match, so the toy suffers mostly when there is none. A soft preference needs many, to
# outweigh the random labels around them.
#
# The same study in other models, with the live run's few prompts last:

# %% tags=["hide-input"]
shares = evidence.of_all("attention").query("heads == 'matching'").groupby("model", sort=False)
scores = evidence.of_all("accuracy").query("alpha == 0.8")
scores = scores.pivot_table("accuracy", "model", "ablated", sort=False)[order]
scores.columns = ["accuracy", "without other heads", "without the chosen"]
table = pd.concat([shares.to_matches.mean().rename("on matches"), scores], axis="columns")
show_table(table.map("{:.0%}".format).reset_index())

# %% [markdown]
# ## The verdict

# %%
chosen = evidence["attention"].query("heads == 'matching'")
ledger.claim(
    "real.matching-heads",
    "A pretrained model has heads that attend to the labels of the examples in the query's class.",
    criterion=f"In {evidence.judged}, heads chosen on one vocabulary give matching examples at least "
    "1.5 times their share of the attention to labels, on another.",
    checks=[
        at_least("times their share", mean_interval(chosen.to_matches / chosen.even_share), 1.5)
    ],
    expected="fails",
    headline=True,
    **evidence.card,
)

# %% [markdown]
# The miss is narrow: the bar is a share of 60%, which GPT-2 clears easily, but we had named the model
# to judge beforehand. Its chosen heads do prefer matches, on words that they were not chosen on, and the
# next check shows that the answer depends on them. But their preference is a tilt, where Part II's head
# makes a selection.

# %% [markdown]
# ### Further checks

# %%
by_draw = accuracy.pivot(index="draw", columns=["ablated", "alpha"], values="accuracy")
extra_cost = difference_interval(by_draw["other", 0.8], by_draw["matching", 0.8])
ledger.claim(
    "real.matching-causal",
    "Those heads carry the task.",
    criterion=f"In {evidence.judged}, ablating the top 5% costs at least 0.05 more accuracy than "
    f"ablating as many other heads of the same layers, over {len(by_draw)} draws.",
    checks=[at_least("extra cost", extra_cost, 0.05)],
    expected="holds",
    **evidence.card,
)
relevance = difference_interval(by_draw["none", 0.8], by_draw["none", 0.4])
ledger.claim(
    "real.relevance",
    "More relevant examples give a lower error.",
    criterion=f"In {evidence.judged}, the error is lower at α = 0.8 than at 0.4, at equal length.",
    checks=[above("fall of the error", relevance, 0)],
    expected="inconclusive",
    **evidence.card,
)
from_few = difference_interval(by_draw["none", 0.8], by_draw["none", 0.2])
say(
    f"""Some pairs of classes are much harder than others, and each α drew its own, so the draws vary widely.
    From α = 0.2 to 0.8, which is not the criterion, the error falls by {from_few:.2f}."""
)

# %% [markdown]
# ## What differs from the source
#
# - **These claims are ours**, and the finding is not new. [Olsson et al.](https://arxiv.org/abs/2209.11895)
#   describe *induction heads*, which continue a sequence as it went before.
#   [Crosbie and Shutova](https://aclanthology.org/2025.findings-naacl.283) ablate them in few-shot
#   tasks, and [Lean Wang et al.](https://arxiv.org/abs/2305.14160) find that labels gather their
#   example's meaning. What we add is Part II's task and measure, in both kinds of model.
# - **We count only attention to labels.** A real head also parks much of it on the first token.
# - **We choose at most half of a layer's heads**, so that the control has as many to take.
# - **The counts are exact.** Part II draws each example at random. Here both classes have $10\alpha$
#   examples, and each letter occurs ten times, so counting letters tells nothing.
#
# ## Exercises
#
# **1. Medium.** A head gives each matching label $w$ times the weight of any other label. What share of
# its attention do the matches get at $\alpha = 0.8$? Which $w$ just meets the headline's criterion?
#
# <details><summary>Solution</summary>
#
# They get $8w/(8w + 12)$, which is $1.5 \times 0.4$ at $w = 2.25$. That is a gap of only 0.8 between
# the scores inside the softmax. A share of 0.9 would take $w = 13.5$.
#
# </details>
#
# **2. In code.** Let one head answer alone, by copying labels in proportion to its attention.


# %%
def my_copy(weights, labels):
    """The probability of label +1, for attention `weights` to the examples and `labels` of ±1."""
    # Your code goes here.


cases = [([0.1, 0.3, 0.1], [1, 1, -1]), ([0.02, 0.06], [1, -1]), ([0.2, 0.2], [-1, -1])]
exercise = Exercise([tuple(map(torch.tensor, case)) for case in cases], [0.8, 0.25, 0.0])
exercise.check(my_copy)


# %% tags=["solution"]
def solution(weights, labels):
    return weights[labels == 1].sum() / weights.sum()


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: change `seed` to steer through another prompt, or name another `model`. Every
# figure and claim is then about it, and `size = 10` narrows the intervals.
