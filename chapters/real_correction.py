# %% [markdown]
# # Is self-correction in-context alignment?
#
# Wang et al.'s thesis is that a model corrects itself by the mechanism with which it follows rewards.
# [The last chapter](real_rewards.ipynb) found both skills in one model, which is weak evidence: a large
# model has many skills. Here we find the heads that follow rewards, switch them off, and see whether
# the model still listens to a critic.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # to judge in place of the recorded run: a model like GPT-2, Pythia or Llama
draws = 0  # of the live run (0: 10 for a `model`). From 10 on, it is judged; in [0, ∞)
size = 0  # questions in a draw (0: the profile's); in [0, ∞)

# %%
from dataclasses import replace
from random import Random

import pandas as pd
import torch

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    below,
    by_profile,
    difference_interval,
    figure,
    mean_interval,
    points,
    say,
    seeded,
    show,
    show_table,
    steer,
)
from iclbook.pretrained import (
    RUNS,
    activity,
    label,
    question,
    read_ablated,
    scored_guesses,
    study_run,
    swap_effects,
    try_model,
    with_feedback,
)

ledger = Ledger("real_correction", profile, seed)
draws = draws or (10 if model else by_profile(profile, smoke=1, laptop=1, paper=9))
model = model or "HuggingFaceTB/SmolLM2-135M"
size = size or by_profile(profile, smoke=1, laptop=4, paper=12)
live = try_model(model, device=device)

# %% [markdown]
# ## The setting
#
# There are two tasks, with hardly a word in common. One is the last chapter's: five guesses have
# scores, and we take the rank correlation of their logits with those scores. In the other, the model
# answers a question, hears a verdict, and answers again.

# %%
guesses = scored_guesses(["river", "taxi", "bread", "nurse", "elbow"], [4, 9, 1, 7, 2])
asked = question(Random(seed), "choosing", "odd one out")
praised, blamed = (with_feedback(asked, 1, verdict) for verdict in ("right", "wrong"))
both = {"following rewards": guesses, "following a verdict": blamed}
lines = {task: pd.Series(prompt.text.splitlines()) for task, prompt in both.items()}
show_table(pd.DataFrame(lines).fillna(""))

# %% [markdown]
# The questions ask for a capital or a language, an odd word out, the first of four words in the alphabet,
# or a product. The last two kinds are hard for a small model, which needs mistakes to correct.
#
# We sample nothing. The first answer is the likeliest letter, and $\ell$ is its logit at the second
# asking, less the mean of the four. Merely being asked again moves $\ell$, so we ask twice, after “right” and after
# “wrong”. One is true, and the gap is how far it moves $\ell$ in its own direction: the *effect of the verdict*,
#
# $$
# \ell(\text{right}) - \ell(\text{wrong}).
# $$
#
# ## What the thesis predicts
#
# In [Part I](bradley_terry.ipynb) a verdict is just a reward, and the same heads weigh every response by
# its reward. If that is how a real model works, then without its *reward heads* the verdict loses its
# effect. If it has one circuit for comparing scores and another for the word “wrong”, the effect stays.
#
# Either outcome could be an accident of the method, so there are three controls.
#
# | It might be that | So we also |
# |---|---|
# | any heads would do as much harm | ablate ten draws of as many *other heads*, from the same layers |
# | no few heads could remove the effect | find *verdict heads* on the questions themselves, and ablate those |
# | the model can no longer answer at all | ablate the heads while it gives its *first* answer |
#
# ## The measurement in code
#
# To find heads, we take two prompts that differ only in their feedback: the same guesses with the
# ranking reversed, or the same question under both verdicts. Let a head write $a$ in one and $a'$ in the
# other. Its part in the change of a score $s$ is, to first order,
#
# $$
# (a - a') \cdot \tfrac12 \left( \nabla_a s + \nabla_{a'} s \right),
# $$
#
# summed over the prompt's *tail*, the tokens from the feedback on. This is [attribution
# patching](https://arxiv.org/abs/2310.10348), and one backward pass gives it for every head. A head that
# does the same under any feedback gets zero, however much the task needs it.
#
# An estimate is no proof, so we then *ablate* the best 5%: in the tail, each writes its mean output. The
# tokens before are left whole, and are computed once for all ablations. A first answer has no feedback, so there
# the tail is “Answer: (”, with the means of the second asking. Here is the small live model, on the question above:

# %%
if live:
    first_less_mean = torch.eye(4)[1] - 1 / 4
    parts = swap_effects(live, praised, blamed, first_less_mean)  # (layers, heads)
    best = parts > parts.quantile(0.95)
    means = activity(live, [praised, blamed]).heads
    masks = torch.stack([torch.zeros_like(best), best]).repeat_interleave(2, dim=0)
    logits = read_ablated(live, [praised, blamed] * 2, masks, means).options @ first_less_mean
    whole, without = logits[::2] - logits[1::2]
    say(f"The verdict's effect is {whole:z.2f}, and {without:z.2f} without {best.sum()} heads.")

# %% [markdown]
# ## The experiment
#
# That chose the heads on the very prompt that tested them. The study chooses each set on 24 pairs of
# prompts, and measures on 120 others, made of other words. We fixed these sizes, the 5% and the
# criteria before the run.

# %%
recorded = RUNS["real-correction-3b"].rows(device)
own = study_run("correction", model, live, draws=draws, size=size, seed=seed)
own = own.rows(device, live=True)
judged = own if draws >= 10 else recorded
shown = judged if judged.tables else recorded  # a model that cannot be had leaves nothing to draw


def correlations(rows):
    """Spearman's correlation of logits with rewards: a row for each prompt, a column for each set."""
    keys = ["draw", "prompt", "ablated"]
    ranks = rows["rewards"].set_index(keys).groupby(keys).rank()
    return (1 - (ranks.reward - ranks.logit) ** 2 / 4).groupby(keys).mean().unstack()


def effects(rows, better="right", worse="wrong"):
    """How far the feedback moves the first answer: a row for each question, a column for each set."""
    logit = rows["second"].set_index(["feedback", "draw", "question", "ablated"]).logit
    return (logit[better] - logit[worse]).unstack()


def first_answers(rows):
    return rows["first"].pivot(index=["draw", "question"], columns="ablated", values="right") * 1.0


def share(part, whole):
    """The ratio of two means, with the delta method's interval."""
    ratio = part.mean() / whole.mean()
    return mean_interval(ratio + (part - ratio * whole) / whole.mean())


def removed(table):
    """The share of the whole model's value that goes with the reward heads."""
    return share(table.none - table.reward, table.none)


correlation, effect, first = correlations(shown), effects(shown), first_answers(shown)

# %% tags=["hide-input", "opening"]
SETS = {
    "none": "none",
    "other": "other heads",
    "reward": "reward heads",
    "verdict": "verdict heads",
}
roles = ["theory", "baseline", "transformer", "control"]
palette = {name: COLORS[role] for name, role in zip(SETS.values(), roles, strict=True)}


def tidy(table, measure):
    """The four sets in one column. Ten draws of other heads count as their mean."""
    table = table.assign(other=table.filter(like="other").mean(axis=1))[list(SETS)]
    rows = table.rename(columns=SETS).melt(var_name="ablated", ignore_index=False)
    return rows.rename_axis(["draw", "prompt"]).reset_index().assign(measure=measure)


def draw_sets(ax, rows, title):
    points(ax, rows, "ablated", "value", hue="ablated", palette=palette)
    ax.axhline(0, ls=":", color=COLORS["chance"])
    ax.set_xticks(range(len(SETS)), [name.replace(" ", "\n") for name in SETS.values()])
    ax.set(title=title, ylabel=rows.measure.iloc[0])


panels = {
    "Following rewards": tidy(correlation, "rank correlation with the scores"),
    "Following a verdict": tidy(effect, "effect on the first answer's logit"),
}
fig, axes = figure(2, height=3.7)
for ax, (title, rows) in zip(axes, panels.items(), strict=True):
    draw_sets(ax, rows, title)
fig.suptitle(label(shown))
show(
    fig,
    "How well the model follows rewards, and how far a verdict moves it: whole, and without other "
    "heads, the reward heads or the verdict heads.",
    pd.concat(panels.values()).assign(model=label(shown)),
)

# %% [markdown]
# On the left the method works: without the reward heads the model's preferences no longer follow the scores, while
# other heads of the same layers hardly matter. On the right, the verdict heads remove nearly all of the
# verdict's effect, so a few heads *can* do that. The reward heads remove a little under half. The figure
# has only the mean of the other heads' ten draws, and one of those removes as much. In the thesis's favour, the verdict
# heads, which were chosen without a score in sight, end the following of rewards too.
#
# Logits are not answers, so here is what becomes of those. The first column is the third control. It has
# three times the questions, since a small loss is hard to rule out. In the other columns, every row
# is shown the whole model's first answer.

# %% tags=["hide-input"]
second = shown["second"].query("feedback in ('right', 'wrong')")
was_right = second.join(first.none.rename("was_right"), on=["draw", "question"]).was_right == 1
told_truly = second[(second.feedback == "right") == was_right].assign(was_right=was_right)
outcomes = {
    "first answers right": first.mean(),
    "right after a true verdict": told_truly.groupby("ablated").right.mean(),
    "mistakes mended": told_truly.query("not was_right").groupby("ablated").right.mean(),
}
outcomes = pd.DataFrame(outcomes).loc[["none", "reward", "verdict"]].rename(SETS)
show_table(outcomes.map("{:.0%}".format).rename_axis("ablated").reset_index())

# %% [markdown]
# The third control fails. Without its reward heads, SmolLM3-3B gets most first answers wrong, before it has heard any
# verdict. A cut that harms so much tells us little about the use of a critic. The verdict heads fail this control too,
# and we did not put other heads to it.

# %% tags=["hide-input"]
mistakes = told_truly.query("ablated == 'none' and not was_right").right
say(
    f"""Note also what we measure. The whole model makes {len(mistakes)} mistakes in these {len(effect)} questions, and
    mends {mistakes.sum()}, where a blind switch to another letter would mend a third. The effect of a verdict is a
    measure of heeding it, and not of finding the right answer."""
)

# %% [markdown]
# ## Are they the same heads?
#
# Each task ranks all the heads. Move the slider to take more of the best from each ranking.

# %% tags=["hide-input"]
heads = shown["heads"].assign(model=label(shown))
rank = heads[["reward_effect", "verdict_effect"]].rank(ascending=False, method="first")
heads = heads.join(rank.astype(int).set_axis(["reward_rank", "verdict_rank"], axis="columns"))
chosen = int(heads.reward.sum())
marks = {
    "rewards": {"marker": "o", "ms": 4.5, "color": palette["reward heads"]},
    "a verdict": {"marker": "s", "ms": 8, "mfc": "none", "color": palette["verdict heads"]},
}
fig, ax = figure(height=4)
for task, style in marks.items():
    ax.plot([], [], ls="none", label=f"best for {task}", **style)
ax.set(xlabel="layer", xlim=(0, heads.layer.max() + 1))
ax.set(ylabel="head", ylim=(0, heads["head"].max() + 1))
ax.locator_params(integer=True)
fig.legend(loc="outside lower center", ncols=2)


def with_the_best(count):
    sets = heads.reward_rank <= count, heads.verdict_rank <= count
    for among, style in zip(sets, marks.values(), strict=True):
        ax.plot("layer", "head", data=heads[among], ls="none", **style)
    in_both, by_chance = (sets[0] & sets[1]).sum(), count**2 / len(heads)
    ax.set_title(f"{label(shown)}\n{in_both} of {count} are in both; by chance, {by_chance:.1f}")


steer(
    fig,
    with_the_best,
    "heads from each ranking",
    [max(round(chosen * times), 1) for times in (0.1, 0.25, 0.5, 0.75, 1.5, 2, 3)],
    "The best heads for each task, by layer. A dot in a square is a head that both tasks use.",
    start=chosen,
    data=heads,
)

# %% [markdown]
# The two sets share more heads than chance would give, even within the layers that both favour. Most of the shared
# ones are in layers 20 to 24, and most of the verdict's own come earlier.
#
# ## The verdict
#
# The claim presumes that there is an effect to remove, that the reward heads are needed for rewards, and
# that the model can still answer. We compare with the most harmful of the ten other draws.


# %%
def beyond_others(correlation):
    """Each draw has its own other heads, so the interval is over the draws."""
    by_draw = correlation.groupby("draw").mean()
    return above("fall beyond other heads'", difference_interval(by_draw.other, by_draw.reward), 0)


DEAF = {"checks": [], "out_of_scope": "A verdict has no clear effect on this model."}
IDLE = "The reward heads are not shown to matter to rewards."


def same_heads(correlation, effect, first):
    if mean_interval(effect.none).low <= 0:
        return DEAF
    others = effect.filter(like="other")
    worst = others[others.mean().idxmin()]
    harmless = below("first answers lost", difference_interval(first.none, first.reward), 0.05)
    doubts = {
        IDLE: beyond_others(correlation),
        "The ablation is not shown to spare the first answers.": harmless,
    }
    return {
        "checks": [
            at_least("share of the effect removed", removed(effect), 0.5),
            above("beyond other heads", share(worst - effect.reward, effect.none), 0),
            harmless,
        ],
        "out_of_scope": " ".join(why for why, check in doubts.items() if not check.met) or None,
    }


ledger.claim(
    "real.same-heads",
    **same_heads(correlation, effect, first),
    evidence=judged,
    fill={"model": judged.model, "controls": effect.filter(like="other").shape[1]},
)

# %% [markdown]
# ## A gentler cut
#
# We designed this second test on seeing the first fail to decide, and ran it on fresh questions.
# A mean over all tokens takes away everything that a head does. We want to take away only what it knows of
# the verdict. So we run each question under both verdicts, and *hold* the heads, token by token, at the mean of
# their two outputs. They still find and copy answers, but they do the same after “right” as after “wrong”. Whatever
# effect remains has gone round them. A first answer has no verdict, so this cannot harm it.


# %%
def heads_in(rows):
    return {name: tuple(rows["heads"].query(name).index.tolist()) for name in ("reward", "verdict")}


holding = study_run("holding", RUNS["real-correction-3b"].settings["model"], size=8)
holding = replace(holding, name="real-holding-3b").but(**heads_in(recorded))
if shown is own:
    holding = study_run("holding", model, live, draws=draws, size=size, seed=seed).but(
        **heads_in(own)
    )
holds = holding.rows(device, live=shown is own)
held = holds["effects"].pivot(index=["draw", "question"], columns="held", values="effect")

# %% tags=["hide-input"]
remains = tidy(held, "effect on the first answer's logit")
fig, ax = figure(height=3.4)
draw_sets(ax, remains, label(holds))
ax.axhline(held.none.mean() / 2, ls="--", lw=1, color=COLORS["theory"], label="half of the effect")
ax.set(xlabel="held")
ax.legend()
show(
    fig,
    "The effect of a verdict in the whole model, and with each set of heads held between the two verdicts.",
    remains.rename(columns={"ablated": "held"}).assign(model=label(holds)),
)

# %% [markdown]
# Holding other heads changes little, and holding the verdict heads leaves almost nothing. With the reward heads held,
# a little over half of the effect goes. So the two skills do share machinery: most of a verdict's effect passes through
# heads that were chosen on scored guesses alone.
#
# That is less than the thesis says. Much of the effect goes round them. From the last token they [hardly look at the
# verdict](checks/real_correction.ipynb), and the model needs them for its first answers too. The simplest reading is that other heads
# read the critic, and that these pick out whichever candidate is in favour, for whatever reason.


# %%
def verdict_route(correlation, held):
    if mean_interval(held.none).low <= 0:
        return DEAF
    by_draw = held.groupby("draw").mean()
    return {
        "checks": [
            at_least("share of the effect removed", removed(held), 0.5),
            above("beyond other heads", share(by_draw.other - by_draw.reward, by_draw.none), 0),
        ],
        "out_of_scope": None if beyond_others(correlation).met else IDLE,
    }


ledger.claim(
    "real.verdict-route",
    **verdict_route(correlation, held),
    evidence=[judged, holds],
    fill={"model": judged.model},
)

# %% tags=["hide-input", "opening"]
say(
    f"""If the thesis is right, a verdict should lose at least half of its effect without the heads that follow
    rewards. In {shown.model}, ablating those {chosen} of its {len(heads)} heads removes {removed(effect).value:z.0%}, and takes
    its first answers from {first.none.mean():.0%} right to {first.reward.mean():.0%}. That test's outcome is
    **{ledger.verdict("real.same-heads")}**. A later, gentler test lets them work, but makes them act alike after
    “right” and “wrong”. That removes {removed(held).value:z.0%}, and the outcome for its narrower claim is **{ledger.verdict("real.verdict-route")}**."""
)

# %% [markdown]
# ## In a small model
#
# The same study runs live, at a size that decides nothing. SmolLM2-135M [does not follow
# rewards](real_rewards.ipynb), so its “reward heads” are those that luck favoured, and there is no such skill to remove. Over so few
# prompts, its correlations below are noise. If those heads still take away much of a verdict's small effect, let that be a
# warning: attribution may find heads that carry any answer.

# %% tags=["hide-input"]
if own.tables:
    small = {"rank correlation": correlations(own), "effect of the verdict": effects(own)}
    small = pd.DataFrame(
        {name: rows.mean()[["none", "reward", "verdict"]] for name, rows in small.items()}
    )
    show_table(small.rename(SETS).map("{:z.2f}".format).rename_axis("ablated").reset_index())
    say(f"That is {label(own)}, on {draws * size} prompts of each task.")

# %% [markdown]
# The [checks](checks/real_correction.ipynb) judge the reward heads themselves, show where they look, and
# replace the verdict by a bare score.
#
# ## What differs from the source
#
# - **These claims are ours.** Wang et al. argue from a construction and from whole tasks, and do not open
#   a language model.
# - **The critic is not the model.** We supply the verdict, so we test the step from a check to a better
#   answer, and not the check.
# - **Shared heads are not yet a gradient step.** One head can do two jobs. We leave the feed-forward
#   layers alone, and try one model, in one wording, as plain text.
# - **Others have opened related skills.** [Demircan et al.](https://arxiv.org/abs/2410.01280) find the errors
#   of reinforcement learning in a model that learns from rewards in its prompt, and
#   [a study of sycophancy](https://arxiv.org/abs/2601.16644) finds a few heads that attend to a user's doubt.
#   What we add is the test across tasks: heads found on one, and ablated on the other.
#
# ## Exercises
#
# **1. Medium.** A late head copies whichever option the layers before it favour. It never reads any
# feedback itself. Could it be both a reward head and a verdict head? Which control would catch it?
#
# <details><summary>Solution</summary>
#
# Yes. Its output changes with the feedback, because its input does, and the logits depend on it. But a
# head that copies every answer is needed for the first answer too, which is why we ablate there as well.
# Holding it would not tell: that also removes the effect, though the head only passes it on.
#
# </details>
#
# **2. In code.** Write the attribution of each head. The check patches each head for real, in a score that is
# a sum of squares, for which the mean of the two gradients is exact.


# %%
def my_parts(outputs, gradients):
    """(heads,), from both prompts' `outputs` and `gradients`, each (2, tokens, heads, width)."""
    # Your code goes here.


def by_patching(outputs):
    one, other = outputs
    marks = torch.eye(outputs.shape[2], dtype=torch.bool)[..., None]
    return torch.stack([(one.square() - other.where(at, one).square()).sum() for at in marks])


generator = seeded(seed, "exercise")
cases = [torch.randn(2, 3, count, 4, generator=generator).double() for count in (2, 5)]
exercise = Exercise([(outputs, 2 * outputs) for outputs in cases], map(by_patching, cases))
exercise.check(my_parts)


# %% tags=["solution"]
def solution(outputs, gradients):
    return ((outputs[0] - outputs[1]) * gradients.mean(0)).sum((0, 2))


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: name another `model`. Every figure and claim is then about it, and `size = 12` is the
# recorded study's.
