# %% [markdown]
# # The small neurons can go
#
# A common way to make a trained network cheaper is to delete its smallest weights, and it is seldom
# clear why that should be safe. For their in-context learner Li et al. prove it: training leaves
# some neurons behind, and the model does not need them. In this chapter we find those neurons, cut
# them out, and measure what is saved and what is lost.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
neuron_scale = 0.01  # the standard deviation of W_O before training; in (0, ∞)
coefficient_sum = 1.2  # S₁ of the out-of-domain patterns; in [-1.4142, 1.4142]
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import timeit

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from iclbook.icl import (
    OneLayer,
    PromptSource,
    all_tasks,
    balanced_tasks,
    describe_neurons,
    draw_patterns,
    evaluate,
    large_neurons,
    prune,
    pruning_ranks,
    run_generators,
    shift_patterns,
    train,
    unseen_tasks,
)
from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    above,
    at_least,
    below,
    by_profile,
    curves,
    difference_interval,
    figure,
    mean_interval,
    pick_device,
    ratio_interval,
    recorded_sweep,
    say,
    show,
    show_source,
    show_table,
    steer,
)

ledger = Ledger("icl_pruning", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=10, paper=25)
steps = by_profile(profile, smoke=50, laptop=1500, paper=1500)
test_size = by_profile(profile, smoke=50, laptop=2000, paper=10_000)

# %% [markdown]
# ## The setting
#
# The [one-layer model](icl_training.ipynb) ends in $m = 200$ neurons. Neuron $i$ is row $i$ of
# $W_O$. It adds $a_i \operatorname{ReLU}(W_{O,i} \cdot h)$ to the output, where $h$ is what
# attention returns and $a_i = \pm 1/m$ is fixed, here by a coin flip. To *prune* the neuron is to
# delete that row, with no retraining afterwards.
#
# The claim (Li's talk, Theorem 3) has three parts.
#
# 1. After training, a constant share of the neurons have large weights, and the rest have small
#    ones.
# 2. Pruning all the small neurons leaves the loss almost unchanged.
# 3. Pruning a share $R$ of the large neurons costs a loss of at least the order of $R$.
#
# ## Why it is true
#
# A ReLU learns only from inputs on which it fires. Some positive neurons happen to start out firing
# on prompts whose answer is $+1$. Each such prompt pulls them [towards its own
# direction](icl_mechanism.ipynb), so they fire more, and grow. The talk calls them *lucky*. An
# unlucky neuron fires mostly on the wrong prompts, is pushed away from them until it is silent, and
# stays about as small as it began.
#
# The lucky neurons of one sign all become nearly the same, and so share the work equally. The hinge
# loss stops pushing when the margin $zF$ reaches 1, so there is nothing to spare. Say that 80
# neurons add $1/80$ each. Delete 20 of them, and the margin is $0.75$ and the loss $0.25$. In
# general the loss is about $R$. The *sign* of the output, though, is still right, as long as
# neurons of both signs remain.
#
# ## The mechanism in code
#
# Pruning builds a smaller model: the rows are removed, not masked.

# %% tags=["hide-input"]
show_source(prune)

# %% [markdown]
# We train on 18 balanced tasks. We test in domain on the other 12, and [out of
# domain](icl_shift.ipynb) on new patterns with ten times the noise.

# %%
seen = balanced_tasks(6, per_pattern=3)


def train_runs(count):
    """Models, their copies from every 10th step, and their patterns in and out of domain."""
    generators = run_generators(seed, "pruning", count)
    patterns = draw_patterns(generators, device=device)
    model = OneLayer(patterns.width, generators, neuron_scale=neuron_scale, random_signs=True)
    model.to(device)
    history = train(model, PromptSource(patterns, seen), generators, steps=steps, keep_every=10)
    shifted = shift_patterns(patterns, generators, coefficient_sum=coefficient_sum)
    return model, history, patterns, shifted


def out_of_domain(shifted, use="test", **prompt):
    generators = run_generators(seed, f"out of domain, {use}", len(shifted.relevant))
    return PromptSource(shifted, all_tasks(3), noise=5.0, **prompt).draw(test_size, generators)


model, history, patterns, shifted = train_runs(runs)
generators = run_generators(seed, "in domain", runs)
tests = {
    "in domain": PromptSource(patterns, unseen_tasks(6, seen)).draw(test_size, generators),
    "out of domain": out_of_domain(shifted),
}
large = large_neurons(model)  # (runs, neurons): the upper of two clusters of the norms
neurons = large.shape[1]

# %% [markdown]
# ## Two kinds of neuron

# %% tags=["hide-input"]
norms = torch.stack([past.w_o.detach().norm(dim=-1).cpu() for past in history.values()])
colors = {"large": COLORS["transformer"], "small": COLORS["control"]}
fig, (left, right) = figure(2, sharey=True)
for name, members in {"large": large, "small": ~large}.items():
    left.plot(list(history), norms[:, 0, members[0]], color=colors[name], lw=0.5, alpha=0.4)
    bins = np.linspace(0, 1.05 * norms.max().item(), 50)
    right.hist(
        norms[-1][members], bins, orientation="horizontal", color=colors[name], lw=0, label=name
    )
left.set(xlabel="SGD step", ylabel="norm of the neuron")
right.set(xlabel="neurons after training, all runs")
right.legend(loc="center right")
show(
    fig,
    "Left: most neurons grow about sevenfold in a short burst, and the others never grow. Right: the final "
    "norms form two separate peaks.",
)

# %% [markdown]
# On the left each line is a neuron of one run. Most grow together, in the burst in which the loss
# falls, and stop when it reaches zero. The others never grow. On the right, hardly a neuron lies
# between the two groups.
#
# ## Cutting
#
# We try four orders: smallest first, which is *magnitude pruning*; the same, but taking positive
# and negative neurons in turn; random; and largest first.

# %%
rules = ["smallest first", "sign-balanced", "random", "largest first"]


def without(model, rule, percent):
    generators = run_generators(seed, "random order", len(model.a))
    ranks = pruning_ranks(model, rule, generators=generators)
    return prune(model, ranks < neurons * percent // 100)


def cut(model, rules, percents, prompts):
    """The scores of each pruned model, and the share of `positive` neurons that it has left."""
    frames = []
    for rule in rules:
        for percent in percents:
            pruned = without(model, rule, percent)
            positive = (pruned.a > 0).float().mean(1).cpu().numpy()
            frames.append(
                evaluate(pruned, prompts).assign(rule=rule, percent=percent, positive=positive)
            )
    return pd.concat(frames, ignore_index=True)


by_rule = cut(model, rules, range(0, 100, 10), tests["out of domain"])

# %% tags=["hide-input"]
roles = ["transformer", "second variant", "baseline", "control"]
palette = {rule: COLORS[role] for rule, role in zip(rules, roles, strict=True)}
dashes = {rule: (1, 1) if rule == "sign-balanced" else "" for rule in rules}
fig, axes = figure(2, height=3.7)
for ax, measure, name in zip(axes, ["hinge", "error"], ["hinge loss", "error"], strict=True):
    style = {"hue": "rule", "style": "rule", "palette": palette, "dashes": dashes}
    curves(ax, by_rule, "percent", measure, within=(0, float("inf")), **style)
    ax.set(xlabel="neurons pruned (%)", ylabel=f"{name} out of domain", ylim=(-0.03, 1.03))
    ax.get_legend().remove()
axes[1].axhline(0.5, color=COLORS["chance"], ls=":", label="chance")
fig.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(
    fig,
    "Left: pruning the smallest neurons costs no loss until nearly a fifth are gone, while random and "
    "largest-first pruning cost from the start. Right: the error stays at zero for all orders until 30% "
    "of the neurons are gone, and reaches 1 for largest-first pruning.",
)

# %% [markdown]
# On the left, smallest-first pruning is free until the small group is used up, and then pays for
# each neuron like the others. On the right, the error ignores all this for a long time, since a
# smaller margin is still a right answer. Random pruning adds hardly a mistake. An order by norm does
# in the end, because it takes mostly neurons of one sign. Largest-first pruning ends far *worse* than chance
# because it leaves only the silent neurons. The output is then exactly zero, which has no sign, and
# counts as wrong.
#
# To see why loss and error part, prune one model by magnitude yourself. The hinge loss begins to
# count when a margin falls under 1, and the error only when it reaches 0. The margins may split in
# two, one heap for each label, since the neurons of one sign can all be smaller than the others.

# %% tags=["hide-input"]
prompts = tests["out of domain"]
order = norms[-1, 0].argsort()
fig, (left, right) = figure(2, height=3.1)
left.set(xlabel="neurons, smallest first", ylabel="norm", title="Grey neurons are pruned")
right.set(xlabel="margin $zF$", ylabel="share of the prompts", ylim=(0, 1))
right.axvline(1, ls="--", lw=1, color=COLORS["theory"])
right.axvline(0, ls=":", color=COLORS["control"])


def margins(percent):
    outputs = without(model, "smallest first", percent)(prompts)
    return (prompts.answers * outputs)[0].detach().cpu().numpy()


bins = np.linspace(-0.3, max(1.5, 1.1 * margins(0).max()), 37)
right.set_xlim(bins[0], bins[-1])


def after_pruning(percent):
    gone, left_over = np.split(np.arange(neurons), [neurons * percent // 100])
    for places, role in [(gone, "chance"), (left_over, "transformer")]:
        left.plot(places, norms[-1, 0, order[places]], ".", ms=4, color=COLORS[role])
    margin = margins(percent)
    counts, _ = np.histogram(margin.clip(bins[0], bins[-1]), bins)
    right.bar(bins[:-1], counts / len(margin), np.diff(bins), align="edge", lw=0, color="C0")
    loss, error = (1 - margin).clip(0).mean(), (margin <= 0).mean()
    right.set_title(f"loss {loss:.2f}, error {error:.2f}")


steer(
    fig,
    after_pruning,
    "neurons pruned (%)",
    range(0, 100, 10),
    "The neurons of one model in order of their norm, and its margins on the test prompts. The "
    "margins stay put while small neurons are pruned, and shrink towards zero with the large ones.",
    start=40,
)

# %% [markdown]
# ## The verdict
#
# We prune exactly the small group of each run. As a control we prune as many neurons at random.

# %%
small_count = (~large).sum(1, keepdim=True)
shuffled = pruning_ranks(model, "random", generators=generators)
lean, at_random = prune(model, ~large), prune(model, shuffled < small_count)


def rise(pruned, prompts, measure="hinge"):
    return difference_interval(
        evaluate(pruned, prompts)[measure], evaluate(model, prompts)[measure]
    )


ledger.claim(
    "pruning.small-is-free",
    "Pruning the group of small neurons costs almost nothing.",
    source="Li's talk, Theorem 3",
    criterion="The hinge loss rises by under 0.01, in and out of domain.",
    checks=[below(f"rise {name}", rise(lean, prompts), 0.01) for name, prompts in tests.items()],
    expected="holds",
    headline=True,
    setting="source",
)
say(
    f"""That removes {small_count.float().mean():.0f} of the {neurons} neurons on average, and changes the error
    out of domain by {abs(rise(lean, tests["out of domain"], "error").value):.4f}. Removing as many at random
    raises the hinge loss there by {rise(at_random, tests["out of domain"]):.3f}."""
)

# %% [markdown]
# What does it save? Here are the size of one model, and the time for a forward pass on a CPU.
# Attention is not pruned, so both shrink more slowly than the layer, and at 20% the time saved can
# be lost in the noise. Times vary with the computer and its load.

# %% tags=["hide-input"]
timed = run_generators(seed, "timing", 1)
prompts = PromptSource(draw_patterns(timed), seen).draw(test_size, timed)
whole = OneLayer(patterns.width, timed)  # size and time depend on the shapes alone
sizes = {
    percent: prune(whole, torch.arange(neurons)[None] < neurons * percent // 100)
    for percent in [0, 20, 40, 80]
}
with torch.no_grad():
    # Taking turns gives every size the same share of any disturbance.
    seconds = np.min(
        [
            [timeit.timeit(lambda m=m: m(prompts), number=1) for m in sizes.values()]
            for _ in range(30)
        ],
        axis=0,
    )
weights = np.array(
    [sum(tensor.numel() for tensor in m.state_dict().values()) for m in sizes.values()]
)
scores = (
    by_rule.query("rule == 'smallest first'")
    .groupby("percent")[["hinge", "error"]]
    .mean()
    .loc[list(sizes)]
)
table = {
    "pruned": [f"{percent}%" for percent in sizes],
    "weights": weights,
    "size saved": [f"{saved:.0%}" for saved in 1 - weights / weights[0]],
    "µs a prompt": 1e6 * seconds / test_size,
    "time saved": [f"{saved:.0%}" for saved in 1 - seconds / seconds[0]],
    "hinge loss": scores.hinge.round(4).to_numpy(),
    "error": scores.error.round(4).to_numpy(),
}
show_table(pd.DataFrame(table))

# %% [markdown]
# ### Further checks
#
# **Two groups.** Clustering always returns two clusters, so we ask that both be sizeable and far
# apart.


# %%
def separation(model):
    medians = describe_neurons(model, patterns).pivot_table("norm", "run", "large", "median")
    return ratio_interval(medians[True], medians[False])


ledger.claim(
    "pruning.two-groups",
    "Neurons split into a group with large norms and a group with small norms.",
    source="Li's talk, Theorem 3",
    criterion="Each group has at least 5% of the neurons, and their median norms differ at least 3-fold.",
    checks=[
        at_least("share of large neurons", mean_interval(large.float().mean(1)), 0.05),
        at_least("share of small neurons", mean_interval((~large).float().mean(1)), 0.05),
        at_least("ratio of the medians", separation(model), 3),
    ],
    expected="holds",
    setting="source",
    disclosure="We start the neurons small, having seen that the gap closes at a scale of 1/√m.",
)
say(
    f"""Before training, the same clustering gives a large group whose median norm is only
    {separation(history[0]):.2f} times the small group's."""
)

# %% [markdown]
# **The large neurons matter.** We prune a share $R$ of them in the gentlest order, smallest first,
# and leave the small group in place. As a control we prune that share of the small group instead.

# %%
place, prompts = pruning_ranks(model, "smallest first"), tests["in domain"]
shares, hurt, spared = [0.2, 0.4, 0.6, 0.8], {}, {}
for share in shares:
    of_large = large & (place < small_count + share * (neurons - small_count))
    hurt[share] = evaluate(prune(model, of_large), prompts)
    spared[share] = evaluate(prune(model, place < share * small_count), prompts)

ledger.claim(
    "pruning.large-hurts",
    "Pruning a share R of the large neurons costs a loss of the order of R.",
    source="Li's talk, Theorem 3",
    criterion="The hinge loss on unseen tasks is at least R/2, for R from 0.2 to 0.8.",
    checks=[
        at_least(f"hinge loss at R = {share}", mean_interval(hurt[share].hinge), share / 2)
        for share in shares
    ],
    expected="holds",
    setting="source",
)
say(
    f"""The error at $R = 0.6$ is {hurt[0.6].error.mean():.4f}: mistakes begin where the order by
    norm has taken most neurons of one sign. In the control the hinge loss at $R = 0.8$ is
    {spared[0.8].hinge.mean():.4f}."""
)

# %% [markdown]
# **Magnitude against random pruning.** The talk's Figure 14 compares the two by their *error* out
# of domain. Read by eye, it is 0.007 unpruned, and 0.03 against 0.045 with 40% pruned. Our finished
# models make too few mistakes to show such a difference. So we rewind each run to the step at which
# its error at $\alpha' = 0.6$ was nearest to 0.007, and prune that model, on fresh prompts. The
# differences are small, so this takes four times as many runs.


# %%
def rewind_and_cut(count):
    early, history, _, shifted = train_runs(count)
    prompts = out_of_domain(shifted, "rewinding", alpha=0.6)
    errors = pd.DataFrame({step: evaluate(past, prompts).error for step, past in history.items()})
    stops = [history[step].state_dict() for step in (errors - 0.007).abs().idxmin(axis=1)]
    early.load_state_dict(
        {name: torch.stack([one[name][run] for run, one in enumerate(stops)]) for name in stops[0]}
    )
    return pd.concat(
        cut(early, orders, range(0, 70, 10), out_of_domain(shifted, alpha=alpha)).assign(
            alpha=alpha
        )
        for alpha, orders in {0.6: rules[:3], 0.8: rules[:1], 1.0: rules[:1]}.items()
    )


rewound, evidence = recorded_sweep("icl-pruning-rewound", rewind_and_cut, {"count": [4 * runs]})
early_cuts = rewound.query("alpha == 0.6")

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.7)
options = {"hue": "rule", "palette": palette}
curves(left, early_cuts, "percent", "error", style="rule", dashes=dashes, **options)
left.set(xlabel="neurons pruned (%)", ylabel="error at α′ = 0.6", ylim=(0, None))
dots = early_cuts.query("percent >= 40")
sns.scatterplot(dots, x="positive", y="error", s=16, alpha=0.7, legend=False, ax=right, **options)
right.axhline(0.5, color=COLORS["chance"], ls=":")
right.set(xlabel="share of positive neurons left", xlim=(-0.03, 1.03))
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
left.get_legend().remove()
show(
    fig,
    "Left: beyond 30% pruned the error rises for smallest-first pruning, and stays low for random and "
    "sign-balanced pruning. Right: the error is high only where the neurons left are mostly of one sign.",
)

# %% [markdown]
# In error, magnitude pruning does not win here: once the small group is gone, it *loses*. On the right each
# dot is a model with 40% to 60% pruned, and the dotted line is chance. The large neurons have
# nearly equal norms, and those of one sign tend to be slightly ahead, so ordering by norm removes
# mostly the other sign. That tilts every output one way, until the model gives the same answer to
# all prompts. Random pruning keeps the signs level, and so does magnitude pruning that takes them
# in turn.

# %%
scores = early_cuts.set_index(["rule", "percent", "run"]).sort_index()


def advantage(measure, name):
    """Checks that random pruning is worse by `measure`."""
    values = scores[measure]
    gaps = {
        p: difference_interval(values["random", p], values["smallest first", p]) for p in [20, 40]
    }
    return [above(f"{name} avoided at {percent}%", gap, 0) for percent, gap in gaps.items()]


in_hinge = advantage("hinge", "hinge loss")
ledger.claim(
    "pruning.beats-random",
    "Out of domain, magnitude pruning beats random pruning.",
    source="Li's talk, Figure 14",
    criterion="It has the lower error and the lower hinge loss, with 20% and with 40% of the neurons pruned.",
    checks=[*advantage("error", "error"), *in_hinge],
    partly=("in hinge loss, not in error", in_hinge),
    expected="partly",
    evidence=evidence,
    setting="substitute",
    disclosure="We took the earlier step, α′ = 0.6 and random signs after finished models had shown "
    "no difference in error. The restriction dates from that result. We doubled the runs after 20 had "
    "left the error undecided.",
)
means = early_cuts.groupby(["percent", "rule"]).error.mean()
say(
    f"""Unpruned, these models have an error of {means[0, "random"]:.4f}. With 40% pruned it is
    {means[40, "smallest first"]:.4f} for smallest first, {means[40, "random"]:.4f} for random and
    {means[40, "sign-balanced"]:.4f} for sign-balanced pruning. The hinge loss, which counts
    small margins too, is then {scores.hinge["smallest first", 40].mean():.3f} for smallest first and
    {scores.hinge["random", 40].mean():.3f} for random pruning."""
)

# %% [markdown]
# **Better prompts.** The talk's Figure 15 repeats magnitude pruning for three shares $\alpha'$ of
# useful examples, and we do so on the rewound models. We also ask whether a finished model, with
# 40% of its neurons gone, still gains from longer prompts. There the control is the untrained one.

# %%
by_alpha = rewound.query("rule == 'smallest first'")
pruned, by_prompt, control = without(model, "smallest first", 40), [], []
for alpha in [0.4, 0.6, 0.8]:
    for length in [2, 4, 8, 12]:
        prompts = out_of_domain(shifted, alpha=alpha, length=length)
        by_prompt.append(evaluate(pruned, prompts).assign(alpha=alpha, length=length))
        control.append(evaluate(history[0], prompts).assign(alpha=alpha, length=length))
by_prompt, control = pd.concat(by_prompt, ignore_index=True), pd.concat(control, ignore_index=True)

# %% tags=["hide-input"]
shades = dict(zip([0.4, 0.6, 0.8, 1.0], sns.color_palette("viridis", 4), strict=True))
fig, (left, right) = figure(2)
for ax, table, x in [
    (left, by_alpha.query("percent <= 40"), "percent"),
    (right, by_prompt, "length"),
]:
    for alpha, rows in table.groupby("alpha"):
        curves(ax, rows, x, "error", color=shades[alpha], label=f"α′ = {alpha:g}")
left.set(title="rewound", xlabel="neurons pruned (%)", ylim=(0, None))
right.axhline(0.5, color=COLORS["chance"], ls=":", label="chance")
right.set(title="finished, 40% pruned", xlabel="examples", xticks=[2, 4, 8, 12], ylim=(0, 0.55))
right.legend(loc="upper right", bbox_to_anchor=(1, 0.93))
show(
    fig,
    "Left: at every rate of pruning the error is lower for a larger alpha prime. Right: the pruned "
    "model's error falls with more examples and with a larger alpha prime.",
)

# %% [markdown]
# A better prompt gives attention a stronger label to pass on, which a tilted layer is less likely
# to overrule. The bands on the left are wide because runs differ in their tilt. The claims compare
# each run with itself.


# %%
def least_fall(scores, setting, other):
    """Each run's smallest fall in error from one value of `setting` to the next, at any `other`."""
    errors = scores.pivot(index=["run", other], columns=setting, values="error")
    return mean_interval((-errors.diff(axis=1)).min(axis=1).groupby("run").min())


errors = by_alpha.pivot(index="run", columns=["percent", "alpha"], values="error")
gaps = {p: difference_interval(errors[p, 0.6], errors[p, 1.0]) for p in [0, 40]}
ledger.claim(
    "pruning.relevance",
    "Pruning costs less when more of the examples are relevant.",
    source="Li's talk, Figure 15",
    criterion="With 40% pruned, the error out of domain is higher at α′ = 0.6 than at 1.",
    checks=[above("difference in error", gaps[40], 0)],
    expected="holds",
    evidence=evidence,
    setting="substitute",
    disclosure="We wrote this claim after the next, which had stood for Figure 15 without being its "
    "experiment. We doubled the runs after it had held on 20, with a wide interval.",
)
say(
    f"""In the talk, read by eye, the errors at α′ = 0.6 and 1 differ by 0.023. Part of our difference is there without any pruning:
    {gaps[0]:.4f}."""
)
ledger.claim(
    "pruning.prompt-length",
    "A pruned model still improves with α′ and with the length of the prompt.",
    source="ours",
    criterion="With 40% pruned, the error out of domain falls at every step up in α′ and in length.",
    checks=[
        above("least fall with α′", least_fall(by_prompt, "alpha", "length"), 0),
        above("least fall with length", least_fall(by_prompt, "length", "alpha"), 0),
    ],
    expected="holds",
    setting="source",
    disclosure="We first gave Figure 15 as the source of this result, but that never varies the length.",
)
say(
    f"""For the untrained model, the smallest fall in error over a step up is
    {least_fall(control, "alpha", "length").value:.3f} in α′ and
    {least_fall(control, "length", "alpha").value:.3f} in length. A negative fall is a rise."""
)

# %% [markdown]
# ## What differs from the source
#
# - **We judge Theorem 3 by the hinge loss**, which is how the talk defines the generalisation
#   error. Counted in wrong answers, its third part would not hold here.
# - **The rewound model is a substitute** for that of Figures 14 and 15, whose setting the talk does
#   not give. It has the same error, but perhaps for another reason: it is stopped early in the fall
#   of its loss.
# - **The two groups need a small start.** The initial scale of $W_O$ is our choice: see the second
#   exercise.
# - **Sign-balanced pruning is our addition**, as is the use of k-means to draw the line between the
#   groups.
#
# ## Exercises
#
# **1. Easy.** After pruning, multiply $a$ by a constant. What can that repair, and what not?
#
# <details><summary>Solution</summary>
#
# It scales every output, so a factor of $1/(1 - R)$ restores the margin and the hinge loss, if both
# signs lost the same share. It changes no sign, so it cannot repair the mistakes of an unbalanced
# layer.
#
# </details>
#
# **2. Medium.** Set `neuron_scale = 0.07`, which is about $1/\sqrt{m}$. What happens to the two
# groups, and to magnitude pruning?
#
# <details><summary>Solution</summary>
#
# A neuron now starts with a norm of $0.07\sqrt{40} \approx 0.44$, as much as training gave it
# before. The gap closes, and the medians of the two clusters differ only about 1.5-fold. Magnitude
# pruning still beats random pruning in hinge loss, because the neurons that learned are still the
# larger ones. The clean split needs a small start, and the advice does not.
#
# </details>
#
# **3. In code.** Prune by magnitude yourself, and give the output $F$ of what is left. The check
# tries it on four neurons.


# %%
def my_output(w_o, a, h, count):
    """F without the `count` smallest rows of w_o (m, width), for a (m) and the input h (width)."""
    # Your code goes here.


rows = torch.tensor([[0.0, 3.0], [1.0, 0.0], [-2.0, 1.0], [1.0, 1.0]])
signs, h = torch.tensor([1.0, -1.0, 1.0, -1.0]), torch.tensor([1.0, 1.0])
exercise = Exercise([(rows, signs, h, count) for count in range(4)], [0.0, 1.0, 3.0, 3.0])
exercise.check(my_output)


# %% tags=["solution"]
def solution(w_o, a, h, count):
    kept = w_o.norm(dim=1).argsort()[count:]
    return a[kept] @ (w_o[kept] @ h).relu()


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `neuron_scale` and `coefficient_sum`. With an $S_1$ under 1, which way do the
# curves of the hinge loss move?
