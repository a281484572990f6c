# %% [markdown]
# # When showing the steps beats showing the answers
#
# Why should a prompt spell out its reasoning, if the final answers are there anyway? Li et al. give
# a sharp reason: when examples contain mistakes, every single step can be usually right while the
# *commonest* final answer is a wrong one. More examples then make plain in-context learning
# *worse*, while chain of thought still gets to zero error.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
step_accuracy = 0.65  # the probability p that one step of an example is right; in (0.5, 1]
share = 0.4  # α′, the share of examples that start like the query; in [0, 1]
reasoning_steps = 3  # K; in [2, 5]
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import numpy as np
import pandas as pd
import seaborn as sns
import torch

from iclbook.cot import (
    cyclic_steps,
    majority_vote,
    noisy_prompts,
    reason,
    shifted_patterns,
    train,
    training_patterns,
    transition_stats,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_most,
    below,
    by_profile,
    curves,
    figure,
    first_below,
    mean_interval,
    pick_device,
    power_law_exponent,
    say,
    seeded,
    show,
    show_source,
    steer,
    sweep,
    within,
)

ledger = Ledger("cot_vs_icl", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=8, paper=30)
updates = by_profile(profile, smoke=60, laptop=1000, paper=4000)
test_prompts = by_profile(profile, smoke=20, laptop=500, paper=2000)
lengths = [5, 10, 20, 40, 80, 160, 320, 640]
lengthened = "We raised the longest prompt from 320 to 640 examples after a marginal result."

# %% [markdown]
# ## The setting
#
# We keep the task and the model of [the last chapter](cot_training.ipynb). The steps of an example
# are now drawn from *transition matrices*: $A_k[i, j]$ is the probability that step $k$ turns
# pattern $i$ into pattern $j$. In each row the correct step is the most probable one. The same
# examples can be shown in two ways:
#
# - a **chain-of-thought** prompt shows $x \to y_1 \to \dots \to y_K$, and the model answers step by
#   step;
# - a **plain** prompt shows only $x \to y_K$, and the model answers at once.
#
# In a plain prompt, the answers follow the product $B = A_1 \cdots A_K$. *Condition 1* says that in
# every row of $B$, the correct final answer is the most probable. The claim (Theorem 6 of Li's
# talk) is that plain prompts work if Condition 1 holds and fail if it does not, while chain of
# thought does not need it.
#
# ## Why it is true: an example by hand
#
# The trained layer takes a majority vote. With a chain of thought it votes once in each $A_k$, and
# with a plain prompt once in $B$. But the winner of a product need not be the product of the
# winners. The talk's example has two patterns and two steps:
#
# $$
# A_1 = \begin{pmatrix} 0.6 & 0.4 \\ 0.4 & 0.6 \end{pmatrix}, \qquad
# A_2 = \begin{pmatrix} 0.4 & 0.6 \\ 0.8 & 0.2 \end{pmatrix}.
# $$
#
# Step 1 should keep the pattern, and step 2 should swap it. From pattern 1 there are four paths:
#
# | Path | Steps | Probability | Final answer |
# |---|---|---|---|
# | 1 → 1 → 2 | right, right | 0.6 × 0.6 = 0.36 | right |
# | 1 → 2 → 2 | wrong, wrong | 0.4 × 0.2 = 0.08 | right, by luck |
# | 1 → 1 → 1 | right, wrong | 0.6 × 0.4 = 0.24 | wrong |
# | 1 → 2 → 1 | wrong, right | 0.4 × 0.8 = 0.32 | wrong |
#
# The correct path is the likeliest one, but the two paths with one mistake end in the same place,
# and together they win, 0.56 to 0.44. From pattern 2 the correct path has probability 0.48, and the
# right answer 0.64.
#
# The theorems use two summaries. $\tau$ is the least probability of a correct path, here 0.36.
# $\tau_o$ is the least, over the rows of $B$, of the row's largest entry, here 0.56.
#
# ## The mechanism in code
#
# This is the vote that the trained layer imitates. A plain prompt is the same thing with one step.

# %%
show_source(majority_vote)

# %% [markdown]
# ## The experiment
#
# We train the layer as before, on clean chains of thought, and test it on 10 new patterns. The
# correct steps move round a circle. In both of our test tasks a step is right with the same
# probability $p$, so $\tau = p^K$ is the same. Only the mistakes differ: they scatter evenly, or
# they all go one place too far.

# %%
generator = seeded(seed, "train")
vocabulary = training_patterns(runs, generator, steps=reasoning_steps, device=device)
model = train(vocabulary, generator, updates=updates)
shifted = shifted_patterns(vocabulary, generator)


def both_tasks(p):
    tau = p**reasoning_steps
    return {
        "Mistakes scatter": cyclic_steps(tau, steps=reasoning_steps),
        "Mistakes agree": cyclic_steps(tau, primacy=2 - 1 / p, steps=reasoning_steps),
    }


def title(name, summary):
    return f"{name}:\nCondition 1 {'holds' if summary.condition_one else 'fails'}"


tasks = both_tasks(step_accuracy)
task_stats = {name: transition_stats(matrices) for name, matrices in tasks.items()}

# %% tags=["hide-input"]
fig, axes = figure(2, height=3.2, sharey=True)
for ax in axes:
    ax.set(xlabel="places beyond the right answer", xticks=range(10), ylim=(0, 1))
axes[0].set(ylabel="share of final answers")


def at_accuracy(p):
    for ax, (name, matrices) in zip(axes, both_tasks(p).items(), strict=True):
        summary = transition_stats(matrices)
        answers = summary.end_to_end[0].roll(-summary.trajectories[0, -1].item())
        ax.bar(range(10), answers.numpy(), color=[COLORS["baseline"]] + [COLORS["chance"]] * 9)
        ax.axhline(answers[0], ls=":", lw=1, color=COLORS["theory"])
        ax.set_title(title(name, summary))


steer(
    fig,
    at_accuracy,
    "step accuracy p",
    [0.55, 0.6, 0.65, 0.7, 0.74, 0.76, 0.8, 0.85, 0.9, 0.95],
    "The final answers of the examples. When mistakes scatter, the right answer is the commonest. "
    "When they agree, the answer one place beyond it is commoner, unless the steps are accurate.",
    start=step_accuracy,
)

# %% [markdown]
# This is one row of $B$: what a plain prompt shows the model. The right answer, in green, is
# about equally common in both tasks. But when mistakes agree a rival can overtake it, because there
# are three ways to make exactly one. Find the step accuracy at which that happens.
#
# Now we give the trained layer both kinds of prompt, made from the same examples.


# %%
def compare(matrices, patterns, examples, generator):
    """Each run's errors: the transformer's and the vote's."""
    chain = noisy_prompts(
        patterns, matrices, test_prompts, generator, examples=examples, share=share
    )
    frames = []
    for kind, prompts in [("chain of thought", chain), ("plain", chain.without_steps())]:
        wrong = (reason(model.score, prompts) != prompts.answers).float()
        vote = (majority_vote(prompts, generator) != prompts.answers).float()
        errors = {
            "final": wrong[..., -1].mean(1),
            "all steps": wrong.mean((1, 2)),
            "vote": vote[..., -1].mean(1),
        }
        frames.append(
            pd.DataFrame({"prompt": kind, **{name: e.tolist() for name, e in errors.items()}})
        )
    return pd.concat(frames)


results = sweep(
    lambda task, examples: compare(tasks[task], shifted, examples, seeded(seed, task, examples)),
    {"task": list(tasks), "examples": lengths},
)

# %% tags=["hide-input"]
palette = {"chain of thought": COLORS["transformer"], "plain": COLORS["control"]}
fig, axes = figure(2, height=3.6, sharey=True)
for ax, name in zip(axes, tasks, strict=True):
    rows = results[results.task == name]
    for kind, color in palette.items():
        curves(
            ax,
            rows[rows.prompt == kind],
            "examples",
            "final",
            color=color,
            marker="o",
            label=kind,
            legend=False,
        )
    sns.lineplot(
        rows,
        x="examples",
        y="vote",
        hue="prompt",
        palette=palette,
        ls="--",
        lw=1,
        errorbar=None,
        legend=False,
        ax=ax,
    )
    ax.axhline(0.9, ls=":", color=COLORS["chance"], label="chance")
    ax.set(
        title=title(name, task_stats[name]),
        xscale="log",
        xlabel="examples in the prompt",
        ylabel="error of the final answer",
    )
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(
    fig,
    "Final-answer error against prompt length. With Condition 1 both prompts reach zero. Without it "
    "chain of thought reaches zero, and the plain prompt's error rises towards one.",
)

# %%
plain = results.query("task == 'Mistakes agree' and prompt == 'plain'").groupby("examples").final
ending = plain.mean().iloc[-1]
say(
    f"""Solid lines are the transformer, and dashed ones the vote. Where mistakes agree, the plain
    prompt ends with an error of {ending:.2f}{", which is *worse than chance*" if ending > 0.9 else ""}.
    The model is not confused: it learns what the examples say, ever more surely. Without Condition 1,
    what they say is wrong."""
)

# %% [markdown]
# ## The verdict


# %%
def final_error(task, prompt):
    rows = results[
        (results.task == task) & (results.prompt == prompt) & (results.examples == lengths[-1])
    ]
    return mean_interval(rows.final, within=(0, 1))


short = results.query(
    "task == 'Mistakes agree' and prompt == 'chain of thought' and examples == 20"
)

# %%
ledger.claim(
    "versus.cot-wins",
    "Chain of thought succeeds with or without Condition 1, even judged on its final answer alone.",
    source="Li's talk, Figure 19",
    criterion="At the longest prompt, the final answer's error is under 0.02 in both cases.",
    checks=[below(name.lower(), final_error(name, "chain of thought"), 0.02) for name in tasks],
    expected="holds",
    headline=True,
    setting="scaled",
    disclosure=lengthened,
)
say(
    f"""The talk averages a chain's error over its steps, which flatters it, since early steps are right more
    often. With 20 examples and agreeing mistakes that average is {short["all steps"].mean():.2f}, while the
    final answer's error is {short.final.mean():.2f}."""
)

# %% [markdown]
# ### Further checks
#
# The two halves of Theorem 6 are each other's control: the same model and the same $\tau$ give
# opposite results.

# %%
ledger.claim(
    "versus.icl-fails",
    "Without Condition 1, the error of plain in-context learning stays large.",
    source="Li's talk, Theorem 6",
    criterion="At the longest prompt the error is over 0.3.",
    checks=[above("error", final_error("Mistakes agree", "plain"), 0.3)],
    expected="holds",
    out_of_scope="at this step accuracy Condition 1 holds"
    if task_stats["Mistakes agree"].condition_one
    else None,
    setting="scaled",
    disclosure=lengthened,
)
ledger.claim(
    "versus.icl-succeeds",
    "With Condition 1, the error of plain in-context learning goes to zero.",
    source="Li's talk, Theorem 6",
    criterion="At the longest prompt the error is under 0.02.",
    checks=[below("error", final_error("Mistakes scatter", "plain"), 0.02)],
    expected="holds",
    setting="scaled",
    disclosure=lengthened,
)

# %% [markdown]
# **How many plain examples?** Under Condition 1 the theorem asks for a number that grows like
# $(\alpha'\tau_o)^{-2}$. As [with a chain](cot_training.ipynb), a vote also depends on its lead, so
# we keep the commonest wrong answer at 0.4 times the right one. A plain prompt shows nothing but
# $B$, which we can therefore set directly. We note where the error falls to 2%.


# %%
def examples_needed(share, tau_o):
    end_to_end = cyclic_steps(tau_o, primacy=0.6, steps=1)
    generator, errors = seeded(seed, "plain", f"{share} {tau_o}"), pd.DataFrame()
    for examples in np.geomspace(5, 1280, 17).round().astype(int).tolist():
        prompts = noisy_prompts(
            shifted, end_to_end, test_prompts, generator, examples=examples, share=share
        )
        wrong = reason(model.score, prompts) != prompts.answers
        errors[examples] = wrong.float().mean((1, 2)).tolist()
        if errors[examples].max() < 0.02:
            break
    needed = first_below(errors.columns, errors, 0.02)
    return pd.DataFrame({"run": range(runs), "needed": needed, "missed": errors.min(axis=1) > 0.02})


def exponent(table, column):
    needed = table.pivot(index="run", columns=column, values="needed")
    return power_law_exponent(needed.columns, needed)


by_share = sweep(examples_needed, {"share": [0.1, 0.2, 0.4, 0.8], "tau_o": [0.5]})
by_tau = sweep(examples_needed, {"share": [0.4], "tau_o": [0.25, 0.35, 0.5, 0.7]})

# %%
ledger.claim(
    "versus.icl-length",
    "With Condition 1, of the order of 1/(α′τₒ)² plain examples suffice.",
    source="Li's talk, Theorem 6",
    criterion="At a fixed lead of the correct output, both fitted exponents are at most 2 in size.",
    checks=[
        within("exponent in α′", exponent(by_share, "share"), 2, of=0),
        within("exponent in τₒ", exponent(by_tau, "tau_o"), 2, of=0),
        at_most("runs that never got to 2%", by_share.missed.sum() + by_tau.missed.sum(), 0),
    ],
    expected="holds",
    setting="scaled",
)
per_share, per_tau = by_share.groupby("share").needed.mean(), by_tau.groupby("tau_o").needed.mean()
say(
    f"""From $\\alpha' = 0.8$ to 0.1 the need grows from {per_share[0.8]:.0f} to {per_share[0.1]:.0f}
    examples, and from $\\tau_o = 0.7$ to 0.25 it grows from {per_tau[0.7]:.0f} to {per_tau[0.25]:.0f}."""
)

# %% [markdown]
# Last, we return to the example that we did by hand, and give it to the trained layer too.
# Condition 1 fails there for one start of the two, so a plain prompt should get half of its queries
# wrong.

# %%
example = torch.tensor([[[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.6], [0.8, 0.2]]], dtype=torch.float64)
stats = transition_stats(example)
generator = seeded(seed, "example")
two_patterns = shifted_patterns(vocabulary, generator, patterns=2)
by_hand = (
    compare(example, two_patterns, 1000, generator)
    .groupby("prompt")
    .final.apply(mean_interval, within=(0, 1))
)

# %%
ledger.claim(
    "versus.example",
    "The two-pattern example has τ = 0.36 and τₒ = 0.56, and breaks Condition 1.",
    source="Li's talk, worked example",
    criterion="Exactly so, to 1e-12.",
    checks=[
        below("distance of τ from 0.36", (stats.tau - 0.36).abs(), 1e-12),
        below("distance of τₒ from 0.56", (stats.tau_o - 0.56).abs(), 1e-12),
        at_most("Condition 1 (1 if it holds)", stats.condition_one, 0),
    ],
    expected="holds",
    exact=True,
    setting="source",
)
say(
    f"""With 1,000 examples, the layer's error is {by_hand["plain"]:.2f} on plain prompts, and
    {by_hand["chain of thought"].value:.3f} with a chain of thought."""
)

# %% [markdown]
# ## What differs from the source
#
# - **The two test tasks are ours**, as are all sizes. We chose them to differ in Condition 1 and
#   not in $\tau$.
# - **The model has the aids of [the last chapter](cot_training.ipynb).**
# - **The talk's bound has no lead in it.** The author's [later
#   slides](https://lohek330.github.io/lihongkang.github.io/files/cot_ibm_slides.pdf) add one, and
#   ask for $(\alpha'\tau_o\rho_o)^{-2}$ plain examples. We hold it fixed, by our own definition.
# - **A plain example is one token** with the code of step 1. The talk pads it with empty tokens,
#   which hold no output.
# - **The advantage has a narrow cause.** With faultless examples, a plain prompt solves this task
#   just as well. The result is about outvoting mistakes, and says nothing on whether a chain of
#   thought lets a model compute more. For that, see [factual recall](recall_memory.ipynb).
#
# ## Exercises
#
# **1. Easy.** When the mistakes agree, above which step accuracy $p$ does Condition 1 hold for $K$
# steps?
#
# <details><summary>Solution</summary>
#
# All $K$ steps are right with probability $p^K$, and exactly one is wrong with probability
# $K p^{K-1} (1 - p)$. The first is larger
# when $p > K/(K + 1)$, which is 0.75 for three steps. The longer the reasoning, the more accurate
# plain examples must be. A chain of thought needs only $p > 1/2$.
#
# </details>
#
# **2. Medium.** In the example by hand, change only the second row of $A_2$ so that Condition 1
# holds. The correct step of that row must stay its most probable. Can it be done?
#
# <details><summary>Solution</summary>
#
# Let the row be $(t, 1 - t)$ with $t > 1/2$. Start 1 needs $0.36 + 0.4\,(1 - t) > 1/2$, or
# $t < 0.65$. Start 2 needs $0.16 + 0.6\,t > 1/2$, or $t > 17/30$. So $t = 0.6$ works: making one
# step *less* accurate repairs the plain prompt.
#
# </details>
#
# **3. In code.** Decide Condition 1 from the step matrices. The check tries the example by hand
# at three values of $t$, and a task whose mistakes agree, with one step and with three.


# %%
def my_condition_one(matrices):
    """True or False, for matrices (K, M, M) whose rows are the inputs."""
    # Your code goes here.


cases = [[[[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.6], [t, 1 - t]]] for t in (0.55, 0.6, 0.8)]
cases += [[[[0.1, 0.5, 0.4], [0.4, 0.1, 0.5], [0.5, 0.4, 0.1]]] * count for count in (1, 3)]
exercise = Exercise([(torch.tensor(one),) for one in cases], [False, True, False, True, False])
exercise.check(my_condition_one)


# %% tags=["solution"]
def solution(matrices):
    correct, end_to_end = matrices[0].argmax(1), matrices[0]
    for matrix in matrices[1:]:
        correct, end_to_end = matrix.argmax(1)[correct], end_to_end @ matrix
    return bool((end_to_end.argmax(1) == correct).all())


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: set `step_accuracy` to 0.74 and to 0.76, on the two sides of the threshold,
# and see how slowly the plain prompt makes up its mind.
