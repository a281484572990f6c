# %% [markdown]
# # Are eight prompts enough for a million facts?
#
# Fine-tuning on a handful of prompts can improve a language model on facts that none of them mention.
# In Huang et al.'s model the facts are in the memory already, and fine-tuning only teaches attention
# where to look, which is the same for every fact. We test this on up to a million facts. It matters
# whether attention may look only at positions, as in the proofs, or at the words too.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
cold = 0.002  # the temperature T of Algorithm 1, in the checks; in (0, 1)
leap = 30.0  # its first step size, in units of T^1.5 log(1/T); in (0, ∞)
stride = 1000.0  # its second step size, in units of T²; in (0, ∞)
patience = 0.5  # the length of its second stage, in units of log(1/T) / T; in [0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import pandas as pd
import torch

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    at_least,
    by_profile,
    curves,
    figure,
    mean_interval,
    pick_device,
    say,
    seeded,
    show,
    show_source,
    show_table,
    sweep,
)
from iclbook.recall import (
    RUNS,
    Positional,
    affine_relations,
    constructed_model,
    dense_accuracy,
    fine_tune,
    positional_accuracy,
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
# kind of rival. The loss needs one logit for each pattern, and its count:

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

# %% [markdown]
# ## Training the whole matrix
#
# The paper's experiments lift the restriction to positions (its Section 2.3). Then a token's score
# may also depend on *which* subject or answer it is. We train the full transformer so, with 8
# subjects, for 500 steps on 8 prompts, and draw it beside the models above.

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


# %% tags=["hide-input", "opening"]
def by_samples(ax, rows, measure, **options):
    places = {count: place for place, count in enumerate([0, *samples])}
    rows = rows.assign(place=rows["samples"].map(places), stored=rows["facts"].map("{:,}".format))
    style = {"hue": "stored", "palette": "viridis", "marker": "o", "within": (0, 1)}
    curves(ax, rows, "place", measure, **style, **options)
    ax.set_xticks(range(len(places)), ["none", *samples])
    ax.set(xlabel="training prompts", ylim=(-0.03, 1.05))


by_position = adam.query("T == 0.05").assign(trained="positions")
by_word = whole.query("T == 0.05").rename(columns={"fresh": "accuracy"})
by_word = by_word.assign(trained="whole matrix", samples=8, facts=tables[0].numel())
fig, ax = figure(height=3.5)
by_samples(ax, by_position, "accuracy")
ax.legend(title="positions only,\nstored facts", loc="lower center", bbox_to_anchor=(0.4, 0))
spot, mean = samples.index(8) + 1, mean_interval(by_word["accuracy"], within=(0, 1))
ax.plot([spot] * 2, [mean.low, mean.high], color=COLORS["control"])
ax.plot(spot, mean.value, "s", color=COLORS["control"])
words = f"positions and words\n(whole matrix),\n{tables[0].numel()} facts"
ax.annotate(words, (spot + 0.15, mean.value), va="top", size="small", color=COLORS["control"])
ax.axhline(0.95, color=COLORS["theory"], ls="--", lw=1)
ax.annotate("enough", (len(samples), 0.88), ha="right", size="small")
ax.set(ylabel="accuracy on fresh prompts")
show(
    fig,
    "Accuracy on the relation against the number of training prompts. With positions only it is "
    "near 1 from a few prompts on, for every size of knowledge base. With the whole matrix it is "
    "about 0.7 after 8 prompts.",
    pd.concat([by_position, by_word])[["trained", "facts", "samples", "accuracy"]],
)

# %% [markdown]
# This is the accuracy of the largest logit, on the relation, at $T = 0.05$. The dashed line is our
# criterion, 0.95. The untrained model ("none") guesses among the relations that match both answers.
# With positions only, a few prompts make it nearly always right, and the curves lie on top of one
# another although the facts differ by a factor of thousands. The whole matrix is the lone square.

# %% tags=["hide-input"]
show_table(whole.groupby("T").mean().add_prefix("accuracy, ").reset_index(), digits=2)

# %% [markdown]
# It fits its eight prompts, and misses many others. To put a prompt's answers in order, it is
# enough to give its particular tokens suitable scores, and those mislead in other company. How much
# that costs depends on the subjects, the relations and the temperature, which a longer run varies,
# with the paper's 10 seeds.

# %%
by_size = RUNS["recall-eight-prompts"].rows(device)

# %% tags=["hide-input"]
pattern = r"(?P<relations>\d+) relations on (?P<subjects>\d+) subjects at (?P<T>.+)"
models = by_size["models"].rename(columns={"relation": "accuracy"})
grid = models["variant"].str.extract(pattern).apply(pd.to_numeric)
grid = grid.join(models[["seed", "prompts", "accuracy"]])
grid["share"] = grid["relations"] / (grid["subjects"] * (grid["subjects"] - 1))
fig, axes = figure(rows=2, height=5.2, sharex=True, sharey=True)
for ax, (T, rows) in zip(axes, grid.groupby("T", sort=False), strict=True):
    before, after = rows.query("prompts == 0"), rows.query("prompts > 0").astype({"subjects": str})
    style = {"hue": "subjects", "palette": "viridis", "marker": "o", "legend": ax is axes[1]}
    curves(ax, after, "share", "accuracy", **style)
    curves(ax, before, "share", "accuracy", color=COLORS["chance"], ls=":")
    ax.annotate("untrained", (0.4, 0.33), ha="right", color=COLORS["chance"])
    ax.axhline(0.95, color=COLORS["theory"], ls="--", lw=1)
    ax.set_xscale("log", base=2)
    ax.set_xticks([2.0**-k for k in range(1, 6)], [f"1/{2**k}" for k in range(1, 6)])
    ax.set(title=f"T = {T}, {by_size.evidence}", xlabel="share of the affine maps that is stored")
axes[1].legend(title="subjects")
show(
    fig,
    "Accuracy after 8 prompts with the whole matrix trained. It falls as more relations are "
    "stored, and reaches 0.95 only at temperature 0.01 with very few, where the untrained model "
    "is already close.",
    grid,
)

# %% [markdown]
# The model reaches 0.95 only when relations are few and the temperature is low. But with few
# relations a prompt seldom has a rival, and the untrained model (dotted) is most of the way there.
# With the fewest relations at $T = 0.05$, training on 8 prompts even lowers the accuracy.
#
# ## The verdict


# %%
def enough(name, accuracy):
    return at_least(name, mean_interval(accuracy, within=(0, 1)), 0.95)


sparse = grid.query("subjects == 32 and relations == 31 and T == 0.01 and prompts == 8")
eight = adam.query("samples == 8 and T == 0.05")
ledger.claim(
    "samples.eight",
    checks=[enough(f"whole matrix, T = {T}", rows["fresh"]) for T, rows in whole.groupby("T")],
    partly=(
        "only the positional scores are trained, or so few relations are stored that hardly any "
        "prompt is confusing",
        [
            *(enough(f"positions, {n:,} facts", r["accuracy"]) for n, r in eight.groupby("facts")),
            enough("whole matrix, 31 relations on 32 subjects, T = 0.01", sparse["accuracy"]),
        ],
    ),
    evidence=by_size,
)

# %% tags=["opening"]
most = eight[eight["facts"] == eight["facts"].max()]
say(
    f"""Huang et al. report that 8 prompts are enough, with the whole attention matrix trained. That
    gives us an accuracy of {by_word["accuracy"].mean():.2f}, while training only its positions gives
    {most["accuracy"].mean():.2f} on {eight["facts"].max():,} facts
    (verdict: **{ledger.verdict("samples.eight")}**)."""
)

# %% [markdown]
# ## What differs from the source
#
# - **Figure 3 may well be right in its own setting.** The paper's text does not give its numbers of
#   subjects and relations, its temperature or its steps. It draws random relations, and we use ones
#   that meet its assumptions, at the temperatures of its Figure 2.
# - **The paper's Theorem 1 is about [perturbed descent](recall_saddle.ipynb)**, not Adam, and about
#   the probability of sampling the right answer. The [checks](checks/recall_samples.ipynb) run that
#   algorithm, with constants of ours.
#
# ## Exercises
#
# **1. Easy.** If $m$ relations fit a prompt's examples, no model can do better than $1/m$ on it.
# Estimate this ceiling for the paper's 64 random relations on 8 subjects.
#
# <details><summary>Solution</summary>
#
# Each of the 63 other relations fits both examples with probability $p = 1/56$. So $m - 1$ is
# binomial, and $\mathbb E[1/m] = (1 - (1 - p)^{64})/(64\,p) \approx 0.60$.
#
# </details>
#
# **2. Medium.** At $T = 0.05$ one training prompt nearly always does. Why can it be too few at a
# lower temperature?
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
# **3. In code.** Say whether a prompt is confusing. The check compares you with the census.


# %%
def is_confusing(table, subjects, answers):
    """For the relations (R, n), and the two examples' subjects (2) and answers (2)."""
    # Your code goes here.


maps = affine_relations(7, count=21, generator=seeded(seed, "exercise"))
drawn = sample_sequences(maps, 20, generator=seeded(seed, "exercise"))
cases = [(maps, s[:2], a[:2]) for s, a in zip(drawn.subjects, drawn.answers, strict=True)]
exercise = Exercise(cases, take_census(maps, drawn).confusing)
exercise.check(is_confusing)


# %% tags=["solution"]
def solution(table, subjects, answers):
    return (table[:, subjects] == answers.flip(0)).all(1).any()


exercise.confirm(solution)

# %% [markdown]
# The knobs `cold`, `leap`, `stride` and `patience` steer the proof's algorithm, on the page of checks.
# Halve `stride` and double `patience`: only their product matters much.
