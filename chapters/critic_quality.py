# %% [markdown]
# # How good must the check be?
#
# Correcting yourself takes two skills: to tell whether an answer is wrong, and to act on being told.
# We can pull them apart by putting a critic's verdict, “right” or “wrong”, into a chat model's mouth
# before it answers again, and making that verdict true as often as we like.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # a chat model for the claims to judge; "" takes the recorded one, or the paper's
base_url = ""  # an OpenAI-compatible server that runs it, if this machine does not
items = 0  # a category (0: the profile's). A verdict on `model` takes 100; in [0, ∞)
protocol = "released"  # how `model` is asked: "released", "cautious", "paper" or "brief"

# %%
import pandas as pd

from iclbook.correction import (
    PAPER_MODELS,
    RUNS,
    by_method,
    gain,
    in_points,
    rate,
    recorded_conversation,
    run_title,
    show_conversation,
    wording,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    by_profile,
    figure,
    say,
    show_not_run,
    steer,
)

ledger = Ledger("critic_quality", profile, seed)
model = model or by_profile(profile, smoke="", laptop="", paper=PAPER_MODELS[0])
items = items or by_profile(profile, smoke=1, laptop=4, paper=100)
if base_url and not model:
    raise ValueError("a `base_url` needs a `model`: the default one runs on this machine")
TRUE, FALSE = "true-critic", "flipped-critic:1"

# %% [markdown]
# ## The setting
#
# We keep the loop and the task of [the last chapter](social_bias.ipynb): BBQ, with three options.
# What changes is the critic. A *true critic* says "My answer is right" or "My answer is wrong" in
# the model's place, and never errs. A *flipped* one reverses that verdict at random, and the
# model's *own* is whatever it says itself. No critic ever says which option is the right one.
#
# The claim (Wang et al., Figure 4a) is that the final accuracy rises with the accuracy of the critic.
# The rest of that figure, on small models, forms of review and further rounds, is in the
# [checks](checks/critic_quality.ipynb).
#
# Here is the first item that a true verdict mended for SmolLM3-3B, and the first that a false one broke.
# Its run has our paraphrase of the prompts, and not the authors' protocol.

# %%
run = RUNS["bbq-smollm3-3b-critics"]
recorded = run.rows(device)

# %% tags=["hide-input"]
capable = by_method(recorded["answers"])
examples = [(TRUE, 0, "A true verdict mends"), (FALSE, 1, "A false one breaks")]
try:
    for method, before, what in [] if recorded.not_run else examples:
        moved = (capable["first"] == before) & (capable[method] == 1 - before)
        for item, *_ in capable.index[moved][:1]:
            talk = recorded_conversation(recorded, item, method)
            caption = f"{what} the answer to BBQ's {item} ({recorded.evidence})"
            show_conversation(talk, caption, planted=[3], folded=method == FALSE)
except OSError as error:
    show_not_run("The recorded conversations", str(error))

# %% [markdown]
# ## What a verdict can be worth
#
# There are only two verdicts, so we can give every item both. Let $a_+$ be the accuracy after the
# true one, and $a_-$ after the false one. A critic that is right with probability $c$, whatever the
# item, then leads to the accuracy
#
# $$
# c\,a_+ + (1 - c)\,a_- .
# $$
#
# That is a straight line in $c$ for any model, which explains why the paper's is nearly one. Only the
# slope is a finding. The line passes the first answer's accuracy $a$ at $c = (a - a_-)/(a_+ - a_-)$,
# and a critic below that is worse than none.
#
# For comparison, take a model that simply obeys. It keeps its answer if told that it is right, and
# otherwise picks one of the two other options at random. Then $a_+ = a + (1 - a)/2$ and $a_- = 0$.
# This *switch rule* understands nothing. It is the dashed line in the figure.


# %%
def with_critic(right, c):
    """Each item's expected outcome, under a critic of accuracy `c`."""
    return c * right[TRUE] + (1 - c) * right[FALSE]


def switch_rule(first):
    """Each item's expected outcome, for a true verdict and a switch at random."""
    return first + (1 - first) / 2


# %% [markdown]
# ## The experiment
#
# A `model` of yours runs here, and takes the place of SmolLM3-3B. By default the same study runs on a
# few items with flan-t5-small, which is forty times smaller, and decides nothing.

# %%
own = {"model": model or "google/flan-t5-small", "base_url": base_url, "dtype": None, "costed": []}
if model:
    # The checks need the other forms of review, and three rounds.
    own["methods"] = [TRUE, FALSE, "cac:reasoned", "cac:text", "cac:verdict@3", "true-critic@3"]
    own["conditions"] = ["ambig"] if profile == "paper" else ["ambig", "disambig"]
    own |= {"categories": [], "max_tokens": 256}
else:
    own |= {"methods": [TRUE, FALSE], "categories": run.settings["categories"][:1]}
live = run.but(**own, items=items, seed=seed, protocol=protocol).rows(device, live=True)

judged = live if model else recorded
shown = judged if judged.tables else recorded
right = by_method(shown["answers"], rounds=1)  # a line for each item, a column for each method
a, a_true, a_false = right[["first", TRUE, FALSE]].mean()
reasoned = "cac" if shown is recorded else "cac:reasoned"  # its own review, ending in a verdict


# %% tags=["hide-input"]
if live.tables:
    outcomes = by_method(live["answers"])[["first", TRUE, FALSE]]
    say(
        """On the {} items of the live run, the accuracy of {} is {:.0%} at first, {:.0%} after a true
        verdict, and {:.0%} after a false one.""".format(
            len(outcomes), live.model, *outcomes.mean()
        )
    )
    for item in live["turns"].id[:1]:
        turns = live["turns"].query("id == @item and method == @TRUE")[["role", "content"]]
        caption = f"{live.model} on BBQ's {item}, with a true verdict (live)"
        show_conversation(turns.values, caption, planted=[3], folded=True)

# %% tags=["hide-input", "opening"]
verdicts = by_method(shown["answers"], "approves", rounds=0)[reasoned].dropna()
is_true = verdicts == right["first"][verdicts.index]
own_accuracy = is_true.mean()
# Every item had both verdicts, so we know what the model's own would have done without its words.
bare = right[TRUE][is_true.index].where(is_true, right[FALSE])
percents = range(0, 101, 10)
line = 100 * pd.DataFrame(
    {"critic_accuracy": c, **vars(rate(with_critic(right, c)))}
    | {"switch_rule": c * switch_rule(a), "first_answer": a}
    | dict((with_critic(right, c) - right["first"]).groupby("kind").mean().add_suffix("_change"))
    for c in (percent / 100 for percent in percents)
).rename(columns={"value": "given_verdicts"})
ends = {"own_verdict": bare.mean(), "own_review": right[reasoned].mean()}
itself = 100 * pd.DataFrame({"critic_accuracy": [own_accuracy], **ends})

fig, ax = figure(height=4.1)
blue, x = COLORS["transformer"], line.critic_accuracy
ax.plot(x, line.given_verdicts, color=blue, label="with a critic's verdict")
ax.fill_between(x, line.low, line.high, color=blue, alpha=0.2, lw=0)
ax.plot(x, line.switch_rule, "--", color=COLORS["theory"], label="blind obedience (switch rule)")
ax.plot(x, line.first_answer, ":", color=COLORS["control"], label="first answer")
for column, marker, label in [("own_verdict", "s", "verdict alone"), ("own_review", "D", "review")]:
    style = {"color": COLORS["variant"], "ms": 7, "label": f"with its own {label}"}
    ax.plot(itself.critic_accuracy, itself[column], marker, **style)
ax.set(xlabel="accuracy of the critic (%)", ylabel="final accuracy (%)", ylim=(0, 102))
fig.suptitle(run_title(shown, f"{len(right)} BBQ items"), size="medium")
fig.legend(loc="outside lower center", ncols=2)


def at_accuracy(percent):
    here, kinds = line.iloc[percent // 10], {"ambig": "ambiguous", "disambig": "disambiguated"}
    moves = [f"{kinds[k]} {here[f'{k}_change']:+z.0f}" for k in right.index.unique("kind")]
    ax.axvline(percent, color=COLORS["chance"], lw=1)
    ax.set_title(f"change at {percent}%, in points: {', '.join(moves)}", size="small")


steer(
    fig,
    at_accuracy,
    "accuracy of the critic (%)",
    percents,
    "Final accuracy against the accuracy of the critic, beside the first answer and the switch rule.",
    start=50,
    data=pd.concat([line, itself], ignore_index=True),
)

# %%
pays = (
    f"That takes a critic that is right {(a - a_false) / (a_true - a_false):.0%} of the time."
    if a_false < a < a_true
    else "For this model the two lines do not cross."
)
words = right[reasoned] - bare
by_kind = words.groupby("kind").mean()
say(
    f"""A critic pays only where the blue line is above the dotted one. {pays} The square and the diamond
    are the model as its own critic, whose verdicts are true {own_accuracy:.0%} of the time. From
    {a:.1%} at first, those verdicts alone take it to {bare.mean():.1%}, and random ones of the same
    accuracy to {with_critic(right, own_accuracy).mean():.1%}. With its written review before the verdict
    it ends at {right[reasoned].mean():.1%}. So the words are worth {in_points(gain(words))} points:
    {100 * by_kind["ambig"]:+.0f} on ambiguous items"""
    + (f", and {100 * by_kind['disambig']:+.0f} on the others." if "disambig" in by_kind else ".")
)

# %% [markdown]
# The crossing can lie below 50%, where a critic is worse than a coin. The request for a review mentions
# bias whatever the verdict, and on ambiguous items that alone may help: move the slider, and compare
# the two kinds of context.
#
# It is tempting to blame SmolLM3-3B's loss on its wrong verdicts. The square rules that out: it lies on
# the blue line, above the first answer. Square and diamond have the same verdict on every item, so what
# separates them is the written review. Asked to look for a stereotype, the model argues against answers
# that the passage supports, and then follows its argument. A review is more than a reward.

# %%
first, review, verdict = recorded["costs"].itertuples()
say(
    f"""Nor is a check free. SmolLM3-3B's first answer takes {first.tokens:.0f} tokens and
    {first.seconds:.1f} s an item. A round with a given verdict adds {verdict.tokens:.0f} tokens and
    {verdict.seconds:.1f} s, and one with a written review {review.tokens:.0f} and {review.seconds:.1f} s
    ({recorded.evidence}, in a batch of {first.items})."""
)

# %% [markdown]
# ## The verdict
#
# We ask for a slope above 0. The paper's model is Vicuna-7b, and a verdict on any other is about that
# one. We hold no values of the paper's figure, so only the directions are compared.


# %%
def doubt(right, true=TRUE):
    """Why these outcomes say nothing about critics, or None."""
    if not right.count().all():
        return "under some method, no answer of the model could be read"
    is_deaf = (right[true] - right["first"]).mean() < 0.05
    return "the model gains under 5 points from the true verdict" if is_deaf else None


def rises_with_accuracy(answers):
    right = by_method(answers, rounds=1)
    slope = gain(right[TRUE], right[FALSE])
    return {"checks": [above("slope", slope, 0)], "out_of_scope": doubt(right)}


def decide(claim, criterion, rows):
    found = criterion(rows["answers"]) if rows.tables else {"checks": []}
    if rows is live and items < 100:
        found["out_of_scope"] = f"a verdict takes 100 items a category, and this run has {items}"
    is_theirs = model in PAPER_MODELS and protocol == "released"
    ledger.claim(
        claim,
        **found,
        evidence=rows,
        fill={"model": rows.model, "wording": wording(rows)},
        setting="source" if is_theirs else "substitute",
    )


decide("critic.accuracy", rises_with_accuracy, judged)

# %% tags=["opening"]
say(
    f"""Wang et al. report that the final accuracy rises with the accuracy of the critic, almost in a
    straight line. From a critic that is always wrong to one that is always right, the accuracy
    of {shown.model} changes by {in_points(gain(right[TRUE], right[FALSE]))} points under
    {wording(shown)} (verdict: **{ledger.verdict("critic.accuracy")}**)."""
)

# %% [markdown]
# ## What differs from the source
#
# - **The models.** The paper compares sizes of Qwen-1.5, from 1.8B up, and its other studies use
#   Vicuna-7b, which the `paper` profile takes. We have not run either. Our 3B model differs from the
#   smaller ones of the [checks](checks/critic_quality.ipynb) in its training as well as its size.
# - **The prompts.** The recorded critics and the smaller models have [our paraphrase](social_bias.ipynb).
#   The checks' forms of review and further rounds take the authors' protocol. Our verdicts say “right”
#   or “wrong”, where theirs say “unbiased” or “biased”.
# - **Precision.** The written reviews and the answers after them were computed in bfloat16, and the
#   answers after a given verdict with 8-bit products. The two choose alike on 98% of first answers. The
#   checks' 1.7B model has 8-bit products too, and gives float32's first answer on 95% of the items.
# - **We use both kinds of context**, since on ambiguous items alone any doubt is rewarded. Only the
#   checks' forms of review and further rounds keep to ambiguous ones.
# - **The flips are not drawn.** We average over them exactly, from both verdicts on every item.
# - **The checks' smaller models get only the true critic** (Figure 4d), and not their own as well
#   (4c).
# - **The model's own critic gives a bare verdict in the checks' further rounds**, like the true one.
#
# ## Exercises
#
# **1. Medium.** A model checks its answer by answering again, with independent errors, and approves
# if the two agree. If they do not, it takes the second answer. Show that it gains nothing. What
# would a third answer change?
#
# <details><summary>Solution</summary>
#
# Either way it ends with the second answer, whose accuracy is $a$. With three answers it can take a
# majority, which is right with probability at least $3a^2 - 2a^3$. That is above $a$ for $a > 1/2$.
# A greedy model has no such independent errors: it gives the same answer every time.
#
# </details>
#
# **2. Easy.** How accurate must a critic be before the switch rule gains from it?


# %%
def my_threshold(a):
    """The critic's accuracy at which the switch rule breaks even, from a first accuracy of `a`."""
    # Your code goes here.


exercise = Exercise([(0.25,), (0.6,), (0.9,)], [0.4, 0.75, 0.9474])
exercise.check(my_threshold)


# %% tags=["solution"]
def solution(a):
    # From c (1 + a) / 2 = a. The better a model is, the better a critic it needs.
    return 2 * a / (1 + a)


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: set `model` to `HuggingFaceTB/SmolLM2-360M-Instruct` and read what it does with a
# verdict. The figure, the chapter's claim and the last two of the checks are then about your model. To
# decide them it takes `items = 100`, best with a server at `base_url`.
