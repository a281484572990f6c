# %% [markdown]
# # Checks: many steps, and finite sharpness
#
# How exact is the network of [the chapter](../plackett_luce.ipynb) over a long stack, and how sharp
# must its attention be?

# %%
import numpy as np
import pandas as pd
from scipy.stats import linregress

from iclbook.alignment import Limits, autograd_step, build_plackett_luce, random_context
from iclbook.lab import COLORS, above, below, curves, figure, mean_interval, seeded, show

# %% [markdown]
# ## Many steps
#
# Rounding errors might pile up over a long stack. We compare the end of one forward pass with the
# end of gradient descent, on contexts of eight responses.

# %%
contexts = [random_context(8, seeded(seed, "stack", run), device=device) for run in range(runs)]
drift = max(
    (context.predictions + stacked(context).step(context) - descend(context)[-1]).abs().max().item()
    for context in contexts
)

# %%
ledger.claim("pl.many-steps", checks=[below("largest error", drift, 1e-7)], fill={"steps": steps})

# %% [markdown]
# ## Finite sharpness
#
# A softmax never picks the winner exactly. With sharpness $\gamma$, a runner-up that is $\delta$
# behind keeps a weight of about $e^{-\gamma\delta}$, and the error should fall at that rate.

# %%
rows = []
for run, context in enumerate(contexts):
    limits, truth = Limits.around(context), autograd_step(context, lr)
    for product in range(2, 50, 2):
        model = build_plackett_luce(limits, lr, sharpness=product / limits.gap, device=device)
        error = max((model.step(context) - truth).abs().max().item(), 1e-17)
        rows.append({"run": run, "sharpness times gap": product, "log10 error": np.log10(error)})
precision = pd.DataFrame(rows)
precision["log10 predicted"] = -precision["sharpness times gap"] / np.log(10)

# %% tags=["hide-input"]
fig, ax = figure()
x = "sharpness times gap"
curves(
    ax, precision, x, "log10 error", marker="o", color=COLORS["transformer"], label="transformer"
)
theory = {"ls": "--", "color": COLORS["theory"], "label": r"$e^{-\gamma\delta}$"}
curves(ax, precision, x, "log10 predicted", **theory)
ax.set(xlabel=r"sharpness times reward gap, $\gamma\delta$", ylabel=r"$\log_{10}$ of the error")
show(
    fig,
    "The logarithm of the error falls in a straight line with sharpness times gap, then levels off "
    "near 1e-16.",
    precision,
)

# %% [markdown]
# The error falls parallel to the dashed prediction until it meets float64's rounding. So close
# rewards are costly: halve the gap, and the weights must double. We fit a line to each run, above
# an error of $10^{-13}$.

# %%
above_rounding = precision[precision["log10 error"] > -13].groupby("run")
fits = [linregress(run[x], run["log10 error"] * np.log(10)) for _, run in above_rounding]

# %%
ledger.claim(
    "pl.precision",
    checks=[
        above("R²", mean_interval([fit.rvalue**2 for fit in fits], within=(0, 1)), 0.95),
        below("slope of the natural log", mean_interval([fit.slope for fit in fits]), 0),
    ],
)
