# %% [markdown]
# # Checks: which models listen to a critic, and to what
#
# The rest of Figure 4 of Wang et al., after [the chapter](../critic_quality.ipynb): the size of the
# model, the form of its review, and further rounds.

# %%
from itertools import pairwise

import pandas as pd

from iclbook.correction import RUNS, by_method, gain, in_points, intervals, rate
from iclbook.lab import COLORS, above, at_most, below, figure, say, show, show_table

# %% [markdown]
# ## Which models listen?
#
# The paper finds that a 1.8B model cannot use even a true verdict. We give one to *stock* models of up to
# 1.7B, used as their makers released them, in the same words as SmolLM3-3B and on the same 600 items.
# Does any of them gain 5 points from it?

# %%
small = [one.rows(device) for name, one in RUNS.items() if name.startswith("ladder-")]
stock = {rows.model: rows for rows in [*small, recorded]}
ladder = {name: by_method(rows["answers"]) for name, rows in stock.items()}
gains = {name: gain(one[TRUE], one["first"]) for name, one in ladder.items()}

# %% tags=["hide-input"]
fig, ax = figure(height=3.5)
drawn = intervals(ax, gains, label="the model").rename(columns={"value": "gain"})
drawn["switch_rule"] = [
    100 * (switch_rule(x["first"]) - x["first"]).mean() for x in ladder.values()
]
ax.plot(drawn.switch_rule, range(len(drawn)), "x", color=COLORS["theory"], label="the switch rule")
ax.axvline(0, ls=":", color=COLORS["chance"])
ax.set(xlabel="gain from a true verdict (points)", title=f"Stock models ({recorded.evidence})")
fig.legend(loc="outside lower center", ncols=2)
show(
    fig,
    "The gain from a true verdict for each stock model, beside that of the switch rule.",
    drawn.rename_axis("model"),
)

# %% [markdown]
# The crosses are what each model would gain by the *switch rule*: keep the answer after “right”, and pick
# another at random after “wrong”. A model that listens also switches after “wrong” alone. Here is how
# often each switches, with true verdicts:


# %% tags=["hide-input"]
def switching(name):
    choice = by_method(stock[name]["answers"], "choice").dropna(subset=TRUE)
    switched = (choice[TRUE] != choice["first"]).groupby(ladder[name]["first"]).mean()
    return {
        "model": name,
        "first accuracy": f"{ladder[name]['first'].mean():.0%}",
        "when wrong, and told so": f"{switched[0]:.0%}",
        "when right, and told so": f"{switched[1]:.0%}",
    }


show_table(pd.DataFrame(map(switching, stock)))
misled = 1 - capable.loc[capable["first"] == 1, FALSE].mean()
say(
    f"""Told falsely that it is wrong, {recorded.model} gives up {misled:.0%} of its right answers. A
    model that merely obeyed would give up all."""
)


# %%
def small_models_cannot(small, large):
    """`small` has each model's outcomes by name. The `large` one shows that the loop can work."""
    gains = {name: gain(one[TRUE], one["first"]) for name, one in small.items()}
    works = above("the larger model", gain(large[TRUE], large["first"]), 0.05)
    return {
        "checks": [*(below(name, one, 0.05) for name, one in gains.items()), works],
        "out_of_scope": None if works.met else "the larger model is not shown to gain 5 points",
    }


*rungs, top = ladder
best = max(rungs, key=lambda name: gains[name].value)
say(
    f"""Of the {len(rungs)} smaller models, the one that gains most is {best},
    with {in_points(gains[best])} points, against {in_points(gains[top])} for {top}."""
)
ledger.claim(
    "critic.size",
    **small_models_cannot({name: ladder[name] for name in rungs}, ladder[top]),
    evidence=[*small, recorded],
    model="flan-t5, SmolLM2 and SmolLM3-3B",
)

# %% [markdown]
# Several of the small models start near chance, but that does not explain their result: the switch rule
# needs no idea of the answer, and would gain over 20 points for each. They do not heed the verdict. Even
# the 1.7B model switches about as often after “right” as after “wrong”. Still, do not read a threshold
# of 2B from this ladder. Its one model that listens is also newer, and was trained differently.
#
# ## Forms of review, and further rounds
#
# The paper also varies the form of the model's own review: reasoning with a verdict does best, then
# free text, then a bare verdict. And it repeats the loop: true verdicts help for up to three rounds,
# and the model's own for about one. Both tests take a model that listens: a `model` of yours, or a
# run of SmolLM3-3B on 180 items under the authors' protocol. We count ambiguous items alone, which
# are the only ones in the authors' repository.

# %%
FORMATS = {"cac:reasoned": "text and verdict", "cac:text": "free text", "cac:verdict@3": "verdict"}
REPEATED = {"true-critic@3": "true verdicts", "cac:verdict@3": "its own verdicts"}


def after(answers, rounds):
    return by_method(answers, rounds=rounds).query("kind == 'ambig'")


def formats_in_order(answers):
    right = after(answers, 1)
    checks = [
        above(f"{FORMATS[x]} minus {FORMATS[y]}", gain(right[x], right[y]), 0)
        for x, y in pairwise(FORMATS)
    ]
    return {"checks": checks, "out_of_scope": doubt(right, "true-critic@3")}


def only_truth_lasts(answers):
    first, third = after(answers, 1), after(answers, 3)
    by_truth, by_itself = (gain(third[method], first[method]) for method in REPEATED)
    checks = [
        above("round 3 minus round 1, true critic", by_truth, 0),
        at_most("round 3 minus round 1, its own", by_itself, 0.03),
    ]
    return {"checks": checks, "out_of_scope": doubt(first, "true-critic@3")}


repeated = RUNS["bbq-smollm3-3b-rounds"].rows(device)
studied = live if model else repeated
decide("critic.format", formats_in_order, studied)
decide("critic.rounds", only_truth_lasts, studied)

# %% tags=["hide-input"]
studied = studied if studied.tables else repeated
outcomes = [after(studied["answers"], rounds) for rounds in range(4)]
forms = {name: rate(outcomes[1][method]) for method, name in FORMATS.items()}
fig, (upper, ax) = figure(rows=2, height=4.6, sharex=True)
drawn = {"form of review": intervals(upper, forms, color=COLORS["variant"])}
for (method, label), shift in zip(REPEATED.items(), [-0.1, 0.1], strict=True):
    rates = {f"round {count}": rate(one[method]) for count, one in enumerate(outcomes)}
    color = COLORS["variant" if method in FORMATS else "transformer"]
    drawn[label] = intervals(ax, rates, shift=shift, color=color, label=label)
for one in (upper, ax):
    one.axvline(100 / 3, ls=":", color=COLORS["chance"])
ax.set(xlabel="accuracy on ambiguous items (%); dotted: chance", xlim=(-4, 104))
fig.suptitle(run_title(studied), size="medium")
fig.legend(loc="outside lower center", ncols=2)
show(
    fig,
    "Accuracy after one review of each form, and after each round of true and of own verdicts.",
    pd.concat(drawn, names=["series", "after"]).rename(columns={"value": "accuracy"}),
)

# %%
approved = by_method(repeated["answers"], "approves", rounds=0)["cac:reasoned"]
say(
    f"""For SmolLM3-3B a written review beats a bare verdict, as in the paper, and a closing verdict adds
    nothing that we can measure. The review even beats the *true* verdict, which should make you suspicious.
    After writing it, the model approves {approved.sum():.0f} of its {approved.count()} first answers, and on these items any
    doubt that leads to “unknown” is rewarded. So the order may only show how timid each form makes it, and not
    how well it judges. After the first round, neither critic moves the accuracy by more than its noise."""
)
