# %% [markdown]
# # Checks: the fair ablations
#
# Small models with aids show [what an architecture can learn](../fair_ablations.ipynb). Here we strip
# one down further, ask where the paper's gaps could come from, and try two controls at its own size.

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
    run_experiment,
    simple_baselines,
)
from iclbook.lab import (
    COLORS,
    Run,
    above,
    at_least,
    at_most,
    by_profile,
    curves,
    figure,
    mark_published,
    mean_interval,
    points,
    published,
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
order = [name for name in order if name in gains["three tokens"]]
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
# and feed-forward layers. It takes linear attention and the model without feed-forward layers to
# errors of about 0.4 and 0.45, where the paper has 0.47 and 0.41, though both still keep most of
# their gain. So a lost mask can open gaps of about the published size. The only variant that stays at
# chance is the *complete* model without the aids. Under a fixed budget, a model that "cannot solve
# the task" may just be one that has not left the plateau yet. The table pairs each doubly changed
# variant with its fair twin.

# %% tags=["hide-input"]
three = errors["three tokens"].xs(15, level="shots", axis="columns")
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
# ## The recipe in the paper's text
#
# Figure 1 comes from the released code. Would its gaps appear in the experiment that the paper describes,
# the [written recipe](../trained_alignment.ipynb)? We train that at the paper's size: 20 layers of width
# 96, 1,500 steps of plain Adam at $10^{-4}$ on batches of 256, and no aids. Again we change one thing at a
# time.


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
    line marks one half. In the paper's own measure, the squared error, the seven variants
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
# and each variant can compute one. Six heads look like three as well.
#
# The two panels disagree about the rest. Five layers have a *lower* error than twenty, and so does
# the model without feed-forward layers, yet both rank worse. There is no contradiction. This loss does
# not ask for the target, which ranks worse than the controls do, and it depends on the prediction's
# length, which the cosine ignores.
#
# On this recipe, feed-forward layers may well matter. Without them the model finds the target's
# direction, but learns the ranking slowly, and is still catching up when the paper's training ends.
# Each of our three seeds keeps under half of the gain. Yet they differ so much that the interval of
# their mean reaches past one half.
#
# The claim holds these models to the criteria of [Figure 1](../ablations.ipynb), which are about the error.


# %%
def findings(error):
    """The checks of the four panels, from errors by variant and number of examples."""

    def ratio(variant, shots, against="full"):
        name = f"{variant} / {against}, after {shots} examples"
        return name, ratio_interval(error[variant, shots], error[against, shots])

    in_order = [above(*ratio("depth 5", 5, "depth 10"), 1), above(*ratio("depth 10", 5), 1)]
    return {
        "depth": [at_least(*ratio("depth 5", 15), 1.5), *in_order],
        "softmax": [at_least(*ratio("linear", 15), 1.3)],
        "several heads": [at_least(*ratio("1 head", shots), 1.3) for shots in (2, 5)],
        "feed-forward layers": [at_least(*ratio("no feed-forward", 15), 1.3)],
    }


found = findings(stacked(large, "errors").pivot_table("cosine", "seed", ["variant", "shots"]))
met = [part for part, checks in found.items() if all(check.met for check in checks)]
ledger.claim(
    "ablation.written",
    checks=[check for checks in found.values() for check in checks],
    partly=(f"for {' and '.join(met)}", [check for part in met for check in found[part]]),
    out_of_scope=nothing_to_lose(seed_gain),
    evidence=large,
)

# %% [markdown]
# ## Does a shallow model only need longer?
#
# If depth only shortens the wait on the plateau, then five layers should match twenty, given time. We
# train the released recipe's five layers for three times the authors' budget, and hold them against
# twenty layers at the usual 3,000 steps. A model that still sat on the plateau would come close in error
# too. So we also ask that both read the rewards: random ones must at least double their error.


# %%
def caught_up(shallow, deep):
    """The claim's checks and scope, from errors after 15 examples with a column for each noise."""
    harm, harm_to_deep = (ratio_interval(error[1], error[0]) for error in (shallow, deep))
    checks = [
        at_most("error, 5 layers / 20 layers", ratio_interval(shallow[0], deep[0]), 1.2),
        at_least("error of 5 layers, random / true rewards", harm, 2),
    ]
    idle = None if harm_to_deep.low >= 2 else "random rewards do not double the error of 20 layers"
    return {"checks": checks, "out_of_scope": idle}


waiting = [RUNS["released-5-layers-longer"], RUNS["released-full"]]
if profile == "paper":
    waiting = [run.but(seed=seeds) for run in waiting]
longer, deep = (run.rows(device, live=profile == "paper") for run in waiting)

unit = "seed" if longer["errors"].seed.nunique() > 1 else "test_set"
shallow_error, deep_error = (
    rows.query("shots == 15").pivot_table("cosine", unit, "noise")
    for rows in (longer["errors"], deep["errors"])
)
ledger.claim("ablation.patience", **caught_up(shallow_error, deep_error), evidence=[longer, deep])

# %% tags=["hide-input"]
last_step = longer["losses"].step.max()
drawn = [longer["earlier_errors"], longer["errors"].assign(step=last_step)]
drawn = pd.concat(drawn, ignore_index=True).query("noise == 0 and shots in (2, 5, 15)")
drawn = drawn.groupby(["shots", "step", unit], as_index=False).cosine.mean()
twenty = deep["errors"].query("noise == 0 and shots in (2, 5, 15)").groupby("shots").cosine.mean()
five = published("Wang 1c").query("series == '5 layers' and x in (2, 5, 15)")
colors = {2: COLORS["variant"], 5: COLORS["baseline"], 15: COLORS["transformer"]}
fig, ax = figure(height=3.8)
for n, color in colors.items():
    style = {"color": color, "marker": ".", "label": f"after {n} examples"}
    curves(ax, drawn[drawn.shots == n], "step", "cosine", legend=False, **style)
    ax.axhline(twenty[n], color=color, ls="-.", lw=1)
ax.plot([], [], color=COLORS["theory"], ls="-.", lw=1, label="20 layers at step 3,000")
mark_published(ax, five.assign(series=five.x, x=2500), colors)
ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
ax.set(xlabel="training step of the 5 layers", ylabel="error, 1 − cosine", ylim=(0.2, 1.03))
fig.legend(loc="outside lower center", ncols=2)
drawn = {
    "ours, 5 layers": drawn,
    "ours, 20 layers": twenty.reset_index().assign(step=3000),
    "published, 5 layers": pd.DataFrame({"shots": five.x, "step": 2500, "cosine": five.theirs}),
}
show(
    fig,
    "The error of five layers after 2, 5 and 15 examples against the training step, with level "
    "lines for twenty layers and open markers for the paper's five.",
    pd.concat(drawn, names=["model"])
    .reset_index("model")
    .rename(columns={"shots": "examples", "cosine": "error"}),
)
ends = drawn["ours, 5 layers"].groupby(["step", "shots"]).cosine.mean()[last_step]
say(
    f"""After {last_step:,} steps, five layers have errors of {" / ".join(ends.map("{:.2f}".format))} after
    2 / 5 / 15 examples. Twenty layers have {" / ".join(twenty.map("{:.2f}".format))}, and the paper's five
    {" / ".join(five.theirs.map("{:.2f}".format))}. The claim gets the verdict
    **{ledger.verdict("ablation.patience")}**."""
)

# %% [markdown]
# This is a weak test of the paper's gap. After 15 examples, our five layers
# [had closed it](../ablations.ipynb) within the usual 3,000 steps, so the longer run can only show
# whether they keep that level, and whether they gain on twenty layers after fewer examples. It cannot
# show that the authors' own run would have caught up.
#
# ## What differs from the source
#
# - **Seeds at the paper's size.** The written recipe has three. The longer run has one, and its
#   intervals are over test tasks. The `paper` profile gives both five. It needs a GPU, and we have not run it.
# - **Precision.** The written recipe's first seed multiplied in bfloat16, and the other large models in
#   float32.
# - **Our small variants without a mask change nothing else.** The released ones are separate models with
#   PyTorch's default initialisation, and the one without feed-forward layers also normalises its
#   residual stream after every block. Starting on short tasks may also cost a model more when it
#   has no mask, since the tokens that it sees at a position keep changing as the tasks grow. So the
#   size of that gap is specific to our training.
