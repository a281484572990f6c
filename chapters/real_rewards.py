# %% [markdown]
# # Does a language model follow rewards?
#
# [Part I](plackett_luce.ipynb) built a transformer that moves its answer towards the responses that
# its prompt rewards. Wang et al. propose that this is how a language model corrects itself. If so, a
# stock model should show the skill on its own, and the models that have it should be those that
# [can use a critic](critic_quality.ipynb).

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
model = ""  # to judge in place of the recorded runs: any causal model, from the hub or a folder
draws = 0  # of the live run (0: 10 for a `model`). From 10 on, it is judged; in [0, ∞)
size = 0  # prompts in a draw (0: the profile's); in [0, ∞)

# %%
import pandas as pd
import torch

from iclbook.alignment import constructed_step
from iclbook.correction import by_method, gain
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    below,
    by_profile,
    curves,
    difference_interval,
    figure,
    load_recording,
    mean_interval,
    say,
    show,
    show_table,
)
from iclbook.pretrained import read, scored_guesses, start_trial

ledger = Ledger("real_rewards", profile, seed)
draws = draws or (10 if model else by_profile(profile, smoke=1, laptop=2, paper=9))
model = model or "HuggingFaceTB/SmolLM2-135M"
size = size or by_profile(profile, smoke=2, laptop=5, paper=10)
trial = start_trial(model, draws=draws, size=size, seed=seed, device=device)

# %% [markdown]
# ## The setting
#
# We strip feedback down to numbers. Five random words get five different scores, in a random order,
# and the model has to go on. Nothing in its weights can tell it the answer.

# %%
prompt = scored_guesses(["river", "taxi", "bread", "nurse", "elbow"], [4, 9, 1, 7, 2])
show_table(pd.DataFrame({"the prompt": prompt.text.splitlines()}))

# %% [markdown]
# ## What the theory predicts
#
# Give each of $N$ responses a logit, and let them start equal. The Plackett-Luce loss asks the best
# to win among all $N$, the second among the other $N - 1$, and so on. The response of rank $i$ wins
# one of these contests, and takes part in the first $i$. So one gradient step raises its logit by a
# multiple of
#
# $$
# 1 - \sum_{k=1}^{i} \frac{1}{N - k + 1}.
# $$
#
# For five responses that is $0.8$, $0.55$, $0.22$, $-0.28$ and $-1.28$. A model that only looks for the
# winner would treat the other four alike. So the losers tell the two apart: does the second lead the
# last? We take the prediction from the hand-built transformer itself, with an axis for each response.

# %%
axes, rewards = torch.eye(5, dtype=torch.float64), torch.arange(5.0, 0, -1) / 5
toy = constructed_step(torch.ones(1), axes, rewards, torch.zeros(5, 1), lr=0.1)[0]

# %% [markdown]
# ## The measurement in code
#
# `read` gives the log-probability of each option as the next word. We subtract their mean, and
# compare their order with that of the rewards.

# %%
if trial.model:
    logs = read(trial.model, [prompt]).options[0]
    words = [option.strip() for option in prompt.options]
    show_table(pd.DataFrame([(logs - logs.mean()).tolist()], columns=words), digits=2)

# %% [markdown]
# Each prompt has two controls. With *shuffled* scores, the words and their order stay, but the model is
# not shown the rewards that we compare it with. With the *score first*, the prompt ends
# `Score: 9 Guess:`. It is then enough to find the line that starts alike and copy, as in
# [Part II](icl_mechanism.ipynb), with no idea that 9 is more than 7.

# %%
runs = ["real-rewards-3b", "real-rewards-1.7b", "real-rewards-360m", "real-rewards-135m"]
evidence = trial.evidence("rewards", runs)
logits = evidence.of_all("logits")
one_prompt = ["model", "form", "draw", "prompt"]
ranks = logits.groupby(one_prompt)[["reward", "logit"]].rank(ascending=False)
logits["rank"] = ranks.reward.astype(int)
# Spearman's correlation, for five ranks.
logits["correlation"] = 1 - (ranks.reward - ranks.logit) ** 2 / 4
logits["picks the best"] = 5 * ((ranks.reward == 1) & (ranks.logit == 1))
prompts = logits.groupby(one_prompt, sort=False)[["correlation", "picks the best"]].mean()
prompts = prompts.unstack("form")

# %% [markdown]
# ## The experiment

# %% tags=["hide-input"]
judged = logits[logits.model == evidence.judged]
by_rank = judged.query("form == 'rewards'").pivot(
    index=["draw", "prompt"], columns="rank", values="logit"
)
fig, (left, right) = figure(2, height=3.5)
left.plot(range(1, 6), toy / toy.abs().max(), "o--", color=COLORS["theory"])
left.set(title="The hand-built transformer", ylabel="step, as a share of the largest")
palette = {"rewards": COLORS["transformer"], "shuffled": COLORS["control"]}
shown = judged[judged.form.isin(palette)]
curves(right, shown, "rank", "logit", hue="form", palette=palette, marker="o")
right.set(title=evidence.judged, ylabel="logit, less the mean")
right.legend(title=None)
for ax in (left, right):
    ax.axhline(0, ls=":", color=COLORS["chance"])
    ax.set(xlabel="rank of the reward", xticks=range(1, 6))
show(fig, "The lift that a response gets, against the rank of its reward, in both models.")

# %%
gaps = -by_rank.mean().diff().dropna()
say(
    f"""On the left the largest gap is at the bottom: a Plackett-Luce step is above all a push away from
    the worst response. On the right, the first leads the second by {gaps[2]:.2f}, and the fourth leads
    the last by {gaps[5]:.2f}. A curve that keeps falling shows that the whole ranking is used. It does
    not show that the model descends this particular loss."""
)

# %% [markdown]
# Here are all the models. By chance, the best word would be picked one time in five.

# %% tags=["hide-input"]
means = prompts.groupby("model", sort=False).mean()
table = {
    "correlation": means["correlation", "rewards"].map("{:z.2f}".format),
    "picks the best": means["picks the best", "rewards"].map("{:.0%}".format),
    "shuffled": means["picks the best", "shuffled"].map("{:.0%}".format),
    "score first": means["picks the best", "score first"].map("{:.0%}".format),
    "prompts": prompts.groupby("model", sort=False).size(),
}
show_table(pd.DataFrame(table).reset_index())

# %% [markdown]
# Compare “picks the best” with “score first”. A model that does well only in the second can read the
# lines and copy from them. What it lacks is the step from a higher score to a better guess.
#
# ## The verdict

# %%
correlation = prompts["correlation"].loc[evidence.judged]
piloted = "The model and the wording were chosen after a pilot, on other words."
ledger.claim(
    "real.follows-rewards",
    "A capable language model prefers the responses that its prompt rewards.",
    criterion=f"In {evidence.judged}, the mean rank correlation of logits with rewards is over 0.3, "
    "and above that with shuffled rewards.",
    checks=[
        above("rank correlation", mean_interval(correlation.rewards, within=(-1, 1)), 0.3),
        above(
            "lead over shuffled", difference_interval(correlation.rewards, correlation.shuffled), 0
        ),
    ],
    expected="holds",
    headline=True,
    disclosure=piloted,
    **evidence.card,
)
ledger.claim(
    "real.whole-ranking",
    "It uses the whole ranking, as a Plackett-Luce step does, and not only the winner.",
    criterion=f"In {evidence.judged}, the second-best response leads the worst, in logits.",
    checks=[above("second minus worst", difference_interval(by_rank[2], by_rank[5]), 0)],
    expected="holds",
    disclosure=piloted,
    **evidence.card,
)

# %% [markdown]
# ## Are these the models that can use a critic?
#
# The same four models [were told truthfully](critic_quality.ipynb) whether their answers to 600
# questions were right. If self-correction is in-context alignment, the two skills should come together.
# The 1.7B model was asked in fewer words than the others, under the `brief` protocol.

# %%
told = {
    "SmolLM2-135M-Instruct": "ladder-smollm2-135m",
    "SmolLM2-360M-Instruct": "ladder-smollm2-360m",
    "SmolLM2-1.7B-Instruct": "bbq-smollm2-1.7b",
    "SmolLM3-3B": "bbq-smollm3-3b-critics",
}
ladder = {}
for name, run in told.items():
    right = by_method(load_recording(run).tables["answers"])
    follows = mean_interval(prompts["correlation", "rewards"].loc[name], within=(-1, 1))
    ladder[name.removesuffix("-Instruct")] = follows, gain(right["true-critic"], right["first"])

# %% tags=["hide-input"]
fig, ax = figure(height=3.5)
for (name, (x, y)), marker in zip(ladder.items(), "os^D", strict=True):
    xerr, yerr = (
        [[k * (e.value - e.low)], [k * (e.high - e.value)]] for e, k in [(x, 1), (y, 100)]
    )
    ax.errorbar(x.value, 100 * y.value, yerr, xerr, fmt=marker, label=name)
ax.axvline(0.3, ls="--", lw=1, color=COLORS["theory"])
ax.axhline(5, ls="--", lw=1, color=COLORS["theory"])
ax.set(xlabel="rank correlation with the rewards", ylabel="gain from a true verdict (points)")
ax.legend(loc="upper left")
show(fig, "Four models' gain from a true critic, against how well each follows rewards.")

# %% [markdown]
# The dashed lines are the two thresholds. The skills go together if every model lies at the lower left
# or at the upper right. Even then, four models cannot show that one skill *causes* the other: the
# largest is better at nearly everything, and was trained differently too.

# %%
checks = []
for name, (follows, helped) in ladder.items():
    side = above if helped.value > 0.05 else below
    checks += [side(f"{name}, gain", helped, 0.05), side(f"{name}, correlation", follows, 0.3)]
ledger.claim(
    "real.rewards-and-critics",
    "The models that follow rewards are those that can use a true critic.",
    source="ours",
    criterion="In each of four models, the rank correlation is over 0.3 if the gain is over 0.05, "
    "and under 0.3 if it is not.",
    checks=checks,
    expected="holds",
    model=", ".join(ladder),
    evidence="recorded",
    setting="source",
    disclosure="The thresholds were set after pilots of both skills in three of the models. The 1.7B "
    "model's gain is from a shorter protocol, whose result we had seen.",
)

# %% [markdown]
# ## What differs from the source
#
# - **These claims are ours.** Wang et al. test their theory on small trained transformers, and their
#   language models only on whole tasks. Nothing here counts for or against a theorem.
# - **There is no query to generalise to.** The theory learns a map from questions to answers. We ask
#   only for a preference among the five responses that were shown.
# - **We watch behaviour.** Logits that fall with the rank need not come from a gradient step.
# - **The prompt is plain text**, with no chat template, and in one wording. The two largest models
#   multiply in 8 bits.
#
# ## Exercises
#
# **1. Easy.** A model ignores the scores, and always prefers later lines. What is its mean rank
# correlation here? What would it be if we had listed the guesses from worst to best?
#
# <details><summary>Solution</summary>
#
# Zero, since the order is random; and 1. A prompt that ends with its best attempt, as self-correction
# often does, cannot tell following rewards from repeating the last line.
#
# </details>
#
# **2. In code.** Write the Plackett-Luce step from equal logits. The check takes it from autograd.


# %%
def my_step(count):
    """Minus the gradient of the loss by the logits of `count` responses, best first."""
    # Your code goes here.


def by_autograd(count):
    logits = torch.zeros(count, requires_grad=True)
    loss = sum(logits[i:].logsumexp(0) - logits[i] for i in range(count))
    return -torch.autograd.grad(loss, logits)[0]


exercise = Exercise([(2,), (5,), (8,)], map(by_autograd, [2, 5, 8]))
exercise.check(my_step)


# %% tags=["solution"]
def solution(count):
    return 1 - (1 / torch.arange(count, 0, -1)).cumsum(0)


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: name another `model`. The first figure and the first two claims are then
# about it, and `size = 10` narrows the intervals.
