# %% [markdown]
# # Checks: the ablations
#
# Small models with aids show [what an architecture can learn](../ablations.ipynb). Here we strip one
# down further, ask where the paper's gaps could come from, and judge its four findings at its own size.

# %%
from dataclasses import replace

import pandas as pd

from iclbook.alignment import (
    RUNS,
    Experiment,
    Setup,
    confounded_variants,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    released_variants,
    run_experiment,
    simple_baselines,
)
from iclbook.lab import (
    COLORS,
    Run,
    by_profile,
    curves,
    figure,
    mean_interval,
    points,
    ratio_interval,
    say,
    show,
    show_source,
    show_table,
)

# %% [markdown]
# ## All four ablations at once
#
# The chapter's formula, $\hat y \propto \sum_i (r_i - \frac12)\, y_i$, predicts that one layer with one
# linear head, and nothing else, can do the task with one token to an example, and not with three. We
# train this *stripped-down model* in both layouts.


# %%
def train_stripped(run, setup, tasks, device):
    variants = {name: replace(setup, tokens_per_example=n) for name, n in layouts.items()}
    experiment = Experiment(variants=variants, seeds=[run], tasks=tasks)
    return run_experiment(experiment, device=device)["errors"]


steps = by_profile(profile, smoke=10, laptop=600, paper=6000)
parts = {"layers": layers, "heads": 1, "attention": attention, "feed_forward": False}
setup = Setup(recipe="released", width=24, steps=steps, lr=lr, **parts)
stripped = Run(
    "ablations-stripped",
    train_stripped,
    {"run": seeds},
    settings={"setup": setup, "tasks": 256},
    tiny={"run": [1], "setup": replace(setup, width=6, steps=21, batch=2), "tasks": 3},
    tolerance=0.1,  # with three tokens, another processor's rounding grows to 0.04
)
bare_runs = stripped.rows(device)["rows"]

# %% tags=["hide-input"]
drawn = pd.concat(
    [
        bare_runs.query("shots >= 2").assign(method=lambda rows: "trained, " + rows["variant"]),
        by_descent.assign(method="gradient descent"),
        by_formula.assign(method="the formula"),
    ],
    ignore_index=True,
).rename(columns={"shots": "examples", "cosine": "error"})[["method", "seed", "examples", "error"]]
colors = {f"trained, {layout}": color for layout, color in palette.items()}
colors |= {"gradient descent": COLORS["gradient descent"], "the formula": COLORS["theory"]}
fig, ax = figure(height=3.5)
for method, rows in drawn.groupby("method", sort=False):
    line = "--" if method == "the formula" else "-"
    curves(ax, rows, "examples", "error", color=colors[method], ls=line, label=method)
ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
ax.set(xlabel="examples seen", ylabel="error, 1 − cosine", ylim=(0, 1.1), xticks=[2, 5, 10, 15, 19])
ax.legend(loc="lower left", ncols=3, columnspacing=1)
show(
    fig,
    "Error against the number of examples for one layer with one linear head. With one token per "
    "example it comes close to gradient descent, near 0.3. With three tokens it stays far higher.",
    drawn,
)

# %% tags=["hide-input"]
bare = bare_runs.query("shots == 15").pivot(index="seed", columns="variant", values="cosine")
say(
    f"""Bands are 95% intervals over {runs} trained models. After 15 examples the stripped-down model
    has an error of {mean_interval(bare["one token"]):.2f} with one token to an example, and
    {mean_interval(bare["three tokens"]):.2f} with three."""
)

# %% [markdown]
# ## Where could the gaps come from?
#
# We stay with three tokens to an example, and add the *second changes* that the released code makes
# along with an ablation: a lost causal mask, or a width that follows the number of heads. The variant
# "unaided" is the full model without the aids, such as short tasks at first, that help our small models
# to leave their early plateau at chance.

# %% tags=["hide-input"]
show_source(confounded_variants)

# %% tags=["hide-input"]
order = ["full", "1 head", "1 head, narrow", "6 heads", "6 heads, wide", "no mask", "linear"]
order += ["linear, no mask", "no feed-forward", "no feed-forward, no mask", "unaided"]
order = [name for name in order if name in errors["three tokens"]]
compare(
    order,
    ["three tokens"],
    "Error and ranking loss with the released code's second changes. One narrow head is much worse "
    "than one head at full width, every variant without a mask is worse than with it, and the "
    "unaided model is at chance.",
)
if "unaided" in order:
    unaided = share_of_gain(gains["three tokens"], "unaided")
    say(f"The gain can detect a failure: the unaided model keeps a share of {unaided:.2f}.")

# %% [markdown]
# Here gaps appear, with wide intervals. One head does badly when it is also narrow (width 16 here,
# where the paper's has 32). Losing the mask hurts every model, including the one that keeps softmax
# and feed-forward layers, though linear attention and the model with no feed-forward layers still
# keep most of their gain. So at our scale the mask alone does not reproduce the paper's two
# failures. What does stay at chance is the *complete* model without the aids. So under a fixed
# budget, a model that "cannot solve the task" may just be one that has not left the plateau yet.
# The table pairs each doubly changed variant with its fair twin.

# %% tags=["hide-input"]
three = errors["three tokens"]
pairs = [("1 head, narrow", "1 head"), ("6 heads, wide", "6 heads"), ("no mask", "full")]
pairs += [(f"{name}, no mask", name) for name in ("linear", "no feed-forward")]
show_table(
    pd.DataFrame(
        {
            "variant": changed,
            "against": fair,
            "ratio of errors": f"{ratio_interval(three[changed], three[fair]):.2f}",
        }
        for changed, fair in pairs
    )
)

# %% [markdown]
# ## At the paper's size
#
# The paper's four findings are about what its own model did learn, so we judge them on that: 20 layers
# of width 96, 1,500 steps of plain Adam at $10^{-4}$ on batches of 256, and no aids. We take the
# experiment as the paper describes it, which is the [written recipe](../trained_alignment.ipynb), and
# again change one thing at a time.


# %%
def stacked(evidence, table):
    return pd.concat([rows[table] for rows in evidence], ignore_index=True)


if profile == "paper":
    at_source_size = RUNS["source-written"].but(seed=seeds, noises=(0.0,), test_sets=10)
    large = [at_source_size.rows(device, live=True)]
else:
    large = [
        RUNS[name].rows(device) for name in ("written-ablations", "written-ablations-repeated")
    ]

# %% tags=["hide-input"]
tested = stacked(large, "errors").query("shots == 15")
untrained = []
for labels in tested[["seed", "test_set"]].drop_duplicates().to_dict("records"):
    tasks = held_out_tasks("written", labels["test_set"])
    mean = simple_baselines(tasks, [15])["mean response"]
    for name, guess in {"mean response": mean, "the target": tasks.targets[:, None]}.items():
        row = labels | {
            "variant": name,
            "ranking": ranking_losses("written", guess, tasks, [15]).item(),
        }
        untrained.append(prediction_errors(guess, tasks, [15]).assign(**row))
tested = pd.concat([tested, *untrained], ignore_index=True)

large_error, large_loss = (
    tested.pivot_table(measure, ["seed", "test_set"], "variant")
    for measure in ("cosine", "ranking")
)
best_blind = large_loss[["no rewards", "mean response"]].mean().idxmin()
large_gain = large_loss.rsub(large_loss[best_blind], axis="index")
seed_error, seed_gain = (table.groupby("seed").mean() for table in (large_error, large_gain))
shares = seed_gain.div(seed_gain["full"], axis="index")
at_size = criteria(large_error, large_gain, "depth 5", "full")

# %% tags=["hide-input"]
order = ["full", "depth 10", "depth 5", "6 heads", "1 head", "no feed-forward", "linear"]
colors = dict.fromkeys(order, COLORS["transformer"])
colors |= dict.fromkeys(["no rewards", "mean response"], COLORS["control"])
drawn = pd.DataFrame(
    {"error": seed_error[list(colors)].stack(), "share": shares[list(colors)].stack()}
)
drawn = drawn.dropna().reset_index()
fig, axes = figure(2, height=3.8, sharey=True)
for ax, measure in zip(axes, ["error", "share"], strict=True):
    style = {"order": list(colors), "hue": "variant", "palette": colors}
    points(ax, drawn, measure, "variant", markersize=4, **style)
axes[0].set(xlabel="error after 15 examples", ylabel="", xlim=(0, None))
axes[1].axvline(0.5, color=COLORS["theory"], ls="--", lw=1)
axes[1].set(xlabel="share of the full model's gain")
show(
    fig,
    "Seven variants at the paper's size all have a mean error under 0.04. In ranking loss, only the "
    "one without feed-forward layers keeps under half of the full model's gain, and its interval "
    "reaches past one half.",
    drawn,
)

# %% tags=["hide-input"]
squared = tested.groupby("variant")["squared"].mean()[order]
training = stacked(large, "losses").pivot_table("loss", "step", "variant")
lag = training["no feed-forward"] - training["full"]
halfway, end = lag.index[len(lag) // 2 - 1], lag.index[-1]
say(
    f"""Bars are 95% intervals over {len(shares)} training seeds.
    Gains count from the better of the two orange controls, which ignore the rewards, and the dashed
    line is our criterion of one half. In the paper's own measure, the squared error, the seven variants
    lie between {squared.min():.3f} and {squared.max():.3f}.

    The ranking loss is {large_loss["full"].mean():.2f} for the full model, {large_loss[best_blind].mean():.2f} for
    the better control, and {large_loss["the target"].mean():.2f} for the target itself. Without feed-forward layers the training
    loss is {lag[halfway]:.2f} above the full model's at step {halfway}, and {lag[end]:.2f} at step {end}.
    Seed by seed, that variant keeps {", ".join(f"{share:.0%}" for share in shares["no feed-forward"])} of the gain."""
)

# %% [markdown]
# No variant collapses. A blind guess has an error of 1, and every model is well below even
# the controls. One head does as well as three, and linear attention has nearly the same error, with
# about two thirds of the gain. The likely cause is that
# [a weighted average](../aligner_inside.ipynb) does this task,
# and each variant can compute one. Six heads look like three as well, though three seeds are too few
# to put them within the 20% that our criterion asks for.
#
# The two panels disagree about the rest. Five layers have a *lower* error than twenty, and so does
# the model without feed-forward layers, yet both rank worse. There is no contradiction. This loss does
# not ask for the target, which ranks worse than the controls do, and it depends on the prediction's
# length, which the cosine ignores.
#
# On this recipe, feed-forward layers may well matter. Without them the model finds the target's
# direction, but learns the ranking slowly, and is still catching up when the paper's training ends.
# Each of our three seeds keeps under half of the gain. Yet they differ so much that the interval of
# their mean reaches past one half, which leaves the claim undecided.

# %%
idle = nothing_to_lose(large_gain)
for finding, checks in at_size.items():
    ledger.claim(f"ablation.{finding}", checks=checks, out_of_scope=idle, evidence=large)

# %% [markdown]
# ## The variants as released
#
# The paper's plots come from its code, and not from the recipe in its text. So one question is left:
# do its own variants, with all their second changes, fail at its own size? Of the variants below, we
# judge linear attention and the model without feed-forward layers. The rest follow in the next section.

# %% tags=["hide-input"]
show_source(released_variants)

# %%
ablated = ["linear", "no feed-forward"]
own = [RUNS[f"released-{name}"] for name in ("20-layers", "linear", "no-feed-forward")]
if profile == "paper":
    sizes = {"seed": seeds, "noises": (0.0, 1.0), "test_sets": 10, "noisy_test_sets": None}
    own = [run.but(**sizes) for run in own]
own = [run.rows(device, live=profile == "paper") for run in own]
own_errors = stacked(own, "errors").query("noise == 0")

weighted = own_errors.assign(loss=own_errors["ranking"] * own_errors["shots"] / sum(ranked))
own_gain = blind_loss - weighted.pivot_table("loss", ["seed", "test_set"], "variant", "sum")

# %% tags=["hide-input"]
roles = {"full": "transformer", "linear": "baseline", "no feed-forward": "variant"}
style = {"hue": "variant", "palette": {name: COLORS[role] for name, role in roles.items()}}
training = stacked(own, "losses")
testing = own_errors.query("shots >= 2").rename(columns={"shots": "examples", "cosine": "error"})
testing = testing[["variant", "seed", "test_set", "examples", "error"]]
lines = pd.DataFrame({"variant": ["chance", "mean response"], "loss": [CHANCE_LOSS, mean_loss]})
fig, axes = figure(2, height=3.4)
curves(axes[0], training, "step", "loss", legend=False, **style)
curves(axes[1], testing, "examples", "error", **style)
axes[0].axhline(CHANCE_LOSS, color=COLORS["chance"], ls=":")
axes[0].axhline(mean_loss, color=COLORS["control"], ls="--", lw=1)
axes[1].axhline(1, color=COLORS["chance"], ls=":")
axes[0].set(xlabel="training step", ylabel="ranking loss")
axes[1].set(xlabel="examples seen", ylabel="error, 1 − cosine", ylim=(0, 1.1))
axes[1].set(xticks=[2, 5, 10, 15, 19])
axes[1].legend(title=None, loc="upper right", bbox_to_anchor=(1, 0.88))
show(
    fig,
    "The full model's training loss falls from the start. Both variants settle just above the loss of "
    "the mean response. Linear attention stays there, and the model without feed-forward layers drops "
    "to the full model's level after 1,700 steps. All three end with an error between 0.28 and 0.35.",
    pd.concat([training, testing, lines]),
)

# %% [markdown]
# On the left is the training loss. Dotted lines mark chance, and the dashed line is the mean response.
# Both variants settle on a plateau just above it. For more than half of its training, the model without
# feed-forward layers looks like the paper's failure. Then it leaves, and catches up within a few hundred
# steps. At the 1,500 steps of the paper's text, it has not learned. Linear attention never leaves.
#
# On the right, both variants are as good after two examples as after nineteen. This is the lost mask at
# work: every prediction can read the whole task, later examples included. The error also makes linear
# attention look nearly as good as the others. Has it learned anything about the rewards? We replace
# them all with random numbers, and measure the error after 15 examples again.

# %% tags=["hide-input"]
after_15 = stacked(own, "errors").query("shots == 15 and noise in (0, 1)")
shared_sets = after_15.pivot_table("cosine", "test_set", ["variant", "noise"]).dropna()
by_rewards = shared_sets.mean().unstack("noise")
by_rewards.columns = ["error, true rewards", "error, random rewards"]
show_table(by_rewards.map("{:.3f}".format).reset_index())

# %% [markdown]
# Random rewards mislead the two models that use them, and make no difference to linear attention. It
# ignores the rewards, and owes its low error to the responses alone, as the mean response does.

# %%
checks = [keeps_under_half(own_gain, name) for name in ablated]
idle, evidence = nothing_to_lose(own_gain), [*own, small["no rewards"]]
ledger.claim("ablation.as-released", checks=checks, out_of_scope=idle, evidence=evidence)

# %% [markdown]
# So half of the claim holds: the released linear attention fails, as the paper reports. That does not
# yet convict the missing softmax. This variant also loses the mask, starts from other weights and sums
# over its tokens, and our linear models without those changes keep most of the gain. It may also
# just be slow, like the variant that shared its plateau.
#
# The claim fails on that other variant, which does not show that the authors' plot is wrong. The time
# spent on a plateau can depend on the seed, and their run may have stayed there to the end. It does
# show that this architecture can learn the task within their budget.
#
# ## Depth and heads, as released
#
# The claims on depth and heads above are judged on the written recipe. These models follow the
# released one, under one seed each, and no verdict rests on them. The authors' evaluation loads the
# state of step 2,500, so we test there too. Their values are read from Figures 1c and 1e, to ±0.01.

# %% tags=["hide-input"]
theirs = {
    "5 layers": (0.77, 0.65, 0.53),
    "10 layers": (0.71, 0.37, 0.31),
    "1 head": (0.90, 0.52, 0.33),
}
lines = []
for name, published in theirs.items():
    tables = RUNS[f"released-{name.replace(' ', '-')}"].rows(device)
    found = {"theirs": published}
    for label, table in [("ours, step 2,500", "earlier_errors"), ("ours, step 3,000", "errors")]:
        found[label] = tables[table].query("noise == 0").groupby("shots").cosine.mean()[[2, 5, 15]]
    shown = {label: " / ".join(f"{x:.2f}" for x in three) for label, three in found.items()}
    lines.append({"error after 2 / 5 / 15 examples": name, **shown})
show_table(pd.DataFrame(lines))

# %% [markdown]
# These models too start on the plateau of the mean response, and their errors depend on when they leave
# it. Five and ten layers leave by the middle of training, and end alike: close to the paper's ten
# layers from five examples on, and far below its five. One head leaves
# only near the end, which is why its two columns differ so much.
#
# ## What differs from the source
#
# - **Seeds at the paper's size.** The written recipe has three, and the released recipe one. The
#   `paper` profile runs both at full size under five seeds. It needs a GPU, and we have not run it.
# - **Precision.** The written recipe's first seed multiplied in bfloat16, and the other large models in
#   float32.
# - **Our sequences end at the last query.** The released code appends a twentieth response and reward,
#   which no prediction ranks, and which only a model without a mask could read.
# - **Our code is our own.** Given the same weights and tasks in float64, our model and the authors'
#   classes agree to 3e-6 in their outputs, and to 2e-5 after a step of Adam. That gap is their
#   approximate GELU. Their maps in and out start with random biases, and our full model's with zeros.
# - **Our small variants without a mask change nothing else.** The released ones are separate models with
#   PyTorch's default initialisation, and the one without feed-forward layers also normalises its
#   residual stream after every block. Starting on short tasks may also cost a model more when it
#   has no mask, since the tokens that it sees at a position keep changing as the tasks grow. So the
#   size of that gap is specific to our training.
