# %% [markdown]
# # Checks: Figure 1, panel by panel
#
# How far is each curve of [the chapter](../ablations.ipynb) from the published one, and which of the
# paper's four findings come back?

# %%
import pandas as pd

from iclbook.lab import ratio_interval, say, show_table

# %% [markdown]
# ## Their numbers and ours
#
# Each entry is the error after 2 / 5 / 15 examples. The paper's are read from its plots, to ±0.01. It
# has a separate curve of the full model in each panel, and we have one for all four. The authors'
# evaluation loads the state of step 2,500, so we tested there too.

# %% tags=["hide-input"]
earlier = stacked("earlier_errors").query("noise == 0").merge(named)
moments = {
    "theirs": point["theirs"],
    "ours, step 2,500": earlier.groupby(["series", "shots"]).cosine.mean(),
    "ours, step 3,000": point["ours"],
}


def three_errors(errors, series):
    three = pd.Series([errors.get((series, shots)) for shots in (2, 5, 15)])
    return " / ".join(three.map("{:.2f}".format)) if three.notna().all() else "not measured"


table = pd.DataFrame(
    {"panel": panel[-1], "curve": series}
    | {name: three_errors(errors, series) for name, errors in moments.items()}
    for panel, series in theirs.groupby(["figure", "series"], sort=False).groups
)
show_table(table)

# %% [markdown]
# Our full model starts above all four of theirs, and ends among them. Five layers, linear attention and
# the model without feed-forward layers would miss their thresholds against the paper's own full model too.


# %%
def judged_on(finding, series, shots):
    """What a panel's claim rests on."""
    return {
        "checks": found[finding],
        "out_of_scope": idle,
        "evidence": [evidence[CURVES[one]] for one in series],
        "published": cited(series, shots),
    }


def against_theirs(series, shots):
    row = point.loc[series, shots]
    return f"{row['ours']:.2f} against their {row['theirs']:.2f}"


# %% [markdown]
# ## Depth

# %%
depths = ["5 layers", "10 layers", "20 layers"]
ledger.claim("ablation.depth", **judged_on("depth", depths, [5, 15]))
say(
    f"""After 15 examples our five layers have {against_theirs("5 layers", 15)}, and our ten
    {against_theirs("10 layers", 15)}. Depth shows a little at the start: after 2 examples, five layers have
    {ratio_interval(error["depth 5", 2], error["full", 2]):.2f} times the error of twenty."""
)

# %% [markdown]
# The step does not explain the distance from their five layers, since ours have arrived by step 2,500.
# This does not make the authors' plot wrong. It shows that five layers *can* learn the task within
# their budget, so that the gap is not one of capacity.
#
# ## Softmax

# %%
ledger.claim("ablation.softmax", **judged_on("softmax", ["linear", "softmax"], [15]))
say(f"After 15 examples our linear attention has {against_theirs('linear', 15)}.")

# %% [markdown]
# Both curves are flat after the first few examples, and ours ignores the rewards. So the
# two may be the same failure, at different heights: on the plateau the loss is barely below chance, and
# holds the error only loosely. Our 500 more steps do not explain the height, since ours is as low at
# step 2,500. One run cannot tell whether the seed does.
#
# Nor does either run convict the missing softmax. This variant also loses the mask, starts from other
# weights and sums over its tokens. [Linear attention alone](../fair_ablations.ipynb) does learn.
#
# ## Heads

# %%
ledger.claim("ablation.heads", **judged_on("several heads", ["1 head", "3 heads"], [2, 5]))
say(
    f"""Our one head has {against_theirs("1 head", 2)} after 2 examples, and
    {against_theirs("1 head", 15)} after 15."""
)

# %% [markdown]
# This is the paper's curve, though the check after 5 examples passes only narrowly. The head leaves the
# plateau in the last few hundred steps, which is why its two columns in the table differ so much. At
# step 2,500 it would have shown a gap after 15 examples, and none after 2. Its width is 32, so the
# panel cannot tell few heads from a narrow model.
#
# ## Feed-forward layers

# %%
curves_of_f = ["no feed-forward", "full"]
ledger.claim("ablation.ffn", **judged_on("feed-forward layers", curves_of_f, [15]))
harm = ratio_interval(misled["no feed-forward", 15], error["no feed-forward", 15])
meaning = (
    """So it has learned to read the rewards, and this architecture can do that within the authors' budget.
    Their run may have been on the plateau when it was tested: we cannot tell."""
    if harm.low >= 2
    else """So it has not learned to rely on the rewards as the full model does. One run cannot tell whether it
    lacks the means or only the time."""
)
say(
    f"""Without feed-forward layers our model has {against_theirs("no feed-forward", 2)} after 2 examples, and
    {against_theirs("no feed-forward", 15)} after 15. Random rewards multiply the last by {harm:.2f}.
    {meaning}"""
)
