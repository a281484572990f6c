# %% [markdown]
# # Which parts of a transformer does alignment need?
#
# The construction for the Plackett-Luce loss uses many layers, softmax attention, three heads and
# feed-forward layers. Wang et al. take each of these away from a trained model, see it fail, and
# conclude that practice needs what the proof needs. Such an *ablation* is only as good as what it
# holds fixed, so we change one thing at a time, first in small models and then at the paper's size.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
layers = 1  # of the stripped-down model; in [1, ∞)
attention = "linear"  # its attention; in {linear, summed, softmax}
lr = 0.005  # its largest step size; in (0, ∞)
runs = 0  # independent runs (0: the profile's); in [2, ∞) or 0

# %%
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import seaborn as sns

from iclbook.alignment import (
    Experiment,
    Setup,
    ablation_variants,
    confounded_variants,
    gradient_descent,
    held_out_tasks,
    prediction_errors,
    ranking_losses,
    released_variants,
    run_experiment,
    simple_baselines,
    source_setup,
)
from iclbook.lab import (
    COLORS,
    Ledger,
    at_least,
    at_most,
    below,
    by_profile,
    curves,
    figure,
    load_recording,
    mean_interval,
    pick_device,
    points,
    ratio_interval,
    recorded_sweep,
    say,
    seeded,
    show,
    show_source,
    show_table,
)

ledger = Ledger("ablations", profile, seed)
device = pick_device(device)
runs = runs or by_profile(profile, smoke=2, laptop=5, paper=5)
steps = by_profile(profile, smoke=10, laptop=600, paper=6000)
seeds = range(seed * runs, (seed + 1) * runs)
layouts = {"one token": 1, "three tokens": 3}
palette = {"one token": COLORS["second variant"], "three tokens": COLORS["transformer"]}

# %% [markdown]
# ## The setting
#
# We use the released recipe of [the last chapter](trained_alignment.ipynb), the one behind the
# authors' saved results. A task's responses $y_i = r_i\, Wx + (1 - r_i)\, W^- x$ lie on a line from
# a distractor to the target. We measure the error $1 - \cos(\hat y, Wx)$ after 15 examples: chance
# is 1, and a model that ranks well scores about 0.3. But so does the mean response, which ignores
# the rewards. So we measure a model's *gain* in the ranking loss that it was trained on: how far it
# gets below the best predictor that we have among those that ignore the rewards.
#
# The paper's Figure 1 (c to f) reports four failures. In the released code, none of them is
# quite the one change that its name says:
#
# | Ablation | The paper's finding | What else changes |
# |---|---|---|
# | 5 layers instead of 20 | much worse | the released configuration named for 5 layers has 10 |
# | Linear attention | can hardly solve the task | the causal mask is lost |
# | 1 head instead of 3 | struggles; 4 or 6 add nothing | the width is 32 for each head |
# | No feed-forward layers | does not learn | the causal mask is lost |
#
# There is also the *layout*. The theory packs an example into one token $(x, y_i, r_i)$, and the
# code spreads it over three.
#
# ## How little could be enough?
#
# A construction shows that some parts suffice for one algorithm. The task may have an easier one.
# Weight each response by its centred reward, and average:
#
# $$
# \hat y = \frac1n \sum_{i \le n} \left(r_i - \tfrac12\right) y_i
# \;\longrightarrow\; \operatorname{Cov}(r, y) = \tfrac1{12} \left(Wx - W^- x\right).
# $$
#
# This points towards the target and away from the distractor, just as the ranking loss likes. And
# it is *one head of linear attention*, with a constant query, the key $r_i - \frac12$ and the value
# $y_i$.
#
# But key and value must come from the same token. With three tokens to an example, a reward sits
# beside its response, and an earlier layer has to bring the two together. So we predict that one
# stripped-down layer can do the task in one layout, and not in the other. Let us train it, with all
# four ablations at once.

# %%
stripped = Setup(
    recipe="released",
    layers=layers,
    heads=1,
    attention=attention,
    feed_forward=False,
    width=24,
    steps=steps,
    lr=lr,
)
variants = {name: replace(stripped, tokens_per_example=n) for name, n in layouts.items()}


def train_stripped(run):
    return run_experiment(Experiment(variants=variants, seeds=[run]), device=device)["errors"]


bare_runs, _ = recorded_sweep("ablations-stripped", train_stripped, {"run": seeds}, fresh=1)

shots, by_formula, by_descent = [2, 3, 5, 7, 10, 15, 19], [], []
for test_set in seeds:
    tasks = held_out_tasks("released", test_set).to(device)
    sums = ((tasks.rewards[..., None] - 0.5) * tasks.responses).cumsum(1)
    by_formula.append(prediction_errors(sums[:, [n - 1 for n in shots]], tasks, shots))
    descent = gradient_descent("released", tasks, shots, seeded(seed, "start", test_set))
    by_descent.append(prediction_errors(descent, tasks, shots))
by_formula, by_descent = pd.concat(by_formula), pd.concat(by_descent)

# %% tags=["hide-input"]
fig, ax = figure(height=3.5)
for layout, rows in bare_runs.query("shots >= 2").groupby("variant"):
    curves(ax, rows, "shots", "cosine", color=palette[layout], label=f"trained, {layout}")
curves(
    ax, by_descent, "shots", "cosine", color=COLORS["gradient descent"], label="gradient descent"
)
ax.plot(by_formula.groupby("shots")["cosine"].mean(), "--", c=COLORS["theory"], label="the formula")
ax.axhline(1, color=COLORS["chance"], ls=":", label="chance")
ax.set(xlabel="examples seen", ylabel="error, 1 − cosine", ylim=(0, 1.1), xticks=[2, 5, 10, 15, 19])
ax.legend(loc="lower left", ncols=3, columnspacing=1)
show(
    fig,
    "Error against the number of examples for one layer with one linear head. With one token per "
    "example it comes close to gradient descent, near 0.3. With three tokens it stays far higher.",
)

# %% tags=["hide-input"]
bare = bare_runs.query("shots == 15").pivot(index="seed", columns="variant", values="cosine")
descent_error = by_descent.query("shots == 15")["cosine"].mean()
say(
    f"""Bands are 95% intervals over {runs} trained models. After 15 examples the stripped-down model
    has an error of {mean_interval(bare["one token"]):.2f} with one token to an example, and
    {mean_interval(bare["three tokens"]):.2f} with three. Gradient descent has {descent_error:.2f}."""
)

# %% [markdown]
# ## One thing at a time
#
# Now the ablations proper, from recorded runs. The full model has 3 layers, 3 heads and width 48,
# and these are its variants:

# %% tags=["hide-input"]
show_source(ablation_variants)

# %% [markdown]
# An ablated model should not lose merely because the step size suits the full one. So each variant
# first tries three step sizes, keeps the best on separate validation tasks, and is then trained
# under five fresh seeds. All variants of a seed see the same training and test tasks.

# %%
if profile == "paper":
    evidence, grids = "live", {}
    for layout, tokens in layouts.items():
        full = replace(source_setup("released"), tokens_per_example=tokens)
        variants = ablation_variants(full, depths=(5, 10, 15))
        blind = {"no rewards": replace(full, sees_rewards=False)}
        variants |= confounded_variants(full) if tokens == 3 else blind
        experiment = Experiment(variants=variants, seeds=seeds, step_sizes=(3e-5, 1e-4, 3e-4))
        grids[layout] = run_experiment(experiment, device=device)
    full_depth, setting = full.layers, "source"
    blind = grids["one token"]["models"].query("variant == 'no rewards' and seed >= 0")
else:
    evidence, full_depth, setting = "recorded", 3, "scaled"
    blind = load_recording("ablations-no-rewards").tables["models"]
    grids = {
        "one token": load_recording("ablations-one-token").tables,
        "three tokens": load_recording("ablations-three-tokens").tables,
    }

results = pd.concat(
    tables["errors"].query("shots == 15").merge(tables["models"]).assign(layout=layout)
    for layout, tables in grids.items()
).reset_index(drop=True)
errors, losses = (
    {
        layout: rows.pivot(index="seed", columns="variant", values=measure)
        for layout, rows in results.groupby("layout")
    }
    for measure in ("cosine", "validation_loss")
)
depths = {name: int(name.split()[1]) for name in errors["one token"] if name.startswith("depth")}
by_depth = sorted([*depths, "full"], key=lambda name: depths.get(name, full_depth))

# As in training, the prediction after n examples counts for the n responses that it ranks.
ranked = range(1, 20)
CHANCE_LOSS = sum(math.lgamma(n + 1) for n in ranked) / sum(ranked)  # equal scores cost log n!
by_mean = []
for test_set in range(10):
    tasks = held_out_tasks("released", test_set)
    mean = simple_baselines(tasks, ranked)["mean response"]
    by_mean.append(np.average(ranking_losses("released", mean, tasks, ranked), weights=ranked))
mean_loss = np.mean(by_mean)
blind_loss = min(CHANCE_LOSS, mean_loss, blind["validation_loss"].mean())


# %% tags=["hide-input"]
def compare(order, shown):
    """The error and the ranking loss of each variant: its seeds, their mean and its interval."""
    rows = results[results["variant"].isin(order) & results["layout"].isin(shown)]
    fig, axes = figure(2, height=1.2 + 0.4 * len(order), sharey=True)
    style = {"order": order, "hue": "layout", "palette": palette}
    for ax, measure in zip(axes, ["cosine", "validation_loss"], strict=True):
        dots = {"dodge": True, "jitter": False, "size": 3, "alpha": 0.5, "legend": False}
        sns.stripplot(rows, x=measure, y="variant", ax=ax, **dots, **style)
        means = {"dodge": 0.4 * (len(shown) > 1), "markersize": 4, "linewidth": 1.5}
        points(ax, rows, measure, "variant", legend=ax is axes[0], **means, **style)
    axes[0].axvline(descent_error, color=COLORS["gradient descent"], lw=1, label="gradient descent")
    axes[0].axvline(1, color=COLORS["chance"], ls=":", label="chance")
    axes[1].axvline(CHANCE_LOSS, color=COLORS["chance"], ls=":")
    axes[0].set(xlabel="error after 15 examples", ylabel="", xlim=(0, 1.2))
    axes[1].set(xlabel="ranking loss")
    axes[0].get_legend().remove()
    fig.legend(loc="outside lower center", ncols=4)
    return fig


show(
    compare([*by_depth, "linear", "1 head", "6 heads", "no feed-forward"], list(layouts)),
    "Error and ranking loss of eight variants in both layouts. Nearly all lie at the error of "
    "gradient descent, about 0.3. The exception is one layer with three tokens per example.",
)

# %% [markdown]
# Small dots are single models, and bars are 95% intervals. The right panel shows the loss that the
# models were trained on, here on validation tasks. It is the finer measure, because the error stops
# at about 0.3 however well a model ranks.
#
# With one token to an example, nothing that we remove makes a visible difference. With three, a
# single layer suffers, though far more under some seeds than others. So a whole layer can do in
# part what our one linear head could not, and a second layer closes the gap. Linear attention, one
# head and no feed-forward layers each cost little: their models still end near gradient descent,
# far from chance.
#
# ## The verdict
#
# We turn the paper's four findings into numbers, and ask our small models for them in both layouts.


# %%
def paired(table, *names):
    """Variants' results under each seed that has them all; if only one has, on each test set."""
    complete = table[list(names)].dropna()
    by_seed = complete.groupby("seed").mean()
    rows = by_seed if len(by_seed) > 1 else complete
    return [rows[name] for name in names]


def share_of_gain(gain, variant):
    kept, whole = paired(gain, variant, "full")
    return mean_interval(kept / whole)


def keeps_under_half(gain, variant):
    return below(f"share of the gain, {variant}", share_of_gain(gain, variant), 0.5)


def criteria(error, gain, shallowest, deepest):
    """The checks of the four findings, from tables with a column for each variant."""

    def ratio(first, second):
        return ratio_interval(*paired(error, first, second))

    return {
        "depth": [at_least("shallowest / deepest", ratio(shallowest, deepest), 1.5)],
        "softmax": [keeps_under_half(gain, "linear")],
        "heads": [
            at_least("1 head / 3 heads", ratio("1 head", "full"), 1.5),
            at_most("6 heads / 3 heads", ratio("6 heads", "full"), 1.2),
            at_most("3 heads / 6 heads", ratio("full", "6 heads"), 1.2),
        ],
        "ffn": [keeps_under_half(gain, "no feed-forward")],
    }


def nothing_to_lose(*gains):
    """An ablation says nothing if the full model has not learned to use the rewards either."""
    learned = all(mean_interval(*paired(gain, "full")).low > 0 for gain in gains)
    return None if learned else "the full model does not beat a predictor that ignores the rewards"


new_gain = (
    "We first measured gains in 1 − cosine, and changed the measure with the results in view."
)
new_control = "We added the mean response to the controls on finding that it ranks best among them."
gated = "With the results in view, we added the condition that the full model itself must gain."
gains = {layout: blind_loss - losses[layout] for layout in layouts}
found = {
    layout: criteria(errors[layout], gains[layout], by_depth[0], by_depth[-1]) for layout in layouts
}
ledger.claim(
    "ablation.confounds",
    "The paper's four gaps remain when mask, width and token layout are held equal.",
    source="ours",
    criterion="In both layouts: the shallowest model has at least 1.5 times the error of the "
    "deepest; one head has at least 1.5 times the error of three, and six are within 1.2 times of "
    "three; linear attention, and a model without feed-forward layers, each gain under half of what "
    "the full model gains, in ranking loss, over the best predictor that ignores rewards.",
    checks=[
        replace(check, name=f"{layout}: {check.name}")
        for layout in layouts
        for checks in found[layout].values()
        for check in checks
    ],
    out_of_scope=nothing_to_lose(*gains.values()),
    expected="fails",
    headline=True,
    evidence=evidence,
    setting=setting,
    disclosure=f"{new_gain} {new_control} {gated}",
)

# %% tags=["hide-input"]
say(
    f"""Without the rewards, a trained model has a loss of {blind["validation_loss"].mean():.3f}, the
    mean response {mean_loss:.3f}, and equal scores for all responses {CHANCE_LOSS:.3f}. Gains count
    from the lowest of the three."""
)
if "unaided" in errors["three tokens"]:
    unaided = share_of_gain(gains["three tokens"], "unaided")
    say(
        f"""The measure can detect a failure. A control that we meet below, the full model trained
        without aids, keeps a share of {unaided:.2f} of the gain."""
    )

# %% [markdown]
# ## Where could the gaps come from?
#
# We stay with three tokens to an example, and add the second changes of the released code.

# %% tags=["hide-input"]
show_source(confounded_variants)

# %% [markdown]
# One more variant concerns the training. With three tokens, a model first sits at chance: attending
# to a high reward is useless until that token holds its response, and fetching the response is
# useless until something attends there. To get off this plateau within 800 small steps, all our
# small models have *aids*. They start on tasks of three examples, with standardised rewards,
# sinusoidal positions and larger weights, and have clipped gradients and a step-size schedule. The
# variant "unaided" is the full model without them.

# %% tags=["hide-input"]
order = ["full", "1 head", "1 head, narrow", "6 heads", "6 heads, wide", "no mask", "linear"]
order += ["linear, no mask", "no feed-forward", "no feed-forward, no mask", "unaided"]
order = [name for name in order if name in errors["three tokens"]]
show(
    compare(order, ["three tokens"]),
    "Error and ranking loss with the released code's second changes. One narrow head is much worse "
    "than one head at full width, every variant without a mask is worse than with it, and the "
    "unaided model is at chance.",
)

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
# Small models with aids show what an architecture *can* learn. The paper's four findings are about
# what its own model did learn, so we judge them on that: 20 layers of width 96, 1,500 steps of plain
# Adam at $10^{-4}$ on batches of 256, and no aids. We take the experiment as the paper describes it,
# which is the [written recipe](trained_alignment.ipynb), and again change one thing at a time.


# %%
def recorded_tables(*names):
    parts = [load_recording(name).tables for name in names]
    return {
        table: pd.concat([part[table] for part in parts], ignore_index=True) for table in parts[0]
    }


if profile == "paper":
    full = source_setup("written")
    variants = ablation_variants(full, depths=(5, 10))
    variants["no rewards"] = replace(full, sees_rewards=False)
    large = run_experiment(Experiment(variants=variants, seeds=seeds, test_sets=10), device=device)
else:
    large = recorded_tables("written-ablations", "written-ablations-repeated")

# %% tags=["hide-input"]
tested = large["errors"].query("shots == 15")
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
fig, axes = figure(2, height=3.8, sharey=True)
for ax, table in zip(axes, [seed_error, shares], strict=True):
    rows = table[list(colors)].melt(var_name="variant").dropna()
    style = {"order": list(colors), "hue": "variant", "palette": colors}
    points(ax, rows, "value", "variant", markersize=4, **style)
axes[0].set(xlabel="error after 15 examples", ylabel="", xlim=(0, None))
axes[1].axvline(0.5, color=COLORS["theory"], ls="--", lw=1)
axes[1].set(xlabel="share of the full model's gain")
show(
    fig,
    "Seven variants at the paper's size all have a mean error under 0.04. In ranking loss, only the "
    "one without feed-forward layers keeps under half of the full model's gain, and its interval "
    "reaches past one half.",
)

# %% tags=["hide-input"]
squared = tested.groupby("variant")["squared"].mean()[order]
training = large["losses"].pivot_table("loss", "step", "variant")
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
# the controls. One head does as well as three, and linear attention is only a little worse. The
# likely cause is the one that we began with: [a weighted average](aligner_inside.ipynb) does this task,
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
#
# ## Further checks
#
# These are the paper's four findings one by one, on the large models.

# %%
shared = {"evidence": evidence, "setting": "source", "out_of_scope": nothing_to_lose(large_gain)}
scope = "All on the written recipe, at the paper's size and with its training."
resized = (
    "We first judged this on our small models, and knew their results and the full model's error. "
    + gated
)
more_seeds = small_control = ""
if profile != "paper":
    more_seeds = " We saw one seed at this size, and then fixed two more before training either."
    small_control = " The trained control that sees no rewards is a small model."
regained = f"{resized}{more_seeds} {new_gain}{small_control}"
ledger.claim(
    "ablation.depth",
    "Shallow transformers are much worse.",
    source="Wang et al., Figure 1c",
    criterion=f"The shallowest model has at least 1.5 times the error of the deepest. {scope}",
    checks=at_size["depth"],
    expected="fails",
    disclosure=resized + more_seeds,
    erratum="In the released code, the configuration named for 5 layers has 10.",
    **shared,
)
ledger.claim(
    "ablation.softmax",
    "Linear attention can hardly solve the task.",
    source="Wang et al., Figure 1d",
    criterion="Linear attention gains under half of what softmax attention gains, in ranking "
    f"loss, over the best predictor that ignores rewards. {scope}",
    checks=at_size["softmax"],
    expected="fails",
    disclosure=regained,
    **shared,
)
ledger.claim(
    "ablation.heads",
    "One head struggles, and more than three add nothing.",
    source="Wang et al., Figure 1e",
    criterion="One head has at least 1.5 times the error of three; six are within 1.2 times of "
    f"three. {scope}",
    checks=at_size["heads"],
    expected="fails",
    disclosure=resized + more_seeds,
    **shared,
)
ledger.claim(
    "ablation.ffn",
    "Without feed-forward layers, most of the ranking is not learned in the paper's training.",
    source="Wang et al., Figure 1f",
    criterion="Without them the model gains under half of the full model's gain, measured "
    f"likewise. {scope}",
    checks=at_size["ffn"],
    expected="inconclusive",
    disclosure=f"{regained} The statement said “the task is not learned”, and we narrowed it to what "
    "the criterion tests after seeing this model's low error. On our first seed alone, with an "
    "interval over test tasks, the claim held.",
    **shared,
)

# %% [markdown]
# ### The variants as released
#
# The paper's plots come from its code, and not from the recipe in its text. So one question is left:
# do its own variants, with all their second changes, fail at its own size? They are these.

# %% tags=["hide-input"]
show_source(released_variants)

# %%
ablated = ["linear", "no feed-forward"]
if profile == "paper":
    variants = {name: released_variants()[name] for name in ablated}
    variants["full"] = source_setup("released")
    experiment = Experiment(variants=variants, seeds=seeds, noises=(0.0, 1.0), test_sets=10)
    own = run_experiment(experiment, device=device)
else:
    own = recorded_tables("released-20-layers", "released-linear", "released-no-feed-forward")
own_errors = own["errors"].query("noise == 0")

weighted = own_errors.assign(loss=own_errors["ranking"] * own_errors["shots"] / sum(ranked))
own_gain = blind_loss - weighted.pivot_table("loss", ["seed", "test_set"], "variant", "sum")

# %% tags=["hide-input"]
roles = {"full": "transformer", "linear": "baseline", "no feed-forward": "variant"}
style = {"hue": "variant", "palette": {name: COLORS[role] for name, role in roles.items()}}
fig, axes = figure(2, height=3.4)
curves(axes[0], own["losses"], "step", "loss", legend=False, **style)
curves(axes[1], own_errors.query("shots >= 2"), "shots", "cosine", **style)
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
)

# %% [markdown]
# On the left is the training loss. Dotted lines mark chance, and the dashed line is the mean response.
# Both variants settle on a plateau just above it. For more than half of its training, the model without
# feed-forward layers looks like the paper's failure. Then it leaves, and catches up within a few hundred
# steps. Had we stopped at the 1,500 steps of the paper's text, we too would have reported that it does
# not learn. Linear attention never leaves.
#
# On the right, both variants are as good after two examples as after nineteen. This is the lost mask at
# work: every prediction can read the whole task, later examples included. The error also makes linear
# attention look nearly as good as the others. Has it learned anything about the rewards? We replace
# them all with random numbers, and measure the error after 15 examples again.

# %% tags=["hide-input"]
after_15 = own["errors"].query("shots == 15 and noise in (0, 1)")
shared_sets = after_15.pivot_table("cosine", "test_set", ["variant", "noise"]).dropna()
by_rewards = shared_sets.mean().unstack("noise")
by_rewards.columns = ["error, true rewards", "error, random rewards"]
show_table(by_rewards.map("{:.3f}".format).reset_index())

# %% [markdown]
# Random rewards mislead the two models that use them, and make no difference to linear attention. It
# ignores the rewards, and owes its low error to the responses alone, as the mean response does.

# %%
one_seed = ""
if profile != "paper":
    one_seed = " Each model was trained once, so the intervals cover the test tasks alone."
ledger.claim(
    "ablation.as-released",
    "The released variants, at the source's size, fail as the paper shows.",
    source="Wang et al., released code",
    criterion="Released linear attention and the released model without feed-forward layers each "
    "keep under half of the full model's gain in ranking loss.",
    checks=[keeps_under_half(own_gain, name) for name in ablated],
    out_of_scope=nothing_to_lose(own_gain),
    expected="fails",
    evidence=evidence,
    setting="source",
    disclosure=f"{new_gain} {new_control} {gated}{one_seed}",
)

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
# ### Depth and heads, as released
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
    tables = load_recording(f"released-{name.replace(' ', '-')}").tables
    errors = {"theirs": published}
    for label, table in [("ours, step 2,500", "earlier_errors"), ("ours, step 3,000", "errors")]:
        errors[label] = tables[table].query("noise == 0").groupby("shots").cosine.mean()[[2, 5, 15]]
    shown = {label: " / ".join(f"{x:.2f}" for x in three) for label, three in errors.items()}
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
# - **Our linear attention averages** over the visible tokens, where the released one sums.
# - **Our small variants without a mask change nothing else.** The released ones are separate models with
#   PyTorch's default initialisation, and the one without feed-forward layers also normalises its
#   residual stream after every block. Starting on short tasks may also cost a model more when it
#   has no mask (exercise 3), so the size of that gap is specific to our training.
# - **The thresholds are ours.** The paper reads its findings from plots.
# - **None of this touches the theorems.** They say that these parts suffice for an exact gradient
#   step. They do not say that every way of doing the task needs them.
#
# ## Exercises
#
# **1. Easy.** Derive $\operatorname{Cov}(r, y) = (Wx - W^- x)/12$. What does the formula give if we
# forget to subtract $\frac12$?
#
# <details><summary>Solution</summary>
#
# Write $y = W^- x + r\,(Wx - W^- x)$, and use $\operatorname{Var} r = 1/12$. Without centring we
# get $\mathbb{E}[r y] = Wx/3 + W^- x/6$. That is *closer* to the target, about 27° from it, but a
# worse ranker: it likes responses part of the way along the line better than the best one.
#
# </details>
#
# **2. Medium.** Give the stripped-down model `attention = "softmax"`. Can one softmax head do the
# task with one token to an example?
#
# <details><summary>Solution</summary>
#
# Only in part. Softmax weights are positive, so one head can fetch the good responses, or fetch the
# bad ones and negate them, but cannot take their difference. The ranking loss ends a little above
# the linear head's, and the error splits by seed: we saw about 0.1, *lower* than gradient
# descent's, and about 0.7. The construction's two heads, one to pull and one to push, have a point.
#
# </details>
#
# **3. Medium.** A model without a mask sees more. Why can it do worse?
#
# <details><summary>Solution</summary>
#
# Prediction $n$ is judged on the first $n$ responses only, and the mask hands it exactly those.
# Without a mask the model must learn from the positions which tokens count. And as our tasks grow
# during training, the tokens that it sees at a given position keep changing, whereas under a mask
# what it learned on short tasks stays valid.
#
# </details>
#
# Knobs worth turning: `layers` (with 2, some seeds leave the plateau in the three-token layout),
# `attention` and `lr`.
