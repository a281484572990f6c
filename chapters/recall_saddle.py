# %% [markdown]
# # Gradient descent finds the pairs, by way of a saddle
#
# To recall a relation, attention must [weigh the two examples differently](recall_memory.ipynb),
# yet nothing in the data tells them apart. Training therefore stalls on a plateau, where the model
# is right half of the time, until a nudge breaks the symmetry. With three subjects the whole story
# fits into six numbers, and we can draw the landscape on which it happens.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
temperature = 0.05  # T, which divides the logits; in (0, ∞)
rate = 100.0  # the step size of both stages, in units of T²; in (0, ∞)
nudge = 1.0  # the radius of the perturbation, in units of the theorem's; in [0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math

import numpy as np
import pandas as pd
import sympy
import torch
from scipy.optimize import minimize_scalar

from iclbook.lab import (
    COLORS,
    Exercise,
    Ledger,
    at_least,
    at_most,
    by_profile,
    figure,
    pick_device,
    say,
    seeded,
    show,
    show_source,
    show_table,
    steer,
    within,
)
from iclbook.recall import (
    Positional,
    all_relations,
    all_sequences,
    constructed_model,
    perturbed_descent,
    positional_accuracy,
    relation_logits,
    relation_loss,
    stack,
    take_census,
)

ledger = Ledger("recall_saddle", profile, seed)
device = pick_device(device, float64=True)
runs = runs or by_profile(profile, smoke=2, laptop=20, paper=1000)
steps = by_profile(profile, smoke=100, laptop=2000, paper=10_000)  # t1
more_steps = by_profile(profile, smoke=50, laptop=150, paper=1000)  # t2

# %% [markdown]
# ## The setting
#
# We keep the three subjects, the six relations and the constructed memory of the last chapter, and
# train only how attention depends on *position*. The first decoding step then has six parameters
# $\theta$. They give the weights $v = \operatorname{softmax}(\theta)$ on
# $(s_1, a_1, s_2, a_2, s_3, \text{EoS})$. The model samples a relation from the logits $l$ at a
# *temperature* $T$, and with $r^*$ the true relation, its loss is
#
# $$
# L_1(\theta) = -\log \frac{e^{l(r^*)/T}}{\sum_r e^{l(r)/T}} .
# $$
#
# Every prompt in this world has one true, one confusing and four mismatched relations. So all
# prompts have the same loss, and a single one is as good as the population.
#
# The paper's Algorithm 1 runs gradient descent from $\theta = 0$, adds one tiny random
# perturbation, and descends again. A perturbation can be unlucky, so the claim (Huang et al.,
# Theorem 2) allows a probability $\delta$ of failure, and sets the radius to about
# $T^3/\log^2(1/\delta)$. We take $\delta = 0.1$. At a low enough temperature, descent then ends at
#
# $$
# v^* = (a,\ a,\ \tfrac12 - a,\ \tfrac12 - a,\ 0,\ 0) \qquad \text{with } a \ne \tfrac14 .
# $$

# %% tags=["hide-input"]
show_source(perturbed_descent)

# %% [markdown]
# ## Why it is true
#
# **Stage 1 ends on a saddle.** Attention on the query feeds the mismatched relations, and attention
# on EoS feeds nobody, so both drain away. Swapping the two examples changes neither the loss nor
# the starting point, so every step keeps $v_1 = v_3$ and $v_2 = v_4$. Each subject also draws level
# with its answer, so the path ends at $(\tfrac14, \tfrac14, \tfrac14, \tfrac14, 0, 0)$, where the
# true and the confusing relation tie.
#
# **Stage 2 falls off it.** The true relation leads the confusing one by $2(v_1 - v_3)(v_2 - v_4)$,
# a product of two numbers that are both zero on the saddle. Its gradient vanishes there, but once
# one factor is slightly positive, the gradient raises the other, and they grow together.
#
# **The pairs form.** For a given total weight on an example, the product of its two weights is
# largest when they are equal. That pulls $v_1$ to $v_2$, and $v_3$ to $v_4$.
#
# ## The experiment
#
# We run the algorithm many times as one batch. The runs differ only in their perturbation, and a
# control gets none.

# %%
world = all_relations(3)
prompt = all_sequences(world)[:1]
census = take_census(world, prompt).to(device)  # the prompt's relations, counted by kind


def descend(copies, radius):
    return perturbed_descent(
        stack([census] * copies),
        temperature=temperature,
        learning_rates=(rate * temperature**2, rate * temperature**2),
        steps=(steps, more_steps),
        radius=radius,
        generator=seeded(seed, "perturbation"),
        both_orders=True,
    )


radius = nudge * temperature**3 / math.log(10) ** 2
path, control = descend(runs, radius), descend(1, 0.0)
attention = path.theta.softmax(-1).cpu()  # (step, run, position)
losses = relation_loss(path.theta, census, temperature).cpu()
control_losses = relation_loss(control.theta, census, temperature).cpu()

# %% tags=["hide-input"]
fig, axes = figure(2, rows=2, height=5.2, sharex="col", sharey="row")
tokens = ["$s_1$", "$a_1$", "$s_2$", "$a_2$", "query", "EoS"]
shades = ["transformer", "second variant", "control", "gradient descent", "baseline", "chance"]
stages = {"Stage 1": slice(steps + 1), "Stage 2, after the perturbation": slice(steps + 1, None)}
for (top, bottom), (title, stage) in zip(axes.T, stages.items(), strict=True):
    lines = top.plot(losses[stage], color=COLORS["transformer"], lw=0.8, alpha=0.6)
    lines[0].set_label("perturbed runs")
    top.plot(control_losses[stage], color=COLORS["control"], label="control")
    top.axhline(math.log(6), color=COLORS["chance"], ls=":", label="chance")
    top.axhline(math.log(2), color=COLORS["theory"], ls="--", lw=1, label="a toss between two")
    top.set(title=title)
    for weights, token, shade in zip(attention[stage, 0].T, tokens, shades, strict=True):
        bottom.plot(weights, color=COLORS[shade], ls="-." if token[1] == "a" else "-", label=token)
    bottom.set(xlabel="step")
axes[0, 0].set(ylabel="loss $L_1$")
axes[1, 0].set(ylabel="attention in the first run", xlim=(0, steps))
axes[1, 0].set_xscale("symlog", linthresh=1, linscale=0.3)
axes[0, 1].legend(loc="center right", bbox_to_anchor=(1, 0.62))
axes[1, 1].legend(ncols=2, loc="center right", bbox_to_anchor=(1, 0.65), columnspacing=1)
show(
    fig,
    "Loss and attention against the training step. The loss falls to a plateau a little above log "
    "2. Soon after the perturbation it drops again, and the four equal weights split into two "
    "pairs. The run without a perturbation stays on the plateau.",
)

# %% [markdown]
# On the left, where the steps are on a logarithmic scale, the loss settles on a plateau, a little
# above $\log 2$ since the mismatched relations keep some probability. The two examples move as one,
# so their lines coincide. On the right, the perturbation is far too small to see, but it grows by a
# constant factor at each step, and soon the four weights split into two pairs. The control never
# leaves the plateau.
#
# Now the same paths, projected onto two slices through the loss. On the left we hold $v_1 = v_2$,
# $v_3 = v_4$ and $v_5 = v_6$. On the right we hold $v_5 = v_6 = 0$, and give half of the attention
# to the subjects.

# %%
across, up = torch.meshgrid(
    torch.linspace(-1, 1, 101, dtype=torch.float64),
    torch.linspace(0, 1, 101, dtype=torch.float64),
    indexing="xy",
)


def loss_at(*weights):
    theta = torch.stack(torch.broadcast_tensors(*weights), -1).log().to(device)
    return relation_loss(theta, census, temperature).cpu()


tilt, waste = 0.62 * across, 0.36 * up
first, second = (1 - waste + tilt) / 4, (1 - waste - tilt) / 4
side_view = loss_at(first, first, second, second, waste / 2, waste / 2)

subject_gap, answer_gap, zero = 0.36 * across, 0.36 * (2 * up - 1), 0 * up
ahead, behind = [(0.5 + sign * torch.stack([subject_gap, answer_gap])) / 2 for sign in (1, -1)]
top_view = loss_at(*ahead, *behind, zero, zero)

# %% tags=["hide-input"]
v1, v2, v3, v4, v5, v6 = attention.unbind(-1)
views = [
    (tilt, waste, side_view, v1 + v2 - v3 - v4, v5 + v6),
    (subject_gap, answer_gap, top_view, v1 - v3, v2 - v4),
]
fig, axes = figure(2, height=3.4)
lowest, highest = min(side_view.min(), top_view.min()), max(side_view.max(), top_view.max())
levels = np.geomspace(lowest, highest, 22)
for ax, (x, y, loss, path_x, path_y) in zip(axes, views, strict=True):
    shading = ax.contourf(x, y, loss, levels=levels, norm="log", cmap="Greys", alpha=0.75)
    line = {"lw": 2, "clip_on": False, "zorder": 3}
    ax.plot(path_x[steps:], path_y[steps:], color=COLORS["transformer"], **line)
    ax.plot(path_x[:steps, 0], path_y[:steps, 0], color=COLORS["gradient descent"], **line)
    ax.plot(path_x[-1], path_y[-1], "o", color=COLORS["transformer"], **line)
    ax.plot(0, 0, "X", color=COLORS["control"], ms=9, **line)
axes[0].annotate("start", (0, 1 / 3), xytext=(5, -4), textcoords="offset points")
axes[1].annotate("saddle", (0, 0), xytext=(7, -10), textcoords="offset points")
axes[0].set(xlabel="first example minus second", ylabel="attention on query and EoS")
axes[0].set_xticks([-0.5, 0, 0.5])
axes[1].set(xlabel="$v_1 - v_3$", ylabel="$v_2 - v_4$")
ticks = [tick for tick in (0.01, 0.1, 0.5, 1, 2, 4, 10) if lowest < tick < highest]
fig.colorbar(shading, ax=axes, label="loss", ticks=ticks, format="%g").minorticks_off()
show(
    fig,
    "Two slices of the loss with the training paths on them. Stage 1 runs straight down a ridge to "
    "the saddle. In stage 2 the runs leave it in two opposite directions, towards two minima.",
)

# %% [markdown]
# Lighter is a lower loss. Stage 1 (orange) walks down the line of symmetry to the cross. Stage 2
# (blue) slides into one of two mirror-image minima, and the perturbation decides which. The right
# panel shows the shape of the product $(v_1 - v_3)(v_2 - v_4)$: downhill where the signs agree, and
# uphill where they differ.
#
# Now take the first run through stage 2 yourself. For many steps nothing seems to happen, although
# the *lean* $v_1 - v_3$, in the title, grows all the while.

# %% tags=["hide-input"]
fig, (left, right) = figure(2, height=3.1)
left.contourf(subject_gap, answer_gap, top_view, levels, norm="log", cmap="Greys", alpha=0.75)
left.set(xlabel="$v_1 - v_3$", ylabel="$v_2 - v_4$")
right.set(xticks=range(6), xticklabels=tokens, ylabel="attention", ylim=(0, 0.5))
right.axhline(0.25, ls=":", color=COLORS["chance"])


def after(count):
    now = steps + 1 + count
    x, y = (v1 - v3)[steps : now + 1, 0], (v2 - v4)[steps : now + 1, 0]
    left.plot(x, y, "o-", markevery=[-1], color=COLORS["transformer"])
    left.set_title(f"lean {x[-1]:.1e}")
    right.bar(range(6), attention[now, 0], color=[COLORS[shade] for shade in shades])
    right.set_title(f"loss {losses[now, 0]:.2f}")


steer(
    fig,
    after,
    "steps after the perturbation",
    [0, 5, 10, 15, 20, 22, 24, 26, 28, 30, 35, 50],
    "One run on the loss landscape, and its attention. It rests on the saddle with four equal "
    "weights, and then slides to a minimum, where they form two pairs.",
    start=30,
)

# %% [markdown]
# ## The verdict


# %%
def pairwise(a):
    return torch.stack([a, a, 0.5 - a, 0.5 - a, 0 * a, 0 * a], -1)


final = attention[-1]
a = 0.25 + (final[:, :2].mean(1) - final[:, 2:4].mean(1)) / 2  # the best fit of each run
ledger.claim(
    "saddle.pairwise",
    "After a perturbation, attention converges to (a, a, 1/2 − a, 1/2 − a, 0, 0), with a not 1/4.",
    source="Huang et al., Theorem 2",
    criterion="In every run each weight is within 0.01 of that form, and a is at least 0.05 from "
    "1/4.",
    checks=[
        at_most("largest distance from the form", (final - pairwise(a)).abs().max(), 0.01),
        at_least("least distance of a from 1/4", (a - 0.25).abs().min(), 0.05),
    ],
    out_of_scope=None if nudge else "with a nudge of 0 there is no perturbation",
    expected="holds",
    headline=True,
    setting="source",
)
stuck = control.theta[-1, 0].softmax(-1)
say(
    f"""Of {runs} runs, {(a > 0.25).sum()} favour the first example and {(a < 0.25).sum()} the
    second. The lighter pair gets {torch.minimum(a, 0.5 - a).mean():.3f} a token. The control
    ends with $v_1 - v_3 = {stuck[0] - stuck[2]:g}$."""
)

# %% [markdown]
# How good is the model at each stage? That depends on what we count. The paper's theorems speak of
# the *probability* of sampling the right relation at temperature $T$. A user would take the largest
# logit, and for this *argmax accuracy* we share the credit among tied logits.

# %% tags=["hide-input"]
moments = {"untrained": 0, "end of stage 1": steps, "end of stage 2": -1}
rules = {"probability": temperature, "argmax accuracy": None}
show_table(
    pd.DataFrame(
        {"model": moment}
        | {
            name: positional_accuracy(path[step], census, temperature=rule).relation.mean().item()
            for name, rule in rules.items()
        }
        for moment, step in moments.items()
    )
)

# %% [markdown]
# The logits are bounded, since the weights sum to one. So even the best attention leaves the rivals
# some probability, and only a lower temperature removes it. Argmax is far easier: any slight lean
# towards one example, on both of its tokens, will do.
#
# ### Further checks
#
# Stage 1 should end on the saddle (Lemma 5). And along the way out, $(1, 1, -1, -1, 0, 0)/2$, the
# loss should curve downwards by $1/(8T)$ at low temperatures (Lemma 6). That sets how fast the
# perturbation grows.

# %%
saddle = torch.tensor([0.25, 0.25, 0.25, 0.25, 0, 0], dtype=torch.float64)
way_out = torch.tensor([0.5, 0.5, -0.5, -0.5, 0, 0], dtype=torch.float64)


def curvature(temperature):
    def along(x):
        return relation_loss((saddle.log() + x * way_out).to(device), census, temperature)

    return torch.autograd.functional.hessian(along, saddle.new_zeros(())).item()


ledger.claim(
    "saddle.stage-one",
    "Gradient descent first goes to the saddle (1/4, 1/4, 1/4, 1/4, 0, 0).",
    source="Huang et al., Lemma 5",
    criterion="At the end of stage 1 each weight is within 0.01 of the saddle's.",
    checks=[at_most("distance from the saddle", (attention[steps] - saddle).abs().max(), 0.01)],
    expected="holds",
    setting="source",
    disclosure="The step size was chosen after trials, in which steps of T² were still on the way.",
)
ledger.claim(
    "saddle.curvature",
    "The curvature along the escape direction tends to −1/(8T).",
    source="Huang et al., Lemma 6",
    criterion="At T = 0.01 it is within 1% of −1/(8T).",
    checks=[within("curvature over −1/(8T)", curvature(0.01) * -8 * 0.01, 0.01, of=1)],
    expected="holds",
    exact=True,
    setting="source",
    disclosure="The tolerance and the temperature were set after a trial at that temperature.",
    erratum="Appendix B corrects −1/(8T) by p²/(16T²), where p is the probability of one "
    "mismatched relation on the saddle. It should be p/(32T²). The limit is the same.",
)
early = steps // 100
say(
    f"""Neither criterion is met for free. After {early} steps the distance from the saddle is
    still {(attention[early] - saddle).abs().max():.2f}. And the curvature approaches its limit −1/(8T)
    only as the temperature falls: it is {curvature(0.01) * -8 * 0.01:.0%} of that at $T = 0.01$, but
    {curvature(0.05) * -8 * 0.05:.0%} at $T = 0.05$."""
)

# %% [markdown]
# ## How unequal are the pairs?
#
# Theorem 2 only says that $a \ne 1/4$. On the way, its proof (Appendix B) locates $a$ for low
# temperatures near $(4 - \sqrt6)/10 \approx 0.155$. As $T \to 0$ only the strongest rival matters,
# so the best $a$ makes the smallest lead as large as it can be. As in the paper, $r_2$ is the
# confusing relation and $r_3$ to $r_6$ are the mismatched ones. We let SymPy work out each rival's
# logit less the true one, from the neurons themselves.

# %%
x = sympy.Symbol("a", positive=True)
half = sympy.Rational(1, 2)
weight = [x, half - x, 0]  # on each example's subject and answer; the third pair gets nothing
# The paper's Table 1: the answers that each rival gives to the three subjects.
rivals = {2: (1, 0, 2), 3: (0, 2, 1), 4: (1, 2, 0), 5: (2, 0, 1), 6: (2, 1, 0)}


def logit(relation):
    return sum((weight[subject] + weight[answer]) ** 2 for subject, answer in enumerate(relation))


gaps = {j: sympy.expand(logit(relation) - logit((0, 1, 2))) for j, relation in rivals.items()}
printed = {
    2: -8 * x**2 + 4 * x - half,
    3: -3 * x**2 + 3 * x - 3 * half / 2,
    4: -7 * x**2 + 4 * x - 3 * half / 2,
    5: -7 * x**2 + 3 * x - half,
    6: -3 * x**2,
}
# The two strongest rivals are r2, which gains as a grows, and r6, which loses.
our_limit, paper_limit = (min(sympy.solve(d[2] - d[6], x)) for d in (gaps, printed))

# %% tags=["hide-input"]
lines = [
    "| rival | sends $s_1, s_2, s_3$ to | from the neurons | in Appendix B | difference |",
    "|---|---|---|---|---|",
]
for j, relation in rivals.items():
    formulas = map(sympy.latex, [gaps[j], printed[j], sympy.factor(gaps[j] - printed[j])])
    cells = [f"r_{j}", ", ".join(f"a_{answer + 1}" for answer in relation), *formulas]
    lines.append("| " + " | ".join(f"${cell}$" for cell in cells) + " |")
say("\n".join(lines))
say(
    f"""The rivals $r_2$ and $r_6$ are level at $a = {sympy.latex(our_limit)}$ by our formulas,
    and at $a = {sympy.latex(paper_limit)}$ by the printed ones."""
)

# %% [markdown]
# The confusing relation $r_2$ agrees, and the four mismatched ones do not. Each differs by $a^2$ or
# by $(\tfrac12 - a)^2$, which is exactly the last term of its logit in the paper's own Table 2: the
# half-match of the subject that is left without a partner. The appendix seems to have dropped it.
#
# To be sure that the slip is not ours, we minimise the loss over $a$ numerically, once with the
# closed form and once with the full transformer, which knows none of this algebra.

# %%
model = constructed_model(world, generator=seeded(seed, "embeddings")).to(device)


def by_formula(v):
    return relation_logits(world, prompt.subjects[0], prompt.answers[0, :2], v)


def by_transformer(v):
    scores = Positional(theta=v.log().clamp(min=-1e3), omega=v.new_zeros(7))
    return model.with_positional(scores).logits(model.tokens(prompt), model.relations)[0]


def best_a(logits_of, temperature):
    def log_odds_against(a):  # it rises with the loss, and does not round to zero
        logits = logits_of(pairwise(saddle.new_tensor(a)).to(device)) / temperature
        return (logits[1:] - logits[0]).logsumexp(0).item()

    return minimize_scalar(log_odds_against, bounds=(0, 0.25), options={"xatol": 1e-8}).x


optima = pd.DataFrame(
    {"T": T, "formula": best_a(by_formula, T), "transformer": best_a(by_transformer, T)}
    for T in (0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005)
).set_index("T")

# %% tags=["hide-input"]
fig, ax = figure()
ax.axhline(float(our_limit), color=COLORS["theory"], ls="--", label=f"our limit, {our_limit}")
ax.axhline(float(paper_limit), color=COLORS["control"], ls="--", label="Appendix B")
ax.plot(optima["formula"], color=COLORS["second variant"], label="best $a$, closed form")
ax.plot(optima["transformer"], "o", color=COLORS["transformer"], label="best $a$, transformer")
reached = torch.minimum(a, 0.5 - a).mean()
ax.plot(temperature, reached, "x", ms=11, color=COLORS["gradient descent"], label="Algorithm 1")
ax.set(xscale="log", xlabel="temperature $T$", ylabel="weight $a$ of the lighter pair")
ax.legend(loc="lower left")
show(
    fig,
    "The best weight against temperature. As the temperature falls it rises through the appendix's "
    "value of 0.155 and levels off at one sixth.",
)

# %% [markdown]
# Read from right to left. The optimum passes the appendix's value, and settles on $1/6$.

# %%
coldest = optima.loc[0.002, "transformer"]
ledger.claim(
    "saddle.limit",
    "As T goes to 0, the weight a of the lighter pair tends to (4 − √6)/10.",
    source="Huang et al., Appendix B, a step in a proof",
    criterion="At T = 0.002 the best a is within 0.003 of (4 − √6)/10.",
    checks=[within("best a", coldest, 0.003, of=(4 - math.sqrt(6)) / 10)],
    expected="fails",
    exact=True,
    erratum="The proof of Theorem 2 drops a term from the logits of the mismatched relations. With "
    "it the weight of the lighter pair tends to 1/6, not (4 − √6)/10, and the true relation's lead "
    "over them on the saddle is 1/8, not 3/16. The theorem itself is untouched.",
    setting="source",
    disclosure="The tolerance and the temperature were set after a trial had pointed to 1/6.",
)
say(
    f"""The same measurement is {abs(coldest - float(our_limit)):.4f} from
    ${sympy.latex(our_limit)}$. Formula and transformer differ by
    {(optima["formula"] - optima["transformer"]).abs().max():.0e} at most."""
)

# %% [markdown]
# ## What differs from the source
#
# - **The likely errata are inside proofs**, and change no stated result. Theorem 2 needs only that
#   the logits of $r_2$ and $r_6$ cross somewhere below $a = 1/4$. Exercise 3 derives the curvature.
# - **The constants are ours.** The theorem asks for steps of $\Theta(T^2)$ and infinitely many of
#   them. We take $100\,T^2$, because attention on EoS decays only like $1/t$.
# - **We keep the symmetry exact.** A rounding error is a perturbation too, and would spoil both
#   stage 1 and the control. With `both_orders` we average the gradient over both orders of the
#   examples. On paper that changes nothing here.
#
# ## Exercises
#
# **1. Easy.** At $a = 1/6$, by how much does the true relation lead? How low must $T$ be for a
# probability of 0.99?
#
# <details><summary>Solution</summary>
#
# Both $r_2$ and $r_6$ trail by $2a^2 = 1/18$, and the others by far more. The odds against the true
# relation are about $2e^{-1/(18T)}$, which is $1/99$ at $T = 1/(18 \log 198) \approx 0.0105$.
#
# </details>
#
# **2. Medium.** Make `nudge` a thousand times smaller. How much longer does the escape take?
#
# <details><summary>Solution</summary>
#
# The lean grows by the factor $1 + \eta\,\lvert\lambda\rvert$ a step, where $\lambda$ is the
# curvature. With $\eta = 0.25$ and $\lambda \approx -2.1$ that is about 1.5, so the delay is
# $\log 1000 / \log 1.5 \approx 17$ steps. This logarithm is why an invisible perturbation is
# enough.
#
# </details>
#
# **3. Hard.** Find the curvature along the way out at any temperature. When does the saddle turn
# into a minimum?
#
# <details><summary>Solution</summary>
#
# The second derivative of the loss is $(\mathbb E[l''] - l''(r^*))/T + \operatorname{Var}[l']/T^2$,
# under the model's own probabilities. The first part is exactly $-1/(8T)$. Only $r_3$ and $r_6$
# have a slope, $\pm 1/8$, so the second part is $p/(32T^2)$, where $p = 1/(4 + 2e^{1/(8T)})$ is the
# probability of one mismatched relation. The sum would be positive if $p > 4T$. That never happens,
# since $p < 1/6$, and below $T = 1/24$ it is under $e^{-1/(8T)}/2$, which is far less than $4T$. So
# it is a saddle at every temperature.
#
# </details>
#
# **4. In code.** Write the loss $L_1$. You may use `six_logits(v)`, which gives the six logits with
# the true relation's first. The check tries random scores at two temperatures.


# %%
def my_loss(theta, temperature):
    """For the six positional scores theta."""
    # Your code goes here.


def six_logits(v):
    return relation_logits(all_relations(3), torch.arange(3), torch.arange(2), v)


thetas = torch.randn(3, 6, generator=seeded(seed, "exercise"))
cases = [(theta, T) for theta in thetas for T in (0.05, 0.5)]
losses = [
    torch.nn.functional.cross_entropy(six_logits(theta.softmax(0)) / T, torch.tensor(0))
    for theta, T in cases
]
exercise = Exercise(cases, losses)
exercise.check(my_loss)


# %% tags=["solution"]
def solution(theta, temperature):
    return -(six_logits(theta.softmax(0)) / temperature).log_softmax(0)[0]


exercise.confirm(solution)

# %% [markdown]
# Knobs worth turning: `temperature`, `rate` and `nudge`. At `temperature = 0.02` the mismatched
# relations fade so early that little is left to drain the query and EoS, and stage 1 stops short of
# the saddle.
