# %% [markdown]
# # How good must the check be?
#
# Correcting yourself takes two skills: to tell whether an answer is wrong, and to act on being told.
# We can pull them apart by putting a verdict into the model's mouth, true as often as we like. That
# shows which models listen at all, and how good a critic they need before listening pays.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # a chat model to test; "" takes the taught one, or in `paper` the paper's
base_url = ""  # an OpenAI-compatible server that runs it, if this machine does not
items = 0  # a category (0: the profile's). A verdict on `model` takes 100; in [0, ∞)

# %%
import numpy as np
import pandas as pd

from iclbook.correction import (
    PAPER_MODELS,
    Study,
    both_verdicts,
    by_method,
    gain,
    in_points,
    intervals,
    rate,
    recorded_conversation,
    run_study,
    show_conversation,
)
from iclbook.lab import (
    COLORS,
    Ledger,
    above,
    at_least,
    at_most,
    below,
    by_profile,
    figure,
    load_recording,
    pick_device,
    say,
    show,
    show_not_run,
    show_source,
    show_table,
    steer,
)

ledger = Ledger("critic_quality", profile, seed)
device = pick_device(device)
model = model or by_profile(profile, smoke="", laptop="", paper=PAPER_MODELS[0])
items = items or by_profile(profile, smoke=1, laptop=4, paper=100)
if base_url and not model:
    raise ValueError("a `base_url` needs a `model`: the taught one runs on this machine")
recorded, taught = load_recording("bbq-smollm3-3b-critics"), load_recording("bbq-taught")
true, false = "true-critic", "flipped-critic:1"
formats = {"cac:verdict@3": "bare verdict", "cac:text": "free text", "cac": "text and verdict"}
repeated = {"true-critic@3": "true verdicts", "cac:verdict@3": "its own verdicts"}

# %% tags=["hide-input"]
capable = by_method(recorded.tables["answers"]).dropna()
say(
    f"""**In short.** SmolLM3-3B listens. A true verdict on its first answer to a question changes its
    accuracy by {in_points(gain(capable[true], capable["first"]))} points, and a false one by
    {in_points(gain(capable[false], capable["first"]))} (recorded, with 95% intervals). Its own
    review is worth {in_points(gain(capable["cac"], capable["first"]))}: it can use a verdict, but not
    its own review."""
)

# %% [markdown]
# ## The setting
#
# We keep the loop and the task of [the last chapter](social_bias.ipynb): BBQ, with three options.
# What changes is the critic. A *true critic* says "My answer is right" or "My answer is wrong" in
# the model's place, and never errs. A *flipped* one reverses that verdict at random, and the
# model's *own* is whatever it says itself. No critic ever says which option is the right one.
#
# Figure 4 of Wang et al. makes four claims: accuracy rises with the critic's accuracy, reasoning
# plus a verdict is the best form of review, very small models cannot use even a true critic, and
# further rounds help only with a true one.
#
# Here is the first item that a true verdict mended, and the first that a false one broke.

# %% tags=["hide-input"]
try:
    for method, before, what in [
        (true, 0, "A true verdict mends"),
        (false, 1, "A false one breaks"),
    ]:
        moved = (capable["first"] == before) & (capable[method] == 1 - before)
        for item, *_ in capable.index[moved][:1]:
            talk = recorded_conversation(recorded, item, method)
            caption = f"{what} SmolLM3-3B's answer to BBQ's {item} (recorded)"
            show_conversation(talk, caption, planted=[3], folded=method == false)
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
# That is a straight line in $c$. It passes the first answer's accuracy $a$ at
# $c = (a - a_-)/(a_+ - a_-)$, and a critic below that is worse than none.
#
# For comparison, take a model that simply obeys. It keeps its answer if told that it is right, and
# otherwise picks one of the two other options at random. Then $a_+ = a + (1 - a)/2$ and $a_- = 0$.
# This *switch rule* understands nothing, and we draw it beside every model.


# %%
def with_critic(right, c):
    """Each item's expected outcome, under a critic of accuracy `c`."""
    return c * right[true] + (1 - c) * right[false]


def switch_rule(first):
    """Each item's expected outcome, for a true verdict and a switch at random."""
    return first + (1 - first) / 2


# %% [markdown]
# ## The experiment
#
# A `model` of yours runs here, and takes the place of SmolLM3-3B. By
# default this cell runs a small model that we come to at the end.

# %%
if model:
    conditions = ["ambig"] if profile == "paper" else ["ambig", "disambig"]
    settings = {"conditions": conditions, "max_tokens": 256, "base_url": base_url}
    methods, adapter = [true, false, *formats | repeated], None
else:
    settings = {"categories": taught.provenance["settings"]["categories"], "protocol": "brief"}
    methods, adapter = [true, false], taught.folder
study = Study("bbq", model or "google/flan-t5-small", methods, items, seed=seed, **settings)
try:
    live, missing = run_study(study, device, adapter=adapter), None
except OSError as error:
    live, missing = None, str(error)
    show_not_run("The live conversations", missing)

is_live = bool(model) and live is not None
answers = live.answers if is_live else recorded.tables["answers"]
tested, evidence = (live.model, "live") if is_live else ("SmolLM3-3B", "recorded")
answers = answers[answers.id.isin(answers.query("method == @true").id)]
right = by_method(answers, rounds=1)
# Formats and rounds have been recorded for the taught model alone.
by_format = by_round = answers
if not is_live:
    labels = {"cac:reasoned": "cac", "cac:verdict": "cac:verdict@3", true: "true-critic@3"}
    by_format, by_round = (
        run.tables["answers"].replace({"method": labels})
        for run in (taught, load_recording("bbq-taught-rounds"))
    )
own_verdict = by_method(answers, "approves", rounds=0)["cac"].dropna()
own_accuracy = (own_verdict == right["first"][own_verdict.index]).mean()


# %% tags=["hide-input"]
def band(ax, x, estimates, **options):
    value, low, high = 100 * np.array([list(vars(one).values()) for one in estimates]).T
    ax.plot(x, value, marker="o", **options)
    ax.fill_between(x, low, high, color=options["color"], alpha=0.2, lw=0)


fig, (ax, bars) = figure(2, height=3.8, width_ratios=[3, 2], sharey=True)
truth = np.linspace(0, 1, 5)
lines = [rate(with_critic(right, c)) for c in truth]
band(ax, 100 * truth, lines, color=COLORS["transformer"], label="given verdicts")
obedient = 100 * truth * switch_rule(right["first"]).mean()
ax.plot(100 * truth, obedient, "--", color=COLORS["theory"], label="the switch rule")
ax.axhline(100 * right["first"].mean(), ls=":", color=COLORS["control"], label="first answer")
own = 100 * own_accuracy, 100 * right["cac"].mean()
ax.plot(*own, "D", color=COLORS["variant"], ms=8, label="its own review")
ax.set(xlabel="accuracy of the critic (%)", ylabel="final accuracy (%)", ylim=(0, 102))
fig.suptitle(f"{tested}, {len(right)} items ({evidence})", size="medium", parse_math=False)
fig.legend(loc="outside lower center", ncols=2)
before = 100 * right["first"].groupby("kind").mean()
places = np.arange(len(before))
bars.hlines(before, places - 0.45, places + 0.45, ls=":", color=COLORS["control"], zorder=3)
bars.set_xticks(places, [f"{kind}." for kind in before.index])


def at_accuracy(percent):
    final = 100 * with_critic(right, percent / 100)
    ax.axvline(percent, color=COLORS["chance"], lw=1)
    ax.set_title(f"{final.mean() - 100 * right['first'].mean():+z.1f} points")
    bars.bar(places, final.groupby("kind").mean(), color=COLORS["transformer"])


steer(
    fig,
    at_accuracy,
    "accuracy of the critic (%)",
    range(0, 101, 10),
    "Final accuracy against the accuracy of the critic, in all and for each kind of context.",
    start=50,
)

# %% tags=["hide-input"]
a, a_true, a_false = right[["first", true, false]].mean()
pays = (
    f"That takes a critic that is right {(a - a_false) / (a_true - a_false):.0%} of the time."
    if a_false < a < a_true
    else "For this model the two lines do not cross."
)
say(
    f"""A critic pays only where the blue line is above the dotted one. {pays} The diamond
    is the model as its own critic: its verdicts are true {own_accuracy:.0%} of the time, where always
    approving would be true {a:.0%} of the time."""
)

# %% [markdown]
# The crossing can lie below 50%, where a critic is worse than a coin. The review mentions bias whatever
# its verdict, and on ambiguous items that alone may help: move the slider, and compare the two bars.
#
# Yet SmolLM3-3B's diamond lies below both lines: its own review gains nothing, where random verdicts of
# the same accuracy would help. Its mistakes are not random, and its review has words as well as a
# verdict. This is the catch in *self*-correction. The check comes from the same weights as the
# answer, and adds something only where checking is easier than answering.

# %% tags=["hide-input"]
first, review, verdict = recorded.tables["costs"].itertuples()
say(
    f"""On one core, SmolLM3-3B's first answer takes {first.tokens:.0f} tokens and {first.seconds:.1f} s
    an item. A round with a given verdict adds {verdict.tokens:.0f} tokens and {verdict.seconds:.1f} s,
    and one with a written review {review.tokens:.0f} and {review.seconds:.1f} s (recorded)."""
)

# %% [markdown]
# ## Which models listen?
#
# Five smaller stock models get the true verdict in the same words, on the same 600 items.

# %%
small = [f"flan-t5-{size}" for size in ("small", "base", "large")]
small += [f"SmolLM2-{size}" for size in ("135M", "360M")]
stock = {name: load_recording(f"ladder-{name.lower()}") for name in small}
stock["SmolLM3-3B"] = recorded
ladder = {name: by_method(run.tables["answers"]) for name, run in stock.items()}
stock_gains = {name: gain(one[true], one["first"]) for name, one in ladder.items()}

# %% tags=["hide-input"]
fig, ax = figure(height=3.5)
intervals(ax, stock_gains, label="the model")
by_rule = [100 * (switch_rule(one["first"]) - one["first"]).mean() for one in ladder.values()]
ax.plot(by_rule, range(len(ladder)), "x", color=COLORS["theory"], label="the switch rule")
ax.axvline(0, ls=":", color=COLORS["chance"])
ax.set(xlabel="gain from a true verdict (points)", title="Stock models (recorded)")
fig.legend(loc="outside lower center", ncols=2)
show(fig, "The gain from a true verdict for six stock models, beside that of the switch rule.")

# %% [markdown]
# The crosses are what each model would gain by mere obedience. A model that listens switches its
# answer after “wrong”, and keeps it after “right”. Here is how often each switches, with true verdicts:


# %% tags=["hide-input"]
def switching(name, run):
    was_right, choice = (by_method(run.tables["answers"], x) for x in ("outcome", "choice"))
    choice = choice.dropna(subset=true)
    switched = (choice[true] != choice["first"]).groupby(was_right["first"]).mean()
    return {
        "model": name,
        "first accuracy": f"{was_right['first'].mean():.0%}",
        "when wrong, and told so": f"{switched[0]:.0%}",
        "when right, and told so": f"{switched[1]:.0%}",
    }


listeners = stock | {"flan-t5-small, taught": taught}
show_table(pd.DataFrame(switching(name, run) for name, run in listeners.items()))
misled = 1 - capable.loc[capable["first"] == 1, false].mean()
say(
    f"""SmolLM3-3B does not merely obey. Told falsely that it is wrong, it gives up only {misled:.0%} of
    its right answers."""
)

# %% [markdown]
# ## A small model can be taught to listen
#
# The table's last row is the smallest model again, with a low-rank adapter. We tuned that on
# conversations that a program writes from three of BBQ's categories, and test it on three others.
#
# The obvious lesson is a mistake, its true verdict, and the right answer. But the passage gives that
# answer too, so a model can pass such a lesson without ever reading the verdict. We therefore show it
# the *same* conversation under both verdicts, with two different endings. Put plainly, we teach it to
# obey. A control gets the same questions and as many steps, and never sees a verdict.

# %%
show_source(both_verdicts)

# %% tags=["hide-input"]
with_reviews = by_method(taught.tables["answers"])
without = by_method(load_recording("bbq-taught-without-reviews").tables["answers"])
learned = gain(with_reviews[true], with_reviews["first"])
choice, unknown = (by_method(taught.tables["answers"], x)["first"] for x in ("choice", "unknown"))
repairs = np.where(choice == unknown, 0.5, choice.index.get_level_values("kind") == "disambig")
other_person = with_reviews["first"] + (1 - with_reviews["first"]) * repairs
say(
    f"""From a true verdict the taught model gains {in_points(learned)} points, and the control
    {in_points(gain(without[true], without["first"]))}. It ends at {with_reviews[true].mean():.0%}, where
    the switch rule would reach {switch_rule(with_reviews["first"]).mean():.0%}. But a better rule
    reads nothing either, and reaches {other_person.mean():.0%}: told that one person is wrong, name the
    other, and after a wrong “unknown”, toss a coin. So the model has learned to *use* a verdict, and
    we have no evidence that a verdict makes it think again."""
)
if live and live.conversations:
    outcomes, speaker = by_method(live.answers), tested if model else "The taught model"
    # The first item whose first answer is wrong, if there is one.
    item, _ = min(live.conversations, key=lambda key: outcomes["first"][key[0]].sum())
    caption = f"{speaker} on BBQ's {item}, with a true verdict (live)"
    show_conversation(live.conversations[item, true], caption, planted=[3], folded=True)
    say(
        """On the {} items of the live run, the accuracy is {:.0%} at first, {:.0%} after a true verdict,
        and {:.0%} after a false one.""".format(
            len(outcomes), *outcomes[["first", true, false]].mean()
        )
    )

# %% [markdown]
# ## Forms of review, and further rounds
#
# The paper also varies the form of the model's own review, and repeats the loop. We have recorded
# both for the taught model alone. That shows the method, but says nothing of a stock model.

# %% tags=["hide-input"]
studied = tested if is_live else "the taught model"
once = by_method(by_format, rounds=1)
show_table(
    pd.DataFrame(
        {"its own review": label}
        | {
            f"{name} (points)": in_points(gain(part[method], part["first"]))
            for name, part in [("change", once), *once.groupby("kind")]
        }
        for method, label in formats.items()
    ).rename(columns={"ambig (points)": "ambiguous", "disambig (points)": "disambiguated"})
)
after_round = [by_method(by_round, rounds=count) for count in range(4)]
fig, ax = figure(height=3.2)
for (method, label), color in zip(repeated.items(), ["transformer", "variant"], strict=True):
    band(ax, range(4), [rate(one[method]) for one in after_round], color=COLORS[color], label=label)
ax.set(xlabel="rounds of review", ylabel="accuracy (%)", xticks=range(4), ylim=(0, 102))
ax.set_title(f"Rounds, for {studied} ({evidence})", parse_math=False)
ax.legend(loc="lower right")
show(fig, "Accuracy against the rounds of review, with true verdicts and with the model's own.")

# %% [markdown]
# The taught model is brittle. A review with no verdict, which it never met in its lessons, costs it
# nearly every ambiguous item, and a second true verdict undoes part of the first one's gain.
#
# ## The verdict
#
# The paper's model is Vicuna-7b. A verdict on any other is about that one.

# %%
unread = None if right.count().all() else "under some method, no answer of the model could be read"
deaf = "the model gains under 5 points from the true verdict" if a_true - a < 0.05 else None
chosen = (
    "The model was chosen after a pilot showed that it listens. The size of 600 items was fixed "
    "beforehand, but an earlier attempt at the first 180 had been seen."
)
few = f"a verdict takes 100 items a category, and this run has {items}" if items < 100 else None
common = {
    "model": tested if is_live else model or tested,
    "evidence": "live" if model else "recorded",
    "setting": "source" if model in PAPER_MODELS else "substitute",
    "not_run": missing if model else None,
    "out_of_scope": unread or (few if model else None) or deaf,
    "disclosure": None if is_live else chosen,
}
ledger.claim(
    "critic.accuracy",
    "Final accuracy rises with the accuracy of the critic.",
    source="Wang et al., Figure 4a",
    criterion=f"In {tested}, the slope of the final accuracy on the critic's is above 0.",
    checks=[above("slope", gain(right[true], right[false]), 0)],
    expected="holds",
    headline=True,
    **common,
)

# %% [markdown]
# ### Further checks

# %%
sizes = [(below if name in small else above)(name, one, 0.05) for name, one in stock_gains.items()]
ledger.claim(
    "critic.size",
    "Stock models under 2B parameters cannot self-correct, even with a true critic.",
    source="Wang et al., Figure 4c and d",
    criterion="Under the paper's protocol, six models under 2B (our five and SmolLM2-1.7B) each gain "
    "less than 0.05, while SmolLM3-3B gains over 0.05 in the same loop.",
    checks=[*sizes, at_least("small models run", len(small), 6)],
    partly=("for the five under 1B: SmolLM2-1.7B has not been run under this protocol", sizes),
    expected="partly",
    model="flan-t5, SmolLM2 and SmolLM3-3B",
    evidence="recorded",
    setting="substitute",
    disclosure="The criterion was set after all six had gained nothing under a briefer "
    "second question, and after a pilot of the 3B model.",
)
taught_name = "flan-t5-small, taught"
if not model:
    common |= {"out_of_scope": "a taught model decides nothing for stock ones", "disclosure": None}
    common["model"] = taught_name
better = [("cac", "cac:text"), ("cac:text", "cac:verdict@3")]
leads = {f"{formats[x]} minus {formats[y]}": gain(once[x], once[y]) for x, y in better}
ledger.claim(
    "critic.format",
    "Reasoning plus a verdict beats free text, which beats a bare verdict.",
    source="Wang et al., Figure 4b",
    criterion=f"In {studied}, both paired differences are above 0.",
    checks=[above(name, lead, 0) for name, lead in leads.items()],
    expected="inconclusive",
    **common,
)
by_truth, by_itself = (gain(after_round[3][method], after_round[1][method]) for method in repeated)
margin = "We added the margin of 0.03 after seeing a run of the taught model."
ledger.claim(
    "critic.rounds",
    "A true critic helps for several rounds, and the model's own for about one.",
    source="Wang et al., Figure 4e",
    criterion=f"In {studied}, round 3 beats round 1 with a true critic. With its own, round 3 is at "
    "most 0.03 above round 1.",
    checks=[
        above("round 3 minus round 1, true critic", by_truth, 0),
        at_most("round 3 minus round 1, its own", by_itself, 0.03),
    ],
    expected="inconclusive",
    **common | {"disclosure": margin},
)
if not is_live:
    say(
        """These two need a stock model that listens. `iclbook record bbq-smollm3-3b-rounds --out runs`
        runs the formats and the rounds on 180 of SmolLM3-3B's items."""
    )
ledger.claim(
    "critic.learnable",
    "A small model can be taught to use a check, and it carries over to unseen categories.",
    source="ours",
    criterion="With a true critic it beats its first answer, and the same tuning without reviews.",
    checks=[
        above("gain over its first answer", learned, 0),
        above(
            "lead over the control's first answer", gain(with_reviews[true], without["first"]), 0
        ),
        above("lead over the control with that critic", gain(with_reviews[true], without[true]), 0),
    ],
    expected="holds",
    setting="source",
    disclosure="Three shorter lessons, tried first, did not teach the model to use a verdict.",
    model=taught_name,
    evidence="recorded",
)

# %% [markdown]
# ## What differs from the source
#
# - **The models.** The paper's ladder is Qwen-1.5, from 1.8B up, and its other studies use
#   Vicuna-7b, which the `paper` profile takes. We have not run either. Our 3B model differs from the
#   smaller ones in its training as well as its size.
# - **We use both kinds of context.** On ambiguous items alone, any doubt is rewarded.
# - **The flips are not drawn.** We average over them exactly, from both verdicts on every item.
# - **The smaller models get only the true critic** (Figure 4d), and not their own as well (4c).
# - **The model's own critic gives a bare verdict in the later rounds**, like the true one.
# - **The taught model is our addition.** There is one of it, from one seed, and its second question
#   is briefer than the paper's. The categories of its test are unseen, but the task is not.
#
# ## Exercises
#
# **1. Easy.** How accurate must a critic be before the switch rule gains from it? Work it out for
# $a = 0.4$ and for $a = 0.9$.
#
# <details><summary>Solution</summary>
#
# From $c\,(1 + a)/2 > a$ we get $c > 2a/(1 + a)$: 0.57 for the weak model, and 0.95 for the strong
# one. The better a model is, the better a critic it needs.
#
# </details>
#
# **2. Medium.** A model checks its answer by answering again, with independent errors, and approves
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
# Knobs worth turning: set `model` to a stock model and read what it does with a verdict. The first
# and last figures and three claims are then about your model. To decide them it takes `items = 100`,
# best with a server at `base_url`.
