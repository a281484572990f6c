# %% [markdown]
# # A memory that completes any fact
#
# Given "France → Paris, Japan → Tokyo, Kenya → ?", a language model answers with a word that is
# nowhere in the prompt. The examples only say *which* question is being asked, and the answer must
# come from the weights. Huang et al. reduce this skill to one attention head and one MLP, and in
# this chapter we build that MLP by hand and find out what attention has to hand it.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
first_pair = 0.15  # the pairwise pattern's attention on each token of example 1; in [0, 0.5]
trials = 0  # random cases (0: the profile's); in [2, ∞) or 0

# %%
import itertools
from collections import defaultdict
from dataclasses import replace

import pandas as pd
import seaborn as sns
import torch

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    at_most,
    below,
    by_profile,
    figure,
    pick_device,
    say,
    seeded,
    show,
    show_source,
    show_table,
    steer,
)
from iclbook.recall import (
    DenseModel,
    affine_relations,
    all_relations,
    all_sequences,
    answer_logits,
    constructed_model,
    memory_weights,
    random_relations,
    relation_logits,
    sample_sequences,
    stored_facts,
)

ledger = Ledger("recall_memory", profile, seed)
device = pick_device(device, float64=True)
trials = trials or by_profile(profile, smoke=3, laptop=100, paper=2000)

# %% [markdown]
# ## The task
#
# There are $n$ *subjects* and $n$ *answers*. A *relation* $r$ pairs them off one to one, and a
# *fact* is a triple $(s, r, a)$ with $r(s) = a$. Our small world has three animals, three places
# and all six ways to pair them.

# %%
animals, places = ["fox", "owl", "hare"], ["forest", "meadow", "marsh"]
verbs = ["sleeps in", "feeds in", "hides in", "was born in", "winters in", "avoids"]
vocabulary = [*animals, *places, "EoS", *verbs]
world = all_relations(3)  # world[r, s] is the index of the answer r(s)

rows = [[places[answer] for answer in row] for row in world]
show_table(pd.DataFrame(rows, index=verbs, columns=animals), index=True)

# %% [markdown]
# A prompt shows two facts of one hidden relation, without naming it. Then comes a third subject,
# the *query*, and an end-of-sequence token:
#
# $$
# \underbrace{\text{fox}}_{s_1}\ \ \underbrace{\text{forest}}_{a_1}\quad
# \underbrace{\text{owl}}_{s_2}\ \ \underbrace{\text{meadow}}_{a_2}\quad
# \underbrace{\text{hare}}_{s_3}\quad \text{EoS}
# \qquad\longrightarrow\qquad \text{sleeps in},\ \ \text{marsh}.
# $$
#
# The model replies in two steps: first the relation, then the answer. As in the paper, only
# relations compete in the first step, and only answers in the second. It is a one-layer
# transformer. Each token $u$ has an embedding $\phi(u)$, and these are orthonormal. The last token
# attends to the prompt with weights $v_1, v_2, \dots$, and an MLP with a *square* for its
# activation turns the result into logits:
#
# $$
# h = \phi(u_{\text{last}}) + \sum_i v_i\, \phi(u_i), \qquad
# \text{logit}(u) = \phi(u)^\top V^\top (W h)^2 .
# $$

# %% tags=["hide-input"]
show_source(DenseModel.attention, DenseModel.memory, DenseModel.logits)

# %% [markdown]
# ## Three neurons for each pair
#
# The claim (Huang et al., Lemma 1) is that $3n^2$ neurons can store all facts, however many
# relations there are, so that any two parts of a fact bring back the third.
#
# Take the pair (fox, forest), and give it a neuron that reads
# $\phi(\text{fox}) + \phi(\text{forest})$ and votes for every relation that links the two. Shown
# both tokens, it fires with $(1 + 1)^2 = 4$. A relation that sends the fox elsewhere collects two
# half-matches, one from the fox's pair and one from the forest's, and gets $1^2 + 1^2 = 2$. The
# square is what makes one whole match worth more than two halves. Two more neurons of the same kind
# recall the answer and the subject.

# %% tags=["hide-input"]
show_source(memory_weights)

# %%
model = constructed_model(world, generator=seeded(seed, "world")).to(device)


def complete(model, pairs):
    """The memory's logits (pairs, vocabulary) for the sum of two embeddings."""
    return model.memory(model.embeddings[pairs].sum(1)) @ model.embeddings.T


cues = [("fox", "sleeps in"), ("marsh", "sleeps in"), ("fox", "forest")]
recalled = complete(model, torch.tensor([[vocabulary.index(word) for word in cue] for cue in cues]))

# %% tags=["hide-input"]
fig, ax = figure(height=2.5)
labels = [" + ".join(cue) for cue in cues]
grid = pd.DataFrame(recalled.abs().cpu().numpy(), index=labels, columns=vocabulary)
sns.heatmap(grid, cmap="Blues", annot=True, fmt=".0f", cbar=False, linewidths=0.5, ax=ax)
ax.set(xlabel="logit of each token", ylabel="input")
show(
    fig,
    "The memory's logits for three inputs. In each row the tokens that complete a fact have the "
    "logit 4, and no other token has more than 2.",
)

# %% [markdown]
# In each row the 4 marks a token that completes a fact. The last row has two of them: the fox both
# sleeps and feeds in the forest. One example cannot name the relation, which is why a prompt has
# two.
#
# ## The verdict
#
# A *cue* is two parts of a stored fact. We put every cue to the memories of several knowledge bases, among them the *affine*
# maps $s \mapsto as + b$ of a finite field. A cue counts as missed if *any* of the tokens that
# tie for the top fails to complete a stored fact. As a control we take the square out of the MLP.

# %%
bases = {
    "our small world": world,
    "5 random relations on 12 subjects": random_relations(12, count=5, generator=seeded(seed, 5)),
    "64 random relations on 8": random_relations(8, count=64, generator=seeded(seed, 64)),
    "all 56 affine relations on 8": affine_relations(8),
}
memories = {
    name: constructed_model(table, generator=seeded(seed, name)).to(device)
    for name, table in bases.items()
}


def without_square(model, pairs):
    return model.embeddings[pairs].sum(1) @ model.mlp_in.T @ model.mlp_out @ model.embeddings.T


def missed(logits, pairs, facts):
    cue, token = (logits > logits.amax(1, keepdim=True) - 1e-9).cpu().nonzero().T
    stored = {frozenset(fact) for fact in facts.tolist()}
    said = torch.cat([pairs[cue], token[:, None]], 1).tolist()
    return cue[[frozenset(fact) not in stored for fact in said]].unique().numel()


rows = []
for name, table in bases.items():
    facts = stored_facts(table)
    pairs = torch.cat([facts[:, two] for two in itertools.combinations(range(3), 2)]).unique(dim=0)
    rows.append(
        {
            "knowledge base": name,
            "facts": len(facts),
            "cues": len(pairs),
            "missed": missed(complete(memories[name], pairs), pairs, facts),
            "missed without the square": missed(
                without_square(memories[name], pairs), pairs, facts
            ),
        }
    )
tally = pd.DataFrame(rows)
show_table(tally)

ledger.claim(
    "memory.recall",
    "Given any two parts of a stored fact, the constructed MLP gives a valid third.",
    source="Huang et al., Lemma 1",
    criterion="Every cue, a query of two parts, gets a valid completion.",
    checks=[at_most("cues missed", tally["missed"].sum(), 0)],
    expected="holds",
    headline=True,
    exact=True,
    erratum="Given a subject and a relation, Appendix A gives the wrong answers the logit 1, "
    "where they get 2. The right answer still wins.",
    setting="source",
)

# %% [markdown]
# ## What attention must hand over
#
# A real prompt reaches the memory as one *sum* of its tokens, and a sum has no order. No neuron
# reads EoS, which leaves five. Expanding
# the squares gives the logit of a relation (Eq. 18 of the paper):
#
# $$
# l(r) = \sum_{i=1}^{5} v_i^2 \;+\; 2 \sum_{i=1}^{3} \sum_{j=1}^{2}
#   v_{2i-1}\, v_{2j}\, \mathbf 1[r(s_i) = a_j].
# $$
#
# The first term is the same for all relations. The second pays a relation for *every* subject that
# it links to *any* answer in the prompt. So the true relation has two kinds of rival:
#
# - a **mismatched** relation gets one of its links from the query, as in "the hare feeds in the
#   meadow";
# - the **confusing** relation swaps the two answers: the fox in the meadow, and the owl in the
#   forest.

# %%
patterns = {
    "uniform": [1 / 6] * 6,
    "examples only": [0.25, 0.25, 0.25, 0.25, 0, 0],
    "pairwise": [first_pair, first_pair, 0.5 - first_pair, 0.5 - first_pair, 0, 0],
}
attention = torch.tensor(list(patterns.values()), dtype=torch.float64, device=device)
logits = relation_logits(world, torch.tensor([0, 1, 2]), torch.tensor([0, 1]), attention).cpu()

# %% tags=["hide-input"]
kinds = ["true", "mismatched", "confusing", "mismatched", "mismatched", "mismatched"]
colors = {
    "true": COLORS["transformer"],
    "confusing": COLORS["control"],
    "mismatched": COLORS["chance"],
}
fig, axes = figure(2, rows=3, height=5.4, sharex="col", sharey="col", width_ratios=[1, 1.3])
for (left, right), (name, weights), row in zip(axes, patterns.items(), logits, strict=True):
    left.bar(["fox", "forest", "owl", "meadow", "hare", "EoS"], weights, color=COLORS["theory"])
    left.set(title=name, ylabel="attention")
    first = name == "uniform"
    sns.barplot(x=verbs, y=row.numpy(), hue=kinds, palette=colors, legend=first, ax=right)
    right.axhline(row[0], color=COLORS["theory"], ls=":", lw=1)
    right.set(ylabel="logit")
for ax in axes[-1]:
    ax.tick_params("x", rotation=90)
sns.move_legend(axes[0, 1], "upper center", ncols=3, columnspacing=1, handlelength=1)
show(
    fig,
    "Three attention patterns and the relation logits that they give. With uniform attention all "
    "six relations tie. With attention on the examples only, the true and the confusing relation "
    "tie. With pairwise attention the true relation wins.",
)

# %% [markdown]
# Read from the top; the dotted line is the true relation's logit. Under uniform attention all six
# relations tie. Ignoring the query leaves the mismatched ones behind, but "hides in" keeps pace,
# because the sum does not record who was next to whom. Its deficit is
#
# $$
# l(\text{true}) - l(\text{confusing}) = 2\,(v_1 - v_3)(v_2 - v_4),
# $$
#
# which is positive only if one example gets more attention than the other *on both of its tokens*.
# The size of a weight acts as a label that says which tokens belong together. This is the
# **pairwise pattern**, and [the next chapter](recall_saddle.ipynb) shows gradient descent finding
# it. A very unequal pattern is no good either, since a relation that gets only the heavy pair right
# then comes close. Look for the weight that gives the true relation its widest lead.

# %% tags=["hide-input"]
fig, ax = figure(height=3.3)
ax.set(xticks=range(6), ylabel="logit less the true relation's", ylim=(-0.55, 0.03))
ax.set_xticklabels(verbs, rotation=25)
ax.axhline(0, color=COLORS["theory"], ls=":", lw=1)
for kind in ("confusing", "mismatched"):
    ax.plot([], "s", color=colors[kind], label=kind)
fig.legend(loc="outside lower center", ncols=2)


def with_weight(a):
    weights = attention.new_tensor([a, a, 0.5 - a, 0.5 - a, 0, 0])
    row = relation_logits(world, torch.tensor([0, 1, 2]), torch.tensor([0, 1]), weights).cpu()
    ax.bar(range(6), row - row[0], color=[colors[kind] for kind in kinds])
    ax.set_title(f"“{verbs[0]}” leads by {row[0] - row[1:].max():z.3f}")


steer(
    fig,
    with_weight,
    "weight on each token of the first example",
    [0, 0.04, 0.08, 0.12, 0.15, 0.167, 0.19, 0.22, 0.25],
    "How far each rival's logit is below the true relation's. With equal pairs the confusing "
    "relation ties, and with one empty pair a mismatched one does.",
    start=0.15,
)

# %% [markdown]
# All later chapters lean on these formulas, so we check them against the full model, with random
# prompts and random attention matrices $W^{KQ}$. For the small world we also write out the paper's
# Table 2, which covers the logits of subjects and answers too.


# %%
def with_random_attention(model, generator):
    noise = torch.randn(model.key_query.shape, dtype=torch.float64, generator=generator)
    return replace(model, key_query=noise.to(device))


def read(model, tokens):
    """The attention weights and the logits, for one prompt."""
    return model.attention(model.embed(tokens))[0], model.logits(tokens)[0]


def table_two(v1, v2, v3, v4, v5, _):
    """In the order of our vocabulary, for the prompt about the fox, the owl and the hare."""
    return torch.stack(
        [v2**2 + v4**2] * 3
        + [v1**2 + v3**2 + v5**2] * 3
        + [
            0 * v1,
            (v1 + v2) ** 2 + (v3 + v4) ** 2 + v5**2,
            (v1 + v2) ** 2 + (v5 + v4) ** 2 + v3**2,
            (v1 + v4) ** 2 + (v3 + v2) ** 2 + v5**2,
            (v1 + v4) ** 2 + (v5 + v2) ** 2 + v3**2,
            (v3 + v2) ** 2 + (v5 + v4) ** 2 + v1**2,
            (v3 + v4) ** 2 + (v5 + v2) ** 2 + v1**2,
        ]
    )


story = all_sequences(world)[:1]  # fox forest owl meadow hare EoS
errors = defaultdict(list)
for trial in range(trials):
    generator = seeded(seed, "logits", trial)
    v, dense = read(with_random_attention(model, generator), model.tokens(story))
    errors["Table 2"].append(dense - table_two(*v))
    for name, table in bases.items():
        scrambled = with_random_attention(memories[name], generator)
        prompt = sample_sequences(table, 1, generator=generator)
        subjects, shown = prompt.subjects[0], prompt.answers[0, :2]
        v, dense = read(scrambled, scrambled.tokens(prompt))
        dense = dense[scrambled.relations]
        errors["Eq. 18"].append(dense - relation_logits(table, subjects, shown, v))
        errors["control"].append(dense - relation_logits(table, subjects, shown.flip(0), v))
        q, dense = read(scrambled, scrambled.tokens(prompt, prompt.relation))
        closed = answer_logits(table, subjects, prompt.relation.item(), q)
        errors["second step"].append(dense[scrambled.answers] - closed)
worst = {name: torch.cat(found).abs().max().item() for name, found in errors.items()}
wrong_order = worst.pop("control")

ledger.claim(
    "memory.logits",
    "The full model's logits equal the closed forms.",
    source="Huang et al., Table 2, Eq. 18 and Appendix D",
    criterion="They agree to 1e-10.",
    checks=[below(f"largest error, {name}", error, 1e-10) for name, error in worst.items()],
    expected="holds",
    exact=True,
    setting="source",
)
say(f"Given the two answers in the wrong order, the formula is off by up to {wrong_order:.2f}.")

# %% [markdown]
# ## Why say the relation aloud?
#
# Could the model skip the first step, and answer at once? An answer's neurons read a subject and a
# *relation*, and the prompt holds no relation. So each answer collects the same half-matches,
# $v_1^2 + v_3^2 + v_5^2$, and no attention matrix can break the tie (Lemma 4).
#
# Once the relation has been said, it is the last token, and reaches the memory through the residual
# connection. With attention weights $q$, the answer $r(s_i)$ now gains $2\,(1 + q_7)\,q_{2i-1}$.
# All that is left to do is to attend to the query more than to the other two subjects.

# %%
prompts = all_sequences(world)
spreads = []
for trial in range(trials):
    scrambled = with_random_attention(model, seeded(seed, "tie", trial))
    for step, relation in [("at once", None), ("after the relation", prompts.relation)]:
        logits = scrambled.logits(scrambled.tokens(prompts, relation), scrambled.answers)
        spreads.append({"step": step, "spread": (logits.amax(1) - logits.amin(1)).max().item()})
spread = pd.DataFrame(spreads).groupby("step")["spread"].max()

ledger.claim(
    "memory.needs-cot",
    "Without the relation step, accuracy cannot exceed 1/3.",
    source="Huang et al., Lemma 4",
    criterion="The answer logits tie to 1e-10, for random attention matrices.",
    checks=[below("largest gap between answer logits", spread["at once"], 1e-10)],
    expected="holds",
    exact=True,
    setting="source",
)
say(
    f"""That is over all {len(prompts.relation)} prompts of the small world, which is the lemma's,
    and {trials} attention matrices. After the relation token, they set the answers up to
    {spread["after the relation"]:.1f} apart."""
)

# %% [markdown]
# In [Part III](cot_vs_icl.ipynb) a chain of thought outvotes mistakes. Here it has another use: it
# lets a shallow model use itself twice.
#
# ## What differs from the source
#
# - **The names are ours**, and the relations of the small world are in another order than the
#   paper's $r_1, \dots, r_6$.
# - **A subject and an answer may fit several relations.** Lemma 1 reads as if the memory returned
#   *the* relation of the fact. Its proof shows, and we test, that it returns one that fits.
# - **Lemma 4 is about this memory.** It does not say that every one-layer transformer needs the
#   extra step.
#
# ## Exercises
#
# **1. Easy.** Does the attention $v = (0.35, 0.15, 0.15, 0.35, 0, 0)$ find the relation?
#
# <details><summary>Solution</summary>
#
# No. The gap $2(v_1 - v_3)(v_2 - v_4)$ is $-0.08$, so the confusing relation wins. The weights
# label the fox and the meadow as belonging together, and the memory believes them.
#
# </details>
#
# **2. Medium.** If unequal attention helps, why not give all of it to one example? Set `first_pair`
# to 0.
#
# <details><summary>Solution</summary>
#
# Then the first example is invisible, and both relations that put the owl in the meadow ("sleeps
# in" and "avoids") have the logit 1. The best weight lies between 0 and 1/4.
#
# </details>
#
# **3. Medium.** Suppose that two examples always identify the relation (the paper's Assumption 1).
# How many relations can there be?
#
# <details><summary>Solution</summary>
#
# Fix two subjects. Different relations must give them different pairs of answers, and there are
# $n(n - 1)$ such pairs. The maps $s \mapsto as + b$ over a finite field reach this bound: they are
# the `affine_relations` above.
#
# </details>
#
# **4. In code.** Write Eq. 18 for the prompt about the fox, the owl and the hare, in which the
# subjects are 0, 1, 2 and the answers 0, 1. The check compares it with the memory's neurons, squared
# and added up.


# %%
def my_logit(relation, v):
    """For the relation's answer to each subject (3), and the attention v (6)."""
    # Your code goes here.


def by_neurons(relation, v):
    on_answer = torch.stack([v[1], v[3], v.new_zeros(())])
    return (v[0::2] + on_answer[relation]).square().sum()


v = torch.randn(6, generator=seeded(seed, "exercise")).softmax(0)
cases = [(torch.tensor(relation), v) for relation in [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2, 0)]]
exercise = Exercise(cases, [by_neurons(*case) for case in cases])
exercise.check(my_logit)


# %% tags=["solution"]
def solution(relation, v):
    links = [v[2 * s] * v[2 * a + 1] for s, a in enumerate(relation.tolist()) if a < 2]
    return v[:5].square().sum() + 2 * sum(links)


exercise.confirm(solution)

# %% [markdown]
# The knob worth turning is `first_pair`: look for the value at which the true relation's lead is
# largest.
