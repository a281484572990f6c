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
wide = 1536  # the width of the widest pretrained memory in the last experiment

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
runs = by_profile(profile, smoke=2, laptop=5, paper=10)
effort = by_profile(profile, smoke=0.01, laptop=1, paper=4)  # multiplies each number of steps
tests = by_profile(profile, smoke=20, laptop=300, paper=2000)  # fresh prompts for each run

# %% [markdown]
# ## The setting
#
# The attention score of a token is $z^\top W^{KQ} z_{\text{last}}$, where $z$ joins the token's
# position and its embedding. So far only the block that compares positions could move. Now all of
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
# lightest example.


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


def experiment(model, tables, temperature, steps, samples=4096, batch=16):
    """Fine-tune all runs as one batch, and test them on fresh prompts."""
    examples = (model.positions - 3) // 2
    train, test = (
        prompts(tables, samples, "train", examples),
        prompts(tables, tests, "test", examples),
    )
    model = fine_tune(
        model, train, temperature=temperature, steps=round(effort * steps), batch=batch
    )
    first, second = (
        model.attention(model.embed(model.tokens(test, relation))).mean(1).cpu()
        for relation in (None, test.relation)
    )
    pairs = first[:, : 2 * examples].unflatten(1, (examples, 2))
    accuracy = dense_accuracy(model, test, temperature=None).to("cpu")
    measured = {
        "within": (pairs[..., 0] - pairs[..., 1]).abs().amax(1),
        "between": pairs.mean(2).amax(1) - pairs.mean(2).amin(1),
        "relation right": accuracy.relation.mean(1),
        "answer right": accuracy.end_to_end.mean(1),
    }
    return Result(first, second, pd.DataFrame(measured))


def pattern_checks(name, result, tolerance):
    measured = result.measured
    return [
        below(f"within a pair, {name}", mean_interval(measured["within"]), tolerance),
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
built = {
    name: experiment(constructed(tables, examples), tables, temperature, steps)
    for name, (tables, examples, temperature, steps) in settings.items()
}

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
summary(built | {"56 affine, untrained": experiment(constructed(tables), tables, 0.05, steps=0)})
names = list(built)
ledger.claim(
    "pairs.full-attention",
    "Training the whole attention matrix finds the pairwise pattern.",
    source="Huang et al., Figure 2a",
    criterion="Within a pair the weights differ by under 0.02, and between pairs by over 0.05.",
    checks=[check for name in names[:2] for check in pattern_checks(name, built[name], 0.02)],
    expected="holds",
    headline=True,
)
ledger.claim(
    "pairs.three-examples",
    "Training the whole attention matrix finds the pairwise pattern with three examples too.",
    source="Huang et al., Figure 2b",
    criterion="Within a pair the weights differ by under 0.02, and between the outer pairs by "
    "over 0.05.",
    checks=[check for name in names[2:] for check in pattern_checks(name, built[name], 0.02)],
    expected="holds",
)

# %% [markdown]
# ## A memory that was learned
#
# Now the MLP starts from small random weights. In *pretraining* the model sees two tokens of a fact
# and must say the third. (Its loss cannot reach zero, as a subject and an answer fit several
# relations.) Then we freeze the MLP and fine-tune attention as before.
#
# One thing is new. Cross-entropy makes logits as large as it likes, so a learned memory speaks
# about three times as loudly as the constructed one, and the same $T$ is in effect three times
# colder. With three examples this slows the escape from the saddle, so we take more steps.


# %%
def pretrained(tables, width, steps, examples=2):
    models = []
    for run, table in enumerate(tables):
        generator = seeded(seed, "pretraining", width, run)
        model = random_model(
            table, width=width, generator=generator, examples=examples, dtype=torch.float32
        )
        models.append(
            pretrain(model.to(device), table, steps=round(effort * steps), generator=generator)
        )
    return stack(models)


two = settings["64 random relations"][0]
full_size = profile == "paper"
three = settings["512 random relations"][0] if full_size else [projective_relations(6)] * runs
width = by_profile(profile, smoke=64, laptop=768, paper=2048)
learned = {
    "two examples": experiment(pretrained(two, 512, 300), two, 0.05, 600),
    "three examples": experiment(pretrained(three, width, 300, examples=3), three, 0.01, 900),
}

# %% tags=["hide-input"]
heat_maps(
    learned,
    "Attention with a pretrained memory. Step 1 shows the pairs for two and for three examples. "
    "In both steps EoS gets a large share.",
)
summary(learned)

# %% [markdown]
# With two examples the pairs are back. With three they are less clear, and two pairs can get nearly
# the same weight. And now the model parks a good part of its attention on EoS. That token carries
# no information, so attending to it turns all logits down: in step 1 the model may be raising its
# own temperature, to make up for its loud memory. The paper sees such attention in step 2, and
# suggests that it balances the query against the relation.

# %%
too_small = (
    "With three examples this profile stores far fewer facts than the paper. The checks for two "
    "examples are at the paper's own size and temperature."
)
checks = {name: pattern_checks(name, learned[name], 0.03) for name in learned}
# Two examples alone can refute the claim, but not confirm it.
decisive = full_size or any(check.met is False for check in checks["two examples"])
ledger.claim(
    "pairs.pretrained",
    "The pairwise pattern also appears with a pretrained memory, for two and for three examples.",
    source="Huang et al., Figure 4",
    criterion="Within a pair the weights differ by under 0.03, and between the outer pairs by "
    "over 0.05.",
    checks=[*checks["two examples"], *checks["three examples"]],
    out_of_scope=None if decisive else too_small,
    expected="inconclusive",
)

# %% [markdown]
# ## The same pattern is not the same skill
#
# The table has a surprise: even where the pattern is in place, the learned memory is still far less
# accurate than the constructed one. To see why, note that a relation's logit is a quadratic form,
# $l(r) = h^\top M_r h$, in any such MLP. We can look at $M_r$ for the constructed memory and for
# learned ones. We return to half of the affine maps, on which the constructed memory can be
# perfect.

# %%
tables = knowledge(affine_relations, 8, 28)
wide_name = f"learned, wide ({wide})"
memories = {
    "constructed, width 192": constructed(tables),
    "learned, width 192": pretrained(tables, 192, 300),
    "the same, 3 times as long": pretrained(tables, 192, 900),
    wide_name: pretrained(tables, wide, 300),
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
    "the constructed memory, noisy in the narrow learned ones, and fainter in the wide one.",
)

# %% [markdown]
# The eight dark squares in each off-diagonal block are the relation's facts, and every memory has
# them. The difference is in the *diagonal* blocks. Pretraining never shows two subjects together,
# or two answers, or EoS, so nothing tells those entries what to be. A prompt uses them all, and
# their noise competes with a lead of only $2(v_1 - v_3)(v_2 - v_4)$. Longer pretraining cannot
# remove what its loss does not see. Width can, because the stray contributions of many neurons
# partly cancel.
#
# We test this account by erasing the unseen entries, at one fixed pairwise attention.

# %%
test = prompts(tables, tests, "test")
weights = torch.tensor([1 / 6, 1 / 6, 1 / 3, 1 / 3, 0, 1])  # EoS arrives by the residual connection
tokens = memories["constructed, width 192"].tokens(test).cpu()
stream = weights @ torch.nn.functional.one_hot(tokens).float()
kind = torch.tensor([0] * 8 + [1] * 8 + [2])
seen = (kind[:, None] + kind == 1) | torch.diag(kind < 2)
facts = torch.nn.functional.one_hot(torch.stack(tables)).bool()


def accuracy_of(form):
    logits = torch.einsum("knu,kruw,knw->knr", stream, form, stream)
    return (logits.argmax(-1) == test.relation).float().mean().item()


def diagnosis(name, form):
    links = form[..., :8, 8:16]
    strength = (links[facts].mean() - links[~facts].mean()).item()
    return {
        "memory": name,
        "strength of a fact": round(strength, 2),
        "unseen noise, relative": round(form[..., ~seen].std().item() / strength, 2),
        "accuracy": accuracy_of(form),
        "with unseen entries erased": accuracy_of(form * seen),
    }


show_table(pd.DataFrame(diagnosis(*memory) for memory in forms.items()), digits=2)

# %% [markdown]
# Erasing them wins back much of the lost accuracy. What remains is that the facts themselves are
# stored with uneven strength. Finally we fine-tune each memory, on 8 prompts and on 256.

# %%
tuned = pd.concat(
    experiment(model, tables, 0.05, 400, samples).measured.assign(memory=name, prompts=samples)
    for name, model in memories.items()
    for samples in (8, 256)
)

# %% tags=["hide-input"]
fig, ax = figure(height=3.0)
palette = [COLORS["second variant"], COLORS["transformer"]]
points(ax, tuned, "relation right", "memory", hue="prompts", palette=palette, dodge=0.3)
ax.axvline(1 / 28, color=COLORS["chance"], ls=":")
ax.annotate(
    "chance", (1 / 28, 0), xytext=(4, 0), textcoords="offset points", color=COLORS["chance"]
)
ax.set(xlabel="argmax accuracy on the relation", ylabel="", xlim=(0, 1.05))
ax.legend(title="prompts", loc="center left", bbox_to_anchor=(1, 0.5))
show(
    fig,
    "Accuracy after fine-tuning. With 256 prompts the constructed memory is perfect, the wide "
    "learned one comes next, and the narrow ones are far behind. With 8 prompts all are clearly "
    "worse.",
)

# %% [markdown]
# Width closes much of the gap, and longer pretraining hardly any. Notice also that 8 prompts are
# now too few even for the constructed memory. The whole matrix can favour particular subjects and
# answers, and so it can overfit, which thirteen positional scores could not.

# %%
score = tuned.set_index(["memory", "prompts"]).sort_index()["relation right"]
ledger.claim(
    "pairs.pretrained-accuracy",
    "The pretrained memory is as accurate and as sample-efficient as the constructed one.",
    source="ours",
    criterion="Its accuracy on the relation is within 0.05 of the constructed memory's, at 8 and "
    "at 256 prompts.",
    checks=[
        within(
            f"{name}, {samples} prompts",
            difference_interval(score[name, samples], score["constructed, width 192", samples]),
            0.05,
            of=0,
        )
        for name in ("learned, width 192", wide_name)
        for samples in (8, 256)
    ],
    expected="fails",
)
say(
    f"""With 256 prompts the accuracy is {score["constructed, width 192", 256].mean():.2f} for
    the constructed memory, {score["learned, width 192", 256].mean():.2f} for a learned one of
    the same width, and {score[wide_name, 256].mean():.2f} at width {wide}. The paper claims only
    the pattern for a learned memory, so this verdict is on a conjecture of ours."""
)

# %% [markdown]
# ## What differs from the source
#
# - **Pretraining is ours to choose.** The paper gives its data, but no width, initialisation,
#   temperature or length. We start from a deviation of 0.02, and use AdamW at temperature 1, with a
#   step that falls from 0.02 to zero and a weight decay of 0.5. Where several relations complete a
#   pair, we train on their distribution instead of drawing one, which has the same expected loss.
# - **The learned memory for three examples is smaller**: 120 projective relations on 6 subjects.
#   Storing 512 takes too long for this page, and the `paper` profile does it.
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
# **3. Hard.** Change the pretraining *data* so that the unseen entries are no longer free.
#
# <details><summary>Solution</summary>
#
# Also show two subjects, two answers, or EoS with any token, and ask for the uniform distribution
# over the relations. The loss is then least when these inputs give all relations the same logit.
# The diagonal entries are already nearly equal across relations, so the unseen entries must be too,
# and what all relations share does not matter. Expect about the gain that erasing gave, and not a
# perfect memory: the facts are still stored unevenly.
#
# </details>
#
# The knob worth turning is `wide`. Watch the unseen noise fall as it grows, and the accuracy
# follow.
