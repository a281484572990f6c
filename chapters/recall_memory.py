# %% [markdown]
# # A memory that completes any fact
#
# Given "France → Paris, Japan → Tokyo, Kenya → ?", a language model answers with a word that is
# nowhere in the prompt. The examples only say *which* question is being asked, and the answer must
# come from the weights. Huang et al. reduce this skill to one attention head and one MLP. We build
# that MLP by hand: given any two of a fact's subject, relation and answer, it should say the third.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
first_pair = 0.15  # the pairwise pattern's attention on each token of example 1; in [0, 0.5]
trials = 0  # random cases in the checks (0: the profile's); in [2, ∞) or 0

# %%
import itertools

import pandas as pd
import seaborn as sns
import torch

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    at_most,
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
    constructed_model,
    memory_weights,
    random_relations,
    relation_logits,
    stored_facts,
)

ledger = Ledger("recall_memory", profile, seed)
device = pick_device(device, float64=True)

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
# \begin{gathered}
# \underbrace{\text{fox}}_{s_1}\ \ \underbrace{\text{forest}}_{a_1}\quad
# \underbrace{\text{owl}}_{s_2}\ \ \underbrace{\text{meadow}}_{a_2}\quad
# \underbrace{\text{hare}}_{s_3}\quad \text{EoS} \\
# \longrightarrow\quad \text{sleeps in},\ \ \text{marsh}.
# \end{gathered}
# $$
#
# The model replies in two steps: first the relation, then the answer. As in the paper, only
# relations compete in the first step, and only answers in the second. It is a one-layer
# transformer. Each token $u$ has an embedding $\phi(u)$, and these are orthonormal. The last token
# attends to the prompt with weights $v_1, v_2, \dots$, and an MLP with a *square* for its
# activation turns the result into logits:
#
# $$
# \begin{aligned}
# h &= \phi(u_{\text{last}}) + \sum_i v_i\, \phi(u_i), \\
# \text{logit}(u) &= \phi(u)^\top V^\top (W h)^2 .
# \end{aligned}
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

# %% tags=["hide-input", "opening"]
labels = pd.Index([" + ".join(cue) for cue in cues], name="input")
grid = pd.DataFrame(recalled.abs().round(decimals=9).tolist(), index=labels, columns=vocabulary)
fig, ax = figure(height=2.7)
sns.heatmap(grid, cmap="Blues", annot=True, fmt=".0f", cbar=False, linewidths=0.5, ax=ax)
ax.set(title="The highest score completes the fact", xlabel="score (logit) of each word")
show(
    fig,
    "The memory's logits for three inputs. In each row the tokens that complete a fact have the "
    "logit 4, and no other token has more than 2.",
    grid.melt(var_name="token", value_name="logit", ignore_index=False),
)

# %% [markdown]
# In each row the 4 marks a token that completes a fact. The last row has two of them: the fox both
# sleeps and feeds in the forest. One example cannot name the relation, which is why a prompt has
# two.
#
# ## The verdict
#
# A *cue* is two parts of a stored fact. We put every cue to the memories of several knowledge
# bases, among them the *affine* maps $s \mapsto as + b$ of a finite field. A cue counts as missed
# if *any* of the tokens that tie for the top fails to complete a stored fact. As a control we take
# the square out of the MLP.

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
    misses = [missed(f(memories[name], pairs), pairs, facts) for f in (complete, without_square)]
    rows.append([name, len(facts), len(pairs), *misses])
columns = ["knowledge base", "facts", "cues", "missed", "missed without the square"]
tally = pd.DataFrame(rows, columns=columns)
show_table(tally)
ledger.claim("memory.recall", checks=[at_most("cues missed", tally["missed"].sum(), 0)])

# %% tags=["opening"]
say(
    f"""Huang et al. prove that one MLP can complete every fact that it stores. Given two parts of a
    fact, ours misses the third in {tally["missed"].sum()} of {tally["cues"].sum():,} cases
    (verdict: **{ledger.verdict("memory.recall")}**)."""
)

# %% [markdown]
# ## What attention must hand over
#
# A real prompt reaches the memory as one *sum* of its tokens, and a sum has no order. No neuron
# reads EoS, which leaves five. Expanding the squares gives the logit of a relation (Eq. 18 of the
# paper):
#
# $$
# l(r) = \sum_{i=1}^{5} v_i^2 \;+\; 2 \sum_{r(s_i) = a_j} v_{2i-1}\, v_{2j} .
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
def rivalry(weights):
    """Each relation's logit, for this attention on fox, forest, owl, meadow, hare and EoS."""
    attention = torch.tensor(weights, dtype=torch.float64)
    logits = relation_logits(world, torch.tensor([0, 1, 2]), torch.tensor([0, 1]), attention)
    kinds = ["true", "mismatched", "confusing", "mismatched", "mismatched", "mismatched"]
    return pd.DataFrame({"relation": verbs, "kind": kinds, "logit": logits})


def pairwise(a):
    return [a, a, 0.5 - a, 0.5 - a, 0, 0]


patterns = {
    "uniform": [1 / 6] * 6,
    "examples only": pairwise(0.25),
    "pairwise": pairwise(first_pair),
}
scores = pd.concat(rivalry(v).assign(attention=name) for name, v in patterns.items())

# %% tags=["hide-input"]
colors = {"true": "transformer", "confusing": "control", "mismatched": "chance"}
bars = {"hue": "kind", "palette": {kind: COLORS[color] for kind, color in colors.items()}}
fig, axes = figure(rows=3, height=5.2, sharex=True, sharey=True)
for ax, (name, rows) in zip(axes, scores.groupby("attention", sort=False), strict=True):
    sns.barplot(rows, x="relation", y="logit", legend=ax is axes[0], ax=ax, **bars)
    ax.axhline(rows["logit"][0], color=COLORS["theory"], ls=":", lw=1)
    ax.set(title=f"{name}: v = ({', '.join(f'{weight:.2g}' for weight in patterns[name])})")
axes[-1].tick_params("x", rotation=25)
sns.move_legend(axes[0], "upper center", ncols=3, title=None)
show(
    fig,
    "The relations' logits under three patterns of attention. With uniform attention all six "
    "tie. With attention on the examples only, the true and the confusing relation tie. With "
    "pairwise attention the true relation wins.",
    scores,
)

# %% [markdown]
# Read from the top; the dotted line is the true relation's logit. Under uniform attention all six
# relations tie. Ignoring the query leaves the mismatched ones behind, but "hides in" keeps pace,
# because the sum does not record who was next to whom. Its deficit is
#
# $$
# 2\,(v_1 - v_3)(v_2 - v_4),
# $$
#
# which is positive only if one example gets more attention than the other *on both of its tokens*.
# The size of a weight acts as a label that says which tokens belong together. This is the
# **pairwise pattern**, and [the next chapter](recall_saddle.ipynb) shows gradient descent finding
# it. A very unequal pattern is no good either, since a relation that gets only the heavy pair right
# then comes close. Look for the weight that gives the true relation its widest lead.

# %% tags=["hide-input"]
positions = [0, 0.04, 0.08, 0.12, 0.15, 0.167, 0.19, 0.22, 0.25]
leads = pd.concat(rivalry(pairwise(a)).assign(weight=a) for a in positions)
leads["less the true one"] = leads["logit"] - leads.groupby("weight")["logit"].transform("first")
fig, ax = figure(height=3.3)
ax.set(xticks=range(6), ylabel="logit less the true relation's", ylim=(-0.55, 0.03))
ax.set_xticklabels(verbs, rotation=25)
ax.axhline(0, color=COLORS["theory"], ls=":", lw=1)
for kind in ("confusing", "mismatched"):
    ax.plot([], "s", color=bars["palette"][kind], label=kind)
fig.legend(loc="outside lower center", ncols=2)


def with_weight(a):
    rows = leads[leads["weight"] == a]
    ax.bar(range(6), rows["less the true one"], color=rows["kind"].map(bars["palette"]))
    ax.set_title(f"“{verbs[0]}” leads by {-rows['less the true one'][1:].max():z.3f}")


steer(
    fig,
    with_weight,
    "weight on each token of the first example",
    positions,
    "How far each rival's logit is below the true relation's. With equal pairs the confusing "
    "relation ties, and with one empty pair a mismatched one does.",
    start=0.15,
    data=leads,
)

# %% [markdown]
# Once the relation has been said, the second step only has to attend to the query. The
# [checks](checks/recall_memory.ipynb) show that the first step cannot be skipped. In
# [Part III](cot_vs_icl.ipynb) a chain of thought outvotes mistakes, and here it has another use: it
# lets a shallow model use itself twice.
#
# ## What differs from the source
#
# - **The names are ours**, and the relations of the small world are in another order than the
#   paper's $r_1, \dots, r_6$.
# - **A subject and an answer may fit several relations.** Lemma 1 reads as if the memory returned
#   *the* relation of the fact. Its proof shows, and we test, that it returns one that fits.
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
# **2. Medium.** Suppose that two examples always identify the relation (the paper's Assumption 1).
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
# **3. In code.** Write Eq. 18 for the prompt about the fox, the owl and the hare, in which the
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
# The knob worth turning is `first_pair`. At 0 the first example is invisible, and both relations
# that put the owl in the meadow tie.
