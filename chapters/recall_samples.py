# %% [markdown]
# # Are eight prompts enough for a million facts?
#
# Fine-tuning a language model on a handful of prompts can improve it on facts that none of them
# mention. In Huang et al.'s model the reason is plain: the facts are in the memory already, and
# fine-tuning only teaches attention where to look, which is the same for every fact. We test this
# on up to a million facts, and find that it matters what else attention is free to learn.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
cold = 0.002  # the temperature T of Algorithm 1; in (0, 1)
leap = 30.0  # its first step size, in units of T^1.5 log(1/T); in (0, ∞)
stride = 1000.0  # its second step size, in units of T²; in (0, ∞)
patience = 0.5  # the length of its second stage, in units of log(1/T) / T; in [0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    at_least,
    at_most,
    by_profile,
    curves,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    ratio_interval,
    say,
    seeded,
    show,
    show_source,
    show_table,
    sweep,
    within,
)
from iclbook.recall import (
    Positional,
    affine_relations,
    all_sequences,
    constructed_model,
    dense_accuracy,
    fine_tune,
    perturbed_descent,
    positional_accuracy,
    random_relations,
    relation_loss,
    sample_sequences,
    stack,
    take_census,
    train_positional,
)

ledger = Ledger("recall_samples", profile, seed)
device = pick_device(device, float64=True)
adam_runs = runs or by_profile(profile, smoke=2, laptop=40, paper=200)
runs = runs or by_profile(profile, smoke=2, laptop=10, paper=100)
adam_steps = by_profile(profile, smoke=20, laptop=2500, paper=5000)
sizes = by_profile(profile, smoke=[7, 8, 13], laptop=[8, 13, 41, 127], paper=[8, 13, 41, 127])
tests = by_profile(profile, smoke=20, laptop=250, paper=4000)  # fresh prompts for each run
effort = by_profile(profile, smoke=0.01, laptop=1, paper=1)  # shortens the other trainings
samples = [1, 2, 4, 8, 16, 32]

# %% [markdown]
# ## The setting
#
# Now there are $n$ subjects, and only some of the $n!$ possible relations. As
# [before](recall_saddle.ipynb), the memory is constructed, and we train how attention depends on
# position: six numbers $\theta$ for the step that names the relation, and seven numbers $\omega$
# for the step that answers. The paper makes two assumptions.
#
# 1. Two examples identify the relation.
# 2. A constant share of the prompts is *confusing* (some relation swaps the two answers), and a
#    constant share is *mismatched* (some relation reaches both answers with the help of the query).
#
# The maps $s \mapsto as + b$ over a finite field meet both, since two points fix a line. But with
# *all* of these maps every prompt looks alike, and one sample is the whole population. To make
# samples matter, we keep a random half, and then about half of the prompts are confusing.
#
# ## Why few samples can be enough
#
# A relation's logit depends only on which of the three subjects it sends to which of the two
# answers. There are just 13 such *patterns*. So all that the loss sees of a prompt is 13 counts,
# its *census*, and names play no part. More facts make the counts larger, but they bring no new
# kind of rival.

# %% tags=["hide-input"]
show_source(relation_loss)

# %% [markdown]
# This also makes the experiments cheap: for a million facts the full transformer needs gigabytes.


# %%
def half_of_the_maps(n, generator):
    return affine_relations(n, count=n * (n - 1) // 2, generator=generator)


def prompts(tables, count, label, examples=2):
    """Fresh prompts from each of the tables."""
    generator = seeded(seed, label, *tables[0].shape)
    return [sample_sequences(t, count, generator=generator, examples=examples) for t in tables]


def censuses(tables, *options):
    pairs = zip(tables, prompts(tables, *options), strict=True)
    return stack([take_census(*pair) for pair in pairs]).to(device)


# %% [markdown]
# ## Training the positions, with Adam
#
# The paper reports that 8 prompts are enough (Figure 3). Like its authors we use Adam with a step
# of $10^{-3}$. Each run draws its own knowledge base, training prompts and test prompts, and all
# runs of one size train as one batch.


# %%
def learning_curve(train, test, temperature):
    """One row for each run and number of samples, the untrained model included."""
    subsets = stack([train.first(count) for count in samples])
    trained = train_positional(subsets, temperature=temperature, steps=adam_steps)
    models = {0: Positional.untrained(train)} | {m: trained[i] for i, m in enumerate(samples)}
    frames = []
    for count, model in models.items():
        argmax, sampled = (
            positional_accuracy(model, test, temperature=rule) for rule in (None, temperature)
        )
        scores = {"accuracy": argmax.relation, "probability": sampled.relation}
        frame = pd.DataFrame({name: score.mean(1).cpu() for name, score in scores.items()})
        frames.append(frame.assign(run=frame.index, samples=count, T=temperature))
    return pd.concat(frames)


def experiment(n):
    tables = [half_of_the_maps(n, seeded(seed, "maps", n, run)) for run in range(adam_runs)]
    train, test = censuses(tables, samples[-1], "train"), censuses(tables, tests, "test")
    results = [learning_curve(train, test, temperature) for temperature in (0.05, 0.01)]
    return pd.concat(results).assign(facts=tables[0].numel())


adam = sweep(experiment, {"n": sizes})

# %% tags=["hide-input"]
shown = adam.assign(
    place=adam["samples"].map({count: i for i, count in enumerate([0, *samples])}),
    stored=adam["facts"].map("{:,}".format),
)
fig, axes = figure(2, rows=2, height=5.2, sharex=True, sharey=True)
for column, (temperature, rows) in zip(axes.T, shown.groupby("T", sort=False), strict=True):
    for ax, measure in zip(column, ["accuracy", "probability"], strict=True):
        legend = ax is axes[0, 0]
        curves(
            ax, rows, "place", measure, hue="stored", palette="viridis", marker="o", legend=legend
        )
        ax.set_xticks(range(len(samples) + 1), ["none", *samples])
        ax.set(xlabel="training prompts", ylim=(-0.03, 1.05))
    column[0].set(title=f"T = {temperature}", ylabel="argmax accuracy")
    column[1].set(ylabel="probability at T")
sns.move_legend(axes[0, 0], "lower right", title="stored facts")
show(
    fig,
    "Accuracy on the relation against the number of training prompts, for four sizes of knowledge "
    "base. Argmax accuracy is near 1 from a few prompts on, whatever the size. The probability of "
    "the right relation is much lower at temperature 0.05, most of all for large knowledge bases.",
)

# %% [markdown]
# The top row is the accuracy of the largest logit, on the relation. The untrained model ("none")
# guesses among the relations that match both answers. After a few prompts it is nearly always
# right, and the curves lie on top of one another although the facts differ by a factor of
# thousands. Below is the probability of *sampling* the right relation. It does fall with size, as
# thousands of weak rivals add up, and samples beyond the first eight do not help. What helps is a
# lower temperature, which is why the theorem asks for $T \lesssim 1/\log n$.
#
# ## Training the whole matrix
#
# The paper's experiments lift the restriction to positions (its Section 2.3). Then a token's score
# may also depend on *which* subject or answer it is. We train the full transformer so, with 8
# subjects, for 500 steps on 8 prompts.

# %%
tables = [half_of_the_maps(8, seeded(seed, "whole", run)) for run in range(runs)]
options = {"generator": seeded(seed, "embeddings"), "dtype": torch.float32}
untrained = stack([constructed_model(table, **options) for table in tables]).to(device)
train, test = stack(prompts(tables, 8, "train")), stack(prompts(tables, tests, "test"))


def whole_matrix(T):
    model = fine_tune(untrained, train, temperature=T, steps=round(effort * 500))
    seen, fresh = (dense_accuracy(model, p, temperature=None).to("cpu") for p in (train, test))
    return pd.DataFrame({"training": seen.relation.mean(1), "fresh": fresh.relation.mean(1)})


whole = sweep(whole_matrix, {"T": [0.05, 0.01]})
show_table(whole.groupby("T").mean().add_prefix("accuracy, ").reset_index(), digits=2)

# %% [markdown]
# It fits its eight prompts, and misses many others. To put a prompt's answers in order, it is
# enough to give its particular tokens suitable scores, and those mislead in other company. Is there
# a setting in which Figure 3 holds all the same? A recorded run varies the subjects, the relations
# and the temperature, with the paper's 10 seeds.

# %% tags=["hide-input"]
recording = load_recording("recall-eight-prompts")
setups = pd.DataFrame(recording.provenance["settings"].values(), recording.provenance["settings"])
grid = recording.tables["models"].join(setups[["n", "relations", "temperature"]], on="variant")
grid["share"] = grid["relations"] / (grid["n"] * (grid["n"] - 1))
grid["subjects"] = grid["n"].map("{} subjects".format)
fig, axes = figure(2, height=3.2, sharey=True)
for ax, (T, rows) in zip(axes, grid.groupby("temperature", sort=False), strict=True):
    before, after = (rows[rows["prompts"] == count] for count in (0, 8))
    style = {"hue": "subjects", "palette": "viridis", "marker": "o", "legend": ax is axes[1]}
    curves(ax, after, "share", "relation", **style)
    curves(ax, before, "share", "relation", color=COLORS["chance"], ls=":")
    ax.annotate("untrained", (0.4, 0.33), ha="right", color=COLORS["chance"])
    ax.axhline(0.95, color=COLORS["theory"], ls="--", lw=1)
    ax.set_xscale("log", base=2)
    ax.set_xticks([2.0**-k for k in range(1, 6)], [f"1/{2**k}" for k in range(1, 6)])
    ax.set(title=f"T = {T}, recorded", xlabel="share of the affine maps", ylabel="argmax accuracy")
show(
    fig,
    "Accuracy after 8 prompts with the whole matrix trained. It falls as more relations are "
    "stored, and reaches 0.95 only at temperature 0.01 with very few, where the untrained model "
    "is already close.",
)

# %% [markdown]
# The dashed line is the criterion, 0.95. The model reaches it only when relations are few and the
# temperature is low. But with few relations a prompt seldom has a rival, and the untrained model
# (dotted) is most of the way there. With the fewest relations at $T = 0.05$, training on 8 prompts
# even lowers the accuracy.
#
# ## The verdict


# %%
def enough(name, accuracy):
    return at_least(name, mean_interval(accuracy, within=(0, 1)), 0.95)


sparse = grid.query("n == 32 and relations == 31 and temperature == 0.01 and prompts == 8")
eight = adam.query("samples == 8 and T == 0.05")
ledger.claim(
    "samples.eight",
    "Eight training prompts are enough with Adam.",
    source="Huang et al., Figure 3",
    criterion="Mean accuracy is 0.95 or more with 8 prompts, with the whole attention matrix "
    "trained, on identifiable relations for which only some prompts are confusing.",
    checks=[enough(f"whole matrix, T = {T}", rows["fresh"]) for T, rows in whole.groupby("T")],
    partly=(
        "only the positional scores are trained, or so few relations are stored that hardly any "
        "prompt is confusing",
        [
            *(enough(f"positions, {n:,} facts", r["accuracy"]) for n, r in eight.groupby("facts")),
            enough("whole matrix, 31 relations on 32 subjects, T = 0.01", sparse["relation"]),
        ],
    ),
    expected="partly",
    headline=True,
    evidence="recorded",
    setting="substitute",
    disclosure="An earlier version claimed this for the positional scores alone, after the whole "
    "matrix had fallen short. Their 2,500 steps and the case of 31 relations were chosen in trials.",
)

# %% [markdown]
# From here on we train positions only, as the theory does. Theorem 1 lets the samples grow with a
# power of $\log n$. For each run we find the number of prompts from which on its accuracy stays at
# 0.95 or more, and compare two knowledge bases that differ a thousandfold. As a control, imagine a
# learner that can name only the relations that it met in fine-tuning.


# %%
def samples_needed(run):
    """The next size after the last one that falls short."""
    return max([1, *(2 * run.loc[run["accuracy"] < 0.95, "samples"])])


needed = adam.groupby(["T", "n", "run"])[["samples", "accuracy"]].apply(samples_needed)
# If most runs fell short at every size, the ratio would be 1 and mean nothing.
unfinished = (needed > samples[-1]).mean()
small, large = sizes[1], sizes[-1]
facts = adam.groupby("n")["facts"].first()
ledger.claim(
    "samples.growth",
    "The samples needed grow at most polylogarithmically with the number of facts.",
    source="Huang et al., Theorem 1",
    criterion="With 1,000 times the facts, an accuracy of 0.95 takes at most 4 times the samples.",
    checks=[
        at_least("ratio of facts", facts[large] / facts[small], 1000),
        at_most("share of runs that never reach 0.95", unfinished, 0.05),
        *(
            at_most(
                f"ratio of samples, T = {T}", ratio_interval(needed[T, large], needed[T, small]), 4
            )
            for T in (0.05, 0.01)
        ),
    ],
    expected="holds",
    setting="substitute",
    disclosure="Adam takes 2,500 steps because after 1,500 a few runs were still on the saddle.",
)
by_rote = {n: math.log(0.05) / math.log(1 - n / facts[n]) for n in (small, large)}
say(
    f"""The control would need {by_rote[small]:,.0f} prompts for {facts[small]:,} facts, and
    {by_rote[large]:,.0f} for {facts[large]:,}: a ratio of {by_rote[large] / by_rote[small]:.0f}."""
)

# %% [markdown]
# ## The algorithm of the proof
#
# The theorem itself is about Algorithm 1, and promises more: a *probability* of 0.99 for the final
# answer, on *every* prompt. It works at a very low temperature, where a small change in attention
# is enough.
#
# - **Stage 1** is one large step, $\eta_1 = \Theta(T^{1.5} \log \frac1T)$. It takes a little
#   attention off the query, which defeats the mismatched relations, and leaves the confusing one
#   tied (Lemma 9). The same step turns $\omega$ towards the query, which solves the second decoding
#   step for good (Lemma 2).
# - **Stage 2** is a perturbation and $\Theta(\frac1T \log \frac1T)$ steps of size $\Theta(T^2)$,
#   which break the tie.
#
# The paper gives no constants, but we can estimate them. Near uniform attention, stage 1 opens a
# lead of about $\frac{1}{400}\,\eta_1/T$ over the mismatched relations. To make that several times
# $T$, the first constant must be in the tens at least. In stage 2 the lean between the examples
# grows by the share $\eta_2/(36\,T)$ a step, and it has to grow by many orders of magnitude, so the
# product of the other two constants must be in the hundreds. We take 30, 1,000 and 0.5.
#
# The proof also wants more than $\log^2(1/T)/T^3$ samples. With $T \approx 1/\log n$ that is
# Theorem 1's power of $\log n$, and at our $T$ it is billions. That costs us nothing, since we need
# only draw how *often* each prompt occurs. We use 7 subjects, so that we can test on every prompt.

# %%
tables = [half_of_the_maps(7, seeded(seed, "proof", run)) for run in range(runs)]
population = stack([take_census(table, all_sequences(table)) for table in tables]).to(device)


def algorithm_one(data, T, leap=leap, patience=patience):
    log = math.log(1 / T)
    return perturbed_descent(
        data,
        temperature=T,
        learning_rates=(leap * T**1.5 * log, stride * T**2),
        steps=(1, round(effort * patience * log / T)),
        radius=T**3 / math.log(10) ** 2,
        generator=seeded(seed, "perturbation"),
    )


def draw(T):
    count = round(10 * math.log(1 / T) ** 2 / T**3)
    return population.resample(count, generator=seeded(seed, "draw", str(T)))


def after_one_step(leap):
    model = algorithm_one(draw(cold), cold, leap, patience=0)[1]
    chance = positional_accuracy(model, population, temperature=cold)
    confusing = population.confusing
    worst = {
        "not confusing": chance.relation.masked_fill(confusing, 1).amin(1),
        "confusing": chance.relation.masked_fill(~confusing, 1).amin(1),
        "second step": chance.answer.amin(1),
        "from one half": (chance.relation - 0.5).abs().masked_fill(~confusing, 0).amax(1),
    }
    return pd.DataFrame({name: values.cpu() for name, values in worst.items()})


def progress(T):
    path = paths[T]
    frames = []
    for step in np.linspace(1, len(path.theta) - 1, 25).astype(int):
        least = positional_accuracy(path[step], population, temperature=T).end_to_end.amin(1).cpu()
        frames.append(pd.DataFrame({"step": step - 1, "error": 1 - least}))
    return pd.concat(frames)


one_step = sweep(after_one_step, {"leap": sorted({0.3, 1, 3, 10, leap, 100, 300, 1000, 3000})})
paths = {T: algorithm_one(draw(T), T) for T in (2 * cold, cold, cold / 2)}
stage_two = sweep(progress, {"T": list(paths)})

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.6)
for name, color in [
    ("second step", "baseline"),
    ("not confusing", "transformer"),
    ("confusing", "control"),
]:
    curves(left, one_step, "leap", name, color=COLORS[color], marker="o", label=name)
left.axhline(0.5, color=COLORS["theory"], ls="--", lw=1)
left.axvline(leap, color=COLORS["chance"], lw=0.8)
left.set(
    xscale="log", xlabel="constant of the first step", ylabel="least probability", title="Stage 1"
)
left.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2, columnspacing=0.8)
curves(right, stage_two.astype({"T": str}), "step", "error", hue="T", palette="viridis")
right.axhline(0.01, color=COLORS["theory"], ls="--", lw=1)
right.set(yscale="log", ylabel="largest chance of error", title="Stage 2")
show(
    fig,
    "Left: after one step, a wide range of constants solves the second decoding step and the "
    "prompts that are not confusing, and leaves confusing ones at one half. Right: in stage 2 the "
    "error waits at one half, then falls below 0.01 at all three temperatures.",
)

# %% [markdown]
# Both panels show the *worst* prompt. On the left, a wide window of constants does what Lemma 9
# says; the vertical line is ours. Too short a step leaves the mismatched relations in play, and too
# long a step starves the answer tokens of attention. On the right is the saddle again: a plateau at
# one half, and then the escape. The same three constants serve at all three temperatures, as the
# $\Theta$ demands.

# %%
chosen = one_step[one_step["leap"] == leap]
ledger.claim(
    "samples.one-step",
    "One large step solves all but the confusing prompts, which stay at one half.",
    source="Huang et al., Lemma 9",
    criterion="The true relation's probability is over 0.95 on all other prompts, and within 0.05 "
    "of one half on confusing ones.",
    checks=[
        above(
            "least probability on the other prompts",
            mean_interval(chosen["not confusing"], within=(0, 1)),
            0.95,
        ),
        at_most(
            "furthest from one half", mean_interval(chosen["from one half"], within=(0, 1)), 0.05
        ),
    ],
    expected="holds",
    setting="source",
    disclosure="The lemma gives no constant for the step, and ours was chosen in trials.",
)

final = positional_accuracy(paths[cold][-1], population, temperature=cold).end_to_end.amin(1)
ledger.claim(
    "samples.algorithm",
    "Algorithm 1 gives the right answer a probability of 0.99 on every prompt.",
    source="Huang et al., Theorem 1",
    criterion="The least probability of the final answer, over all prompts, is 0.99 or more in 9 "
    "runs of 10.",
    checks=[at_least("share of the runs", (final >= 0.99).double().mean(), 0.9)],
    expected="holds",
    setting="source",
    disclosure="The constants were chosen in trials. An earlier version also cited Theorem 3, "
    "whose 0.999 they were seen to miss.",
)

# The second step treats all prompts alike, so one prompt speaks for them all.
one_prompt = take_census(tables[0], all_sequences(tables[0])[:1]).to(device)
second = positional_accuracy(paths[cold], one_prompt, temperature=cold).answer[..., 0]
ledger.claim(
    "samples.second-step",
    "The second decoding step is solved after stage 1, and stays so.",
    source="Huang et al., Lemma 2",
    criterion="Given the true relation, the answer's probability is 0.99 or more at every step of "
    "stage 2.",
    checks=[at_least("least probability", mean_interval(second[1:].amin(0), within=(0, 1)), 0.99)],
    expected="holds",
    setting="source",
)

# %%
longer = algorithm_one(draw(cold), cold, patience=3 * patience)
ends = stack([paths[cold][-1], longer[-1]])
least = positional_accuracy(ends, population, temperature=cold).relation.amin((1, 2))
table = half_of_the_maps(large, seeded(seed, "large"))
train, test = (censuses([table] * 2, 2 * tests, label) for label in ("large train", "large test"))
at_scale = positional_accuracy(algorithm_one(train, cold)[-1], test, temperature=cold).end_to_end
say(
    f"""Theorem 3 asks for 0.999, on the relation. Our worst run gives its worst prompt
    {least[0]:.4f}. But the theorem leaves the length of stage 2 open, and three times as many steps
    give {least[1]:.4f}. Do the constants depend on $n$? With {table.numel():,} facts and only
    {2 * tests} training prompts, the answer's least probability on fresh ones is
    {at_scale.min():.4f}."""
)

# %% [markdown]
# ## Random relations set a ceiling
#
# The paper's experiments draw random relations: 64 of them on 8 subjects for two examples, and 512
# for three. But two examples can tell at most $8 \cdot 7 = 56$ relations apart. If $m$ relations
# fit the examples, no model can do better than $1/m$ on that prompt, so the mean of $1/m$ is a
# ceiling.


# %%
def with_random_relations(examples):
    count, temperature = {2: (64, 0.05), 3: (512, 0.01)}[examples]
    generators = [seeded(seed, "ceiling", examples, run) for run in range(runs)]
    tables = [random_relations(8, count=count, generator=generator) for generator in generators]
    train, test = (censuses(tables, *data, examples) for data in [(32, "train"), (tests, "test")])
    model = train_positional(train, temperature=temperature, steps=adam_steps)
    accuracy = positional_accuracy(model, test, temperature=None).relation.mean(1).cpu()
    return pd.DataFrame({"ceiling": (1 / test.consistent).mean(1).cpu(), "accuracy": accuracy})


trained = sweep(with_random_relations, {"examples": [2, 3]}).groupby("examples")
show_table(trained.mean().reset_index(), digits=2)

# %% [markdown]
# From 32 prompts the model learns all that can be learned. The rest is not in the prompt: relations
# that fit the examples tie exactly, and share the credit.

# %%
gaps = {k: mean_interval((rows["accuracy"] - rows["ceiling"]).round(12)) for k, rows in trained}
ledger.claim(
    "samples.identifiable",
    "Random relations break the assumption that the examples identify one, and accuracy stops at "
    "the ceiling that this sets.",
    source="ours",
    criterion="Accuracy is within 0.03 of the computed ceiling.",
    checks=[
        within(f"accuracy minus the ceiling, {k} examples", gap, 0.03, of=0)
        for k, gap in gaps.items()
    ],
    expected="holds",
    setting="source",
)

# %% [markdown]
# ## What differs from the source
#
# - **Figure 3 may well be right in its own setting.** The paper's text does not give its numbers of
#   subjects and relations, its temperature or its steps. It draws random relations, and we use ones
#   that meet its assumptions, at the temperatures of its Figure 2.
# - **The constants of Algorithm 1 are ours**, and so is its probability of failure, $\delta = 0.1$.
#   For the growth of the samples we put Adam and argmax accuracy in its place.
# - **Two sizes cannot prove a rate.** Most runs need only one prompt, the fewest we can give, at
#   either size. So we see no growth where learning by rote shows a hundredfold; we cannot tell a
#   constant from a logarithm.
#
# ## Exercises
#
# **1. Easy.** Estimate the ceiling for 64 random relations on 8 subjects.
#
# <details><summary>Solution</summary>
#
# Each of the 63 other relations fits both examples with probability $p = 1/56$. So $m - 1$ is
# binomial, and $\mathbb E[1/m] = (1 - (1 - p)^{64})/(64\,p) \approx 0.60$.
#
# </details>
#
# **2. Medium.** At a low temperature, why can one training prompt be too few?
#
# <details><summary>Solution</summary>
#
# If that prompt is not confusing, its loss gives little reason to make $v_1 - v_3$ and $v_2 - v_4$
# agree in sign, and the model may get every confusing prompt wrong. Half of the prompts are
# confusing, so 8 prompts lack one with probability $2^{-8}$. At a higher temperature the many weak
# rivals also reward unequal pairs, so almost any prompt will do.
#
# </details>
#
# Knobs worth turning: `cold`, `leap`, `stride` and `patience`. Halve `stride` and double
# `patience`: only their product matters much.
