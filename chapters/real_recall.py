# %% [markdown]
# # Does a real model recall by pairs?
#
# [Part IV's model](recall_pairs.ipynb) works out a relation from two examples by weighing each
# subject like its answer. That lets its memory tell which words belong together. A language model
# does the same task with ease. We find the heads that matter most, and see where they look.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # to judge in place of the recorded runs: a model like GPT-2, Pythia or Llama
draws = 0  # of the live run (0: 10 for a `model`). From 10 on, it is judged; in [0, ∞)
size = 0  # a draw asks both relations of 4 × `size` countries (0: the profile's); in [0, ∞)

# %%
from random import Random

import pandas as pd
import torch

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    at_most,
    below,
    by_profile,
    difference_interval,
    figure,
    load_recording,
    mean_interval,
    points,
    proportion_interval,
    ratio_interval,
    say,
    show,
    show_table,
)
from iclbook.pretrained import activity, head_effects, read, recall, start_trial

ledger = Ledger("real_recall", profile, seed)
draws = draws or (10 if model else by_profile(profile, smoke=1, laptop=1, paper=9))
model = model or "HuggingFaceTB/SmolLM2-135M"
size = size or by_profile(profile, smoke=1, laptop=1, paper=5)
trial = start_trial(model, draws=draws, size=size, seed=seed, device=device)

# %% [markdown]
# ## The setting
#
# The subjects are countries, and the two relations are *capital* and *language*. A prompt never names
# its relation, and no example has the query's answer. So the prompt has to say *which* fact is wanted,
# and the weights have to supply it.

# %%
random = Random(seed)
prompts = {one: recall(random, "choosing", "France", one) for one in ["capital", "language"]}
show_table(pd.DataFrame({name: one.text.strip().splitlines() for name, one in prompts.items()}))
if trial.model:
    chances = read(trial.model, list(prompts.values())).options.exp()
    say(
        f"The live model gives “Paris” a probability of {chances[0, 0]:.2f} after the first prompt, "
        f"and {chances[1, 1]:.2f} after the second."
    )

# %% [markdown]
# ## What to look for
#
# The toy has one layer, so a token knows nothing of its neighbour. All that reaches the memory is a
# weighted sum, and equal weights are the only way to mark a pair. A deep model has another way. By
# its middle layers, an answer's token has already read its subject, and may hold the relation
# outright. A head could then fetch it from the answers alone. The two ways predict different
# attention: equal for a subject and its answer, or nearly all on the answer.
#
# ## The measurement in code
#
# Heads that merely look at the examples need not matter. So we choose them by their effect. We
# [ablate](real_matching.ipynb) each head to its mean over *both* relations, and see how much of the
# right answer's lead over the other relation's answer goes.

# %%
if trial.model:
    means = activity(trial.model, list(prompts.values())).heads
    effects = head_effects(trial.model, prompts["capital"], means)  # (layers, heads)
    layer, head = torch.unravel_index(effects.argmax(), effects.shape)
    say(
        f"Head {head + 1} of layer {layer + 1} has the largest effect on the first prompt: "
        f"{effects.max():.2f} in logits. The median size of an effect is {effects.abs().median():.3f}."
    )

# %% [markdown]
# ## The experiment
#
# The study takes the five heads with the largest mean effect, which we call the *carriers*, and tests
# them on other countries. We count only facts that the model knows: asked “The capital of … is”, it
# prefers the right answer to all others on our list. With examples, an answer is right only if its
# first token is the likeliest of the whole vocabulary.

# %%
evidence = trial.evidence("recall", ["real-recall-360m", "real-recall-135m"])
answers = evidence.of_all("answers").merge(evidence.of_all("facts")).query("known")
conditions = {
    "two_examples": "two examples",
    "other_examples": "the other relation's",
    "without_carriers": "without the carriers",
    "without_others": "without five others",
}

# %% tags=["hide-input"]
table = answers.groupby("model", sort=False)[list(conditions)].mean().rename(columns=conditions)
table.insert(0, "facts known", evidence.of_all("facts").groupby("model").known.mean())
show_table(table.map("{:.0%}".format).reset_index())

# %% [markdown]
# The examples decide which fact comes out: under the other relation's, the wanted answer all but
# vanishes. The last two columns are a caution. Each carrier adds to the right answer's lead, but the 360M
# model is as accurate without all five. It holds the relation in many places, and we see only the
# strongest heads. The 135M model does depend on its five.
#
# Now for where the carriers look, beside the trained toy model of Part IV.

# %% tags=["hide-input"]
places = {"s1": "subject 1", "a1": "answer 1", "s2": "subject 2", "a2": "answer 2"}
toy = load_recording("recall-memories").tables["models"].query("variant == 'constructed'")
toy_looks = toy.query("prompts == 256")[["v1", "v2", "v3", "v4"]].to_numpy().reshape(-1, 2, 2)
# Either example may get the larger weight, so we put each run's heavier one second.
toy_looks = [sorted(run.tolist(), key=sum) for run in toy_looks]
toy_looks = pd.DataFrame([first + second for first, second in toy_looks], columns=list(places))
looks = evidence["attention"]
by_head = looks.groupby(["layer", "head"])[list(places)].mean()
fig, (left, right) = figure(2, height=3.5, sharey=True)
for ax, rows in [(left, toy_looks), (right, by_head)]:
    colors = [COLORS["control"], COLORS["transformer"]] * 2
    ax.bar(range(4), rows.mean(), color=colors, alpha=0.6, lw=0)
    for place, name in enumerate(places):
        ax.plot([place] * len(rows), rows[name], ".", color=COLORS["theory"])
    ax.set_xticks(range(4), [name.replace(" ", "\n") for name in places.values()])
left.set(title="The toy model", ylabel="attention from the last token")
right.set(title=f"Carriers in {evidence.judged}")
show(fig, "Attention to each example's subject and answer, in the toy model and in the carriers.")

# %% [markdown]
# A bar is a mean. A dot is a training run on the left, where we put the heavier example second, and a
# head on the right. Pairs show as neighbouring bars of one height. The toy has them. The real
# heads look at the answers, most of all the latest, and hardly at the subjects: the second of our two ways.
#
# ## The verdict

# %%
summed = looks.groupby("draw")[list(places)].sum()
pairs = {n: sorted([summed[f"s{n}"], summed[f"a{n}"]], key=sum, reverse=True) for n in (1, 2)}
ledger.claim(
    "real.pairs",
    "The heads that carry the relation weigh an example's subject and answer alike.",
    criterion=f"In the heads of {evidence.judged} found by ablation, the attention to a subject and to "
    "its answer are within a factor of 2.",
    checks=[at_most(f"factor in example {n}", ratio_interval(*pairs[n]), 2) for n in pairs],
    expected="fails",
    headline=True,
    **evidence.card,
)

# %% [markdown]
# ### Further checks
#
# **Recall.** The draws ask the same facts again, so an interval counts each fact as one trial.

# %%
by_fact = answers[answers.model == evidence.judged].groupby(["subject", "relation"])
shares = by_fact[list(conditions)].mean()
knows_some = len(shares) > 1


def accuracy(condition):
    return proportion_interval(round(shares[condition].sum()), len(shares))


ledger.claim(
    "real.recall",
    "Two examples call up a relation that the model has stored.",
    criterion=f"On the {len(shares)} facts that {evidence.judged} knows, accuracy is over 0.7, and under "
    "0.3 with examples of another relation.",
    checks=[
        above("with two examples", accuracy("two_examples"), 0.7),
        below("with the other relation's", accuracy("other_examples"), 0.3),
    ]
    if knows_some
    else [above("facts known", len(shares), 1)],
    out_of_scope=None if knows_some else "The model knows too few of these facts.",
    expected="holds",
    **evidence.card,
)

# %% [markdown]
# **Eight prompts.** In Part IV, [a handful of prompts](recall_samples.ipynb) teach attention to use facts
# that the memory already holds. To ask that here, we need a format that the stock model does not
# follow. So the query loses its colon and ends its line, after which the model expects another country.
# We tune only the query and key matrices, for the same number of steps on 8 prompts and on 128, and
# test on countries that neither contained.

# %%
tuning = trial.evidence("tuning", ["real-tuning-360m"], live=False)

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.2, sharey=True)
points(left, toy, "prompts", "answer", color="C0", within=(0, 1))
points(right, tuning["accuracy"], "prompts", "accuracy", color="C0", within=(0, 1))
left.set(title="The toy model", ylabel="answers right", ylim=(-0.04, 1.04))
right.set(title=tuning.judged)
for ax in (left, right):
    ax.set(xlabel="prompts tuned on")
show(fig, "Accuracy before tuning, after eight prompts and after many, in both models.")

# %% [markdown]
# The toy tunes its whole attention matrix here, and so [overfits eight prompts](recall_samples.ipynb). The
# real model has far more weights to tune, and does better. But its task is easier: it can already recall, and
# has only to learn when.

# %%
scores = tuning["accuracy"].pivot(index="draw", columns="prompts", values="accuracy")
few, many = scores[8] - scores[0], scores[128] - scores[0]
ledger.claim(
    "real.eight-samples",
    "Tuning only queries and keys on eight prompts is nearly enough.",
    criterion=f"In {tuning.judged}, on unseen subjects, 8 prompts gain at least half of what 128 gain, "
    "which is above 0.",
    checks=[
        above("gain from 128", mean_interval(many, within=(-1, 1)), 0),
        at_least("gain from 8, less half of that", difference_interval(few, many / 2), 0),
    ],
    expected="holds",
    disclosure="The format and the step size were chosen in a pilot of the 135M model, on the "
    "training countries.",
    **tuning.card,
)

# %% [markdown]
# ## What differs from the source
#
# - **These claims are ours.** Huang et al. prove theirs of one attention layer before a memory.
# - **There are two relations**, and their answers are of different kinds. “Paris” alone says that
#   capitals are wanted. In the toy, every answer occurs in every relation, so only a *pair* tells. A
#   real model might weigh pairs on a task that forced it to.
# - **Heads that carry a task are known.** [Todd et al.](https://arxiv.org/abs/2310.15213) add up their
#   outputs into a *function vector*. We ask of such heads whether Part IV's pattern is in them.
# - **Tuning teaches a format**, and not the skill, which the stock model has.
# - **The model answers at once**, where the toy names the relation first.
#
# ## Exercises
#
# **1. Medium.** Design two relations for which a one-layer model cannot get by with looking at the
# answers.
#
# <details><summary>Solution</summary>
#
# Give them the same answers: the next month and the previous month, or the next letter and the one
# after. `as_lines` makes such prompts. Even then, a deep model may compare the two words at the answer's
# token, and its late heads would still look only there.
#
# </details>
#
# **2. In code.** A head with weights $(0.3, 0.3, 0.1, 0.1)$ has pairs. One with $(0.3, 0.1, 0.1, 0.3)$
# has none, though it gives as much to subjects as to answers. Measure the difference.


# %%
def my_mismatch(weights):
    """The largest factor between a subject and its own answer, for weights (s1, a1, s2, a2, ...)."""
    # Your code goes here.


cases = [[0.3, 0.3, 0.1, 0.1], [0.3, 0.1, 0.1, 0.3], [0.2, 0.1, 0.02, 0.1, 0.1, 0.1]]
exercise = Exercise([(torch.tensor(case),) for case in cases], [1.0, 3.0, 5.0])
exercise.check(my_mismatch)


# %% tags=["solution"]
def solution(weights):
    return (weights[::2] / weights[1::2]).log().abs().max().exp()


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: name another `model`. Every figure and claim is then about it, and `size = 5`
# narrows the intervals. That also tunes it twenty times, which takes minutes.
