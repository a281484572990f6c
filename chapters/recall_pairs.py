# %% [markdown]
# # Do the pairs survive outside the theory?
#
# The proofs train thirteen numbers, show two examples, and use a memory that we wrote by hand. A
# mechanism that needed all three would tell us little about real models. Here we drop them one at a
# time: we train the whole attention matrix, add an example, and let the memory learn its facts by
# gradient descent.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
wide = 1536  # the width of the wide pretrained memories that we look into; in [1, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math
from typing import NamedTuple

import pandas as pd
import seaborn as sns
import torch

from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    below,
    by_profile,
    difference_interval,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    points,
    say,
    seeded,
    show,
    show_source,
    show_table,
    within,
)
from iclbook.recall import (
    affine_relations,
    constructed_model,
    dense_accuracy,
    dense_losses,
    fine_tune,
    pretrain,
    projective_relations,
    random_model,
    random_relations,
    sample_sequences,
    stack,
)

ledger = Ledger("recall_pairs", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=10)
effort = by_profile(profile, smoke=0.01, laptop=1, paper=4)  # multiplies each number of steps
tests = by_profile(profile, smoke=20, laptop=300, paper=2000)  # fresh prompts for each run

# %% [markdown]
# ## The setting
#
# The attention score of a token is $z^\top W^{KQ} z_{\text{last}}$, where $z$ joins the token's
# position and its embedding. In the theory only the block that compares positions moves. Here all of
# $W^{KQ}$ does, and attention may depend on *which* subject or answer it sees. The claim (Huang et
# al., Figures 2 and 4) is that training still finds the [pairwise pattern](recall_saddle.ipynb).
#
# There is reason to expect so. The memory receives a sum, and can tell which answer goes with which
# subject only by their weights. Any subject may appear in any example, so a token's identity cannot
# supply that label, and its position can. With $k$ examples, a relation that permutes the answers
# scores $2 \sum_i v(s_i)\, v(a_{\pi(i)})$. By the rearrangement inequality the true order is the
# only winner just when the subjects' weights are all different, and the answers' weights are in the
# same order. We should see a staircase of pairs.
#
# The loss is the sum of both decoding steps, and the second is given the true relation. Adam
# minimises it, with the MLP frozen.

# %% tags=["hide-input"]
show_source(dense_losses)

# %% [markdown]
# We measure a pattern by the mean attention over fresh prompts. *Within* is the largest difference
# between a subject and its answer. *Between* is the difference between the heaviest and the
# lightest example, and *closest pairs* is the least difference between two examples.


# %%
class Result(NamedTuple):
    first: torch.Tensor  # (run, token): the mean attention of the first decoding step
    second: torch.Tensor  # and of the second
    measured: pd.DataFrame  # one row for each run


def knowledge(family, n, count):
    """One table of relations for each run."""
    generators = [seeded(seed, family.__name__, n, count, run) for run in range(runs)]
    return [family(n, count=count, generator=generator) for generator in generators]


def constructed(tables, examples=2):
    options = {
        "generator": seeded(seed, "embeddings"),
        "examples": examples,
        "dtype": torch.float32,
    }
    return stack([constructed_model(table, **options) for table in tables]).to(device)


def prompts(tables, count, label, examples=2):
    options = {"generator": seeded(seed, label, *tables[0].shape), "examples": examples}
    return stack([sample_sequences(table, count, **options) for table in tables])


def judged(first, second, relation_right, answer_right):
    pairs = first[:, :-2].unflatten(1, (-1, 2))
    measured = {
        "within": (pairs[..., 0] - pairs[..., 1]).abs().amax(1),
        "between": pairs.mean(2).amax(1) - pairs.mean(2).amin(1),
        "closest pairs": pairs.mean(2).sort().values.diff().amin(1),
        "relation right": relation_right,
        "answer right": answer_right,
    }
    return Result(first, second, pd.DataFrame(measured))


def experiment(tables, examples, temperature, steps):
    """Fine-tune all runs as one batch, and test them on fresh prompts."""
    train = prompts(tables, 4096, "train", examples)
    test = prompts(tables, tests, "test", examples)
    model = constructed(tables, examples)
    model = fine_tune(model, train, temperature=temperature, steps=round(effort * steps), batch=16)
    first, second = (
        model.attention(model.embed(model.tokens(test, relation))).mean(1).cpu()
        for relation in (None, test.relation)
    )
    accuracy = dense_accuracy(model, test, temperature=None).to("cpu")
    return judged(first, second, accuracy.relation.mean(1), accuracy.end_to_end.mean(1))


def pattern_checks(name, result, tolerance):
    measured = result.measured
    return [
        below(
            f"within a pair, {name}", mean_interval(measured["within"], within=(0, 1)), tolerance
        ),
        above(f"between pairs, {name}", mean_interval(measured["between"]), 0.05),
    ]


# %% tags=["hide-input"]
def heat_maps(results, alt):
    """The first run of each experiment: one row for each decoding step."""
    fig, axes = figure(rows=len(results), height=1.45 * len(results))
    for ax, (name, (first, second, _)) in zip(axes, results.items(), strict=True):
        examples = range(1, first.shape[1] // 2)
        tokens = [*(f"${kind}_{i}$" for i in examples for kind in "sa"), "query", "EoS", "$r$"]
        rows = [[*first[0].tolist(), math.nan], second[0].tolist()]
        weights = pd.DataFrame(rows, ["step 1", "step 2"], tokens)
        options = {"vmin": 0, "vmax": 0.4, "cmap": "Blues", "cbar": False, "linewidths": 0.5}
        sns.heatmap(weights, annot=True, fmt=".2f", ax=ax, **options)
        ax.tick_params(rotation=0)
        ax.set(title=name)
    axes[-1].set(xlabel="attended token")
    show(fig, alt)


def summary(results):
    means = {name: result.measured.mean() for name, result in results.items()}
    show_table(pd.DataFrame(means).T.astype(float).round(3), index=True)


# %% [markdown]
# ## The whole matrix, with two and three examples
#
# The paper's settings have 8 subjects: 64 random relations at $T = 0.05$, and 512 at $T = 0.01$ for
# three examples. Random relations [cannot always be identified](recall_samples.ipynb), so we add
# two families that can. Three examples pin down one of the 336 maps $s \mapsto (as + b)/(cs + d)$,
# just as two pin down a line.

# %%
settings = {
    "64 random relations": (knowledge(random_relations, 8, 64), 2, 0.05, 800),
    "56 affine relations": (knowledge(affine_relations, 8, 56), 2, 0.05, 800),
    "512 random relations": (knowledge(random_relations, 8, 512), 3, 0.01, 400),
    "336 projective relations": (knowledge(projective_relations, 8, 336), 3, 0.01, 400),
}
built = {name: experiment(*setting) for name, setting in settings.items()}

# %% tags=["hide-input"]
heat_maps(
    {name: built[name] for name in ("64 random relations", "512 random relations")},
    "Attention of both decoding steps with the constructed memory. In step 1 each example's two "
    "tokens get the same weight, and each example a different one. In step 2 the query gets the "
    "most.",
)

# %% [markdown]
# Each row sums to one. In step 1, which names the relation, the tiles come in equal pairs of
# different shades, and the query and EoS are ignored. Which example is the heaviest varies from run
# to run. Step 2 needs only that the query outweigh the other subjects.
#
# ## The verdict
#
# The table gives means over the runs, with an untrained model as the control. Accuracy is by
# argmax, and the answer follows from the model's own relation.

# %%
tables = settings["56 affine relations"][0]
summary(built | {"56 affine, untrained": experiment(tables, 2, 0.05, steps=0)})
names = list(built)
ledger.claim(
    "pairs.full-attention",
    "Training the whole attention matrix finds the pairwise pattern.",
    source="Huang et al., Figure 2a",
    criterion="Within a pair the weights differ by under 0.02, and between pairs by over 0.05.",
    checks=[check for name in names[:2] for check in pattern_checks(name, built[name], 0.02)],
    expected="holds",
    headline=True,
    setting="source",
)
ledger.claim(
    "pairs.three-examples",
    "Training the whole attention matrix finds the pairwise pattern with three examples too.",
    source="Huang et al., Figure 2b",
    criterion="Within a pair the weights differ by under 0.02, and between the outer pairs by "
    "over 0.05.",
    checks=[check for name in names[2:] for check in pattern_checks(name, built[name], 0.02)],
    expected="holds",
    setting="source",
)

# %% [markdown]
# ## A memory that was learned
#
# Now the MLP starts from small random weights. In *pretraining* the model sees two tokens of a fact
# and must say the third. (Its loss cannot reach zero, as a subject and an answer fit several
# relations.) Then we freeze the MLP and fine-tune attention as before. This takes minutes at the
# sizes of the paper's Figure 4, so we read 20 runs of each from a recording.


# %%
def recorded(rows):
    rows = rows.dropna(axis="columns")
    first, second = (torch.tensor(rows.filter(regex=rf"^{v}\d").to_numpy()) for v in "vq")
    return judged(first, second, rows["relation"].to_numpy(), rows["answer"].to_numpy())


figure_four = load_recording("recall-pretrained").tables["models"].query("prompts > 0")
learned = {name: recorded(rows) for name, rows in figure_four.groupby("variant", sort=False)}

# %% tags=["hide-input"]
heat_maps(
    {f"{name}, recorded": result for name, result in learned.items()},
    "Attention with a pretrained memory. Step 1 shows the pairs for two and for three examples. "
    "In both steps EoS gets a large share.",
)
summary(learned)

# %% [markdown]
# The pairs are back, although with three examples two of them can get nearly the same weight. And
# now the model parks much of its attention on EoS. That token carries no information, so attending
# to it turns all logits down: in step 1 the model may be raising its own temperature, since a
# learned memory speaks more loudly than the constructed one. The paper sees such attention in
# step 2, and suggests that it balances the query against the relation.

# %%
ledger.claim(
    "pairs.pretrained",
    "The pairwise pattern also appears with a pretrained memory, for two and for three examples.",
    source="Huang et al., Figure 4",
    criterion="Within a pair the weights differ by under 0.03, and between the outer pairs by "
    "over 0.05.",
    checks=[check for name in learned for check in pattern_checks(name, learned[name], 0.03)],
    expected="holds",
    evidence="recorded",
    setting="source",
    disclosure="Five runs with 120 relations had left this undecided. The 20 runs were fixed "
    "beforehand, and the lengths of training after one trial. The bound of 0.03, looser than for "
    "the constructed memory, also dates from a trial.",
)

# %% [markdown]
# ## The same pattern is not the same skill
#
# The paper expects a learned memory to behave much like the constructed one (its Section 2.1). Yet
# in the tables above it is far less accurate. To see why, note that a relation's logit is a
# quadratic form, $l(r) = h^\top M_r h$, in any such MLP. We pretrain some memories here and look at
# $M_r$, on half of the affine maps, where the constructed memory can be perfect. One of them is also
# shown *non-facts*: two subjects, two answers, or a token with EoS, for which it must give all
# relations the same probability. The number after a memory's name is its width, in neurons.

# %%
tables = knowledge(affine_relations, 8, 28)[:2]  # for a look inside; the claim has 20 runs


def pretrained(width, non_facts=False):
    models = []
    for run, table in enumerate(tables):
        generator = seeded(seed, "pretraining", width, run)
        model = random_model(table, width=width, generator=generator, dtype=torch.float32)
        options = {"steps": round(effort * 300), "generator": generator, "non_facts": non_facts}
        models.append(pretrain(model.to(device), table, **options))
    return stack(models)


memories = {
    "constructed (192)": constructed(tables),
    "narrow (192)": pretrained(192),
    f"wide ({wide})": pretrained(wide),
    "wide, with non-facts": pretrained(wide, non_facts=True),
}


def quadratic_forms(model):
    """M (run, relation, token, token) on subjects, answers and EoS, less the relations' mean."""
    reads = model.mlp_in @ model.embeddings[:, : model.relations.start].mT
    writes = model.mlp_out @ model.embeddings[:, model.relations].mT
    forms = torch.einsum("kjr,kjuw->kruw", writes, reads[..., :, None] * reads[..., None, :]).cpu()
    return forms - forms.mean(1, keepdim=True)


forms = {name: quadratic_forms(model) for name, model in memories.items()}

# %% tags=["hide-input"]
fig, axes = figure(2, rows=2, height=6.2)
for ax, (name, form) in zip(axes.flat, forms.items(), strict=True):
    picture = ax.imshow(form[0, 0] / form[0, 0].abs().max(), vmin=-1, vmax=1, cmap="RdBu")
    for edge in (7.5, 15.5):
        ax.axhline(edge, color=COLORS["theory"], lw=0.6)
        ax.axvline(edge, color=COLORS["theory"], lw=0.6)
    ax.set_xticks([3.5, 11.5, 16], ["subjects", "answers", "EoS"])
    ax.set_yticks([3.5, 11.5, 16], ["subjects", "answers", "EoS"], rotation=90, va="center")
    ax.set(title=name)
fig.colorbar(picture, ax=axes, shrink=0.5, label="entry of $M_r$, relative to the largest")
show(
    fig,
    "The quadratic form of one relation in four memories. All have eight strong entries in the "
    "block of subjects and answers. The blocks of two subjects and of two answers are empty in "
    "the constructed memory, noisy in the narrow one, fainter in the wide one, and empty with non-facts.",
)

# %% [markdown]
# The eight dark squares in each off-diagonal block are the relation's facts, and every memory has
# them. The difference is in the *diagonal* blocks. The paper's pretraining never shows two subjects
# together, or two answers, or EoS, so nothing tells those *unseen* entries what to be. A prompt uses
# them all, and their noise competes with a lead of only $2(v_1 - v_3)(v_2 - v_4)$. Width helps,
# because the stray contributions of many neurons partly cancel, and non-facts help directly.
#
# To test this account we measure how far the entries are from a multiple of the constructed ones,
# and we erase the unseen ones, at one fixed pairwise attention.

# %%
test = prompts(tables, tests, "test")
weights = torch.tensor([1 / 6, 1 / 6, 1 / 3, 1 / 3, 0, 1])  # EoS arrives by the residual connection
tokens = memories["constructed (192)"].tokens(test).cpu()
stream = weights @ torch.nn.functional.one_hot(tokens).float()
kind = torch.tensor([0] * 8 + [1] * 8 + [2])
seen = (kind[:, None] + kind == 1) | torch.diag(kind < 2)
ideal = forms["constructed (192)"]


def accuracy_of(form):
    logits = torch.einsum("knu,kruw,knw->knr", stream, form, stream)
    return (logits.argmax(-1) == test.relation).float().mean().item()


def diagnosis(name, form):
    strength = ((form * ideal).sum() / ideal.square().sum()).item()
    noise = form / strength - ideal
    return {
        "memory": name,
        "strength of a fact": round(strength, 1),
        "noise, unseen": round(noise[..., ~seen].std().item(), 2),
        "noise, seen": round(noise[..., seen].std().item(), 2),
        "accuracy": accuracy_of(form),
        "with unseen entries erased": accuracy_of(form * seen),
    }


show_table(pd.DataFrame(diagnosis(*memory) for memory in forms.items()), digits=2)

# %% [markdown]
# Erasing them wins back much of the lost accuracy. What remains is the noise of the *seen* entries:
# pretraining asks only that a fact's relations beat the others, and not that every fact be equally
# strong. Finally, a recorded run fine-tunes 20 memories of each kind, on 8 prompts and on 256.

# %% tags=["hide-input"]
tuned = load_recording("recall-memories").tables["models"].query("prompts > 0")
fig, ax = figure(height=3.0)
palette = [COLORS["second variant"], COLORS["transformer"]]
points(ax, tuned, "relation", "variant", hue="prompts", palette=palette, dodge=0.3)
ax.axvline(1 / 28, color=COLORS["chance"], ls=":")
ax.annotate(
    "chance", (1 / 28, 0), xytext=(4, 0), textcoords="offset points", color=COLORS["chance"]
)
ax.set(xlabel="argmax accuracy on the relation, recorded", ylabel="", xlim=(0, 1.05))
ax.legend(title="prompts", loc="center left", bbox_to_anchor=(1, 0.5))
show(
    fig,
    "Accuracy after fine-tuning. With 256 prompts the constructed memory is perfect. Width and "
    "non-facts each bring a learned memory closer, and both together to about 0.95. With 8 prompts "
    "all are clearly worse.",
)

# %% [markdown]
# With the paper's data even the wide memory stays behind. Width and non-facts together bring it to about
# 0.05 below the constructed memory. With 8 prompts [the whole matrix overfits](recall_samples.ipynb) on any memory.

# %%
score = tuned.pivot(index="seed", columns=["variant", "prompts"], values="relation")


def gap(name, prompts):
    return difference_interval(score[name, prompts], score["constructed", prompts])


ledger.claim(
    "pairs.pretrained-accuracy",
    "The pretrained memory is as accurate and as sample-efficient as the constructed one.",
    source="ours",
    criterion="Its accuracy on the relation is within 0.05 of the constructed memory's, at 8 and "
    "at 256 prompts.",
    checks=[within(f"wide, {k} prompts", gap("wide", k), 0.05, of=0) for k in (8, 256)],
    partly=(
        "pretraining also shows non-facts, and fine-tuning has 256 prompts",
        [within("with non-facts, 256 prompts", gap("wide, with non-facts", 256), 0.05, of=0)],
    ),
    expected="partly",
    evidence="recorded",
    setting="source",
    disclosure="Non-facts were added, and the runs raised from 5 to 20, after the paper's "
    "pretraining had failed this. A first recording, with more pretraining and a fifth of the "
    "fine-tuning, missed even with them, at −0.08. We then chose these lengths and the restriction.",
)
say(
    f"""With non-facts and 8 prompts the difference is {gap("wide, with non-facts", 8):.2f}. The
    paper's evidence for similar behaviour is the pattern, and it gives no accuracy. So this verdict
    is on our stricter reading, with our pretraining."""
)

# %% [markdown]
# ## What differs from the source
#
# - **Pretraining is ours to choose.** The paper gives its data, but no width, initialisation,
#   temperature or length. We start from a deviation of 0.02, and use AdamW at temperature 1, with a
#   step that falls from 0.02 to zero and a weight decay of 0.5. Where several relations complete a
#   pair, we train on their distribution instead of drawing one, which has the same expected loss.
# - **The memories for Figure 4** have width 512 for two examples and 2,048 for three, and are
#   pretrained for 1,200 and 600 steps. All recorded models are fine-tuned for 2,400.
# - **Fine-tuning** uses the paper's Adam with a step of $10^{-3}$, on batches of 16 from 4,096
#   prompts unless we say otherwise. The paper gives no numbers for these.
# - **The heat maps show means over prompts**, for one run. The claims use all runs.
#
# ## Exercises
#
# **1. Easy.** With three examples, would the weights $(0.1, 0.1, 0.2, 0.2, 0.2, 0.2)$ do?
#
# <details><summary>Solution</summary>
#
# No. A relation that swaps the second and third answers ties with the true one. Every two examples
# need different weights, so more examples mean smaller steps in the staircase, and need a lower
# temperature.
#
# </details>
#
# **2. Medium.** In the constructed memory, suppose that a share $e$ of the attention moves to EoS,
# and the other weights keep their proportions. What happens to the model's choice of relation?
#
# <details><summary>Solution</summary>
#
# No neuron reads EoS, and the logits are quadratic in the other weights, so all shrink by
# $(1 - e)^2$. The argmax stays the same, and sampling behaves as at the temperature $T/(1 - e)^2$.
# A share of 0.42 triples it.
#
# </details>
#
# **3. Code.** Write `staircase(k)`, the $2k + 2$ attention weights of a pairwise pattern with which
# the true relation beats *every* rival. Check it for three examples:
#
# ```python
# from iclbook.recall import relation_logits
#
# table = projective_relations(8)
# logits = relation_logits(table, torch.arange(4), table[5, :3], staircase(3))
# assert (logits >= logits[5] - 1e-6).sum() == 1
# ```
#
# <details><summary>Solution</summary>
#
# ```python
# def staircase(k):
#     stairs = torch.arange(1.0, k + 1).repeat_interleave(2)
#     return torch.cat([stairs / stairs.sum(), torch.zeros(2)])
# ```
#
# The stairs must differ, or a swap ties. And none may be zero, or a relation that misses that
# example ties.
#
# </details>
#
# The knob worth turning is `wide`. Watch the unseen noise fall as it grows, and the accuracy
# follow.
