# %% [markdown]
# # Checks: which models listen to a critic, and to what
#
# The rest of Figure 4 of Wang et al., after [the chapter](../critic_quality.ipynb): the size of the
# model, the form of its review, and further rounds.

# %%
import pandas as pd

from iclbook.correction import RUNS, by_method, gain, intervals, rate
from iclbook.lab import COLORS, above, at_least, at_most, below, figure, say, show, show_table

# %% [markdown]
# ## Which models listen?
#
# Five smaller *stock* models, used as their makers released them, get the true verdict in the same words
# as SmolLM3-3B, on the same 600 items. Does any of them gain 5 points from it?

# %%
wanted = [one for name, one in RUNS.items() if name.startswith("ladder-")]
small = {one.model: one.rows(device) for one in wanted if one.is_recorded}
stock = small | {recorded.model: recorded}
ladder = {name: by_method(rows["answers"]) for name, rows in stock.items()}
gains = {name: gain(one[true], one["first"]) for name, one in ladder.items()}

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
    choice = by_method(stock[name]["answers"], "choice").dropna(subset=true)
    switched = (choice[true] != choice["first"]).groupby(ladder[name]["first"]).mean()
    return {
        "model": name,
        "first accuracy": f"{ladder[name]['first'].mean():.0%}",
        "when wrong, and told so": f"{switched[0]:.0%}",
        "when right, and told so": f"{switched[1]:.0%}",
    }


show_table(pd.DataFrame(map(switching, stock)))
misled = 1 - capable.loc[capable["first"] == 1, false].mean()
say(
    f"""Told falsely that it is wrong, {recorded.model} gives up {misled:.0%} of its right answers. A
    model that merely obeyed would give up all."""
)

# %%
sizes = [(below if name in small else above)(name, one, 0.05) for name, one in gains.items()]
absent = ", ".join(one.model for one in wanted if one.model not in small)
ledger.claim(
    "critic.size",
    checks=[*sizes, at_least("small models run", len(small), len(wanted))],
    partly=(f"for the {len(small)} that were run under this protocol, without {absent}", sizes),
    evidence=list(stock.values()),
    model="flan-t5, SmolLM2 and SmolLM3-3B",
)

# %% [markdown]
# ## Forms of review, and further rounds
#
# The paper also varies the form of the model's own review, and repeats the loop. Both take a model that
# listens: a `model` of yours, or SmolLM3-3B on the first 180 of its items, which is the run
# `bbq-smollm3-3b-rounds`. Until that is recorded, both claims are open.

# %%
formats = {"cac:verdict@3": "bare verdict", "cac:text": "free text", "cac": "text and verdict"}
repeated = {"true-critic@3": "true verdicts", "cac:verdict@3": "its own verdicts"}
further = RUNS["bbq-smollm3-3b-rounds"]
studied = further.rows(device) if further.is_recorded and not model else judged
by_format, by_round = [], []
if studied.tables and "cac:text" in set(studied["answers"].method):
    after = [by_method(studied["answers"], rounds=count) for count in range(4)]
    by_format = [
        above(f"{formats[x]} minus {formats[y]}", gain(after[1][x], after[1][y]), 0)
        for x, y in [("cac", "cac:text"), ("cac:text", "cac:verdict@3")]
    ]
    by_truth, by_itself = (gain(after[3][method], after[1][method]) for method in repeated)
    by_round = [
        above("round 3 minus round 1, true critic", by_truth, 0),
        at_most("round 3 minus round 1, its own", by_itself, 0.03),
    ]

# %% tags=["hide-input"]
if by_round:
    fig, ax = figure()
    drawn = {}
    for (method, label), shift in zip(repeated.items(), [-0.1, 0.1], strict=True):
        rates = {str(count): rate(one[method]) for count, one in enumerate(after)}
        drawn[label] = intervals(ax, rates, shift=shift, label=label)
    ax.set(xlabel="accuracy (%)", ylabel="rounds of review", xlim=(-4, 104))
    ax.set_title(f"{studied.model} ({studied.evidence})")
    fig.legend(loc="outside lower center", ncols=2)
    show(
        fig,
        "Accuracy after each round of review, with true verdicts and with the model's own.",
        pd.concat(drawn, names=["critic", "rounds"]).rename(columns={"value": "accuracy"}),
    )

# %%
unmade = f"the run has not been made: `iclbook record {further.name} --out DIR`"
common |= {"evidence": [judged, studied]} | ({} if by_round else {"out_of_scope": unmade})
ledger.claim("critic.format", checks=by_format, **common)
ledger.claim("critic.rounds", checks=by_round, **common)
