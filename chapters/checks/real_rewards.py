# %% [markdown]
# # Checks: following rewards
#
# In [the chapter](../real_rewards.ipynb), the largest model prefers the guesses with the better
# scores. Here we test whether it ranks the losers too, and whether that skill goes with the use of
# a critic.

# %%
import pandas as pd

from iclbook.correction import RUNS as STUDIES
from iclbook.correction import by_method, gain
from iclbook.lab import COLORS, above, below, difference_interval, figure, mean_interval, show
from iclbook.pretrained import label

# %% [markdown]
# ## Is the whole ranking used?
#
# A model that only looked for the winner would treat the second-best guess like the worst.

# %%
ledger.claim(
    "real.whole-ranking",
    checks=[above("second minus worst", difference_interval(by_rank[2], by_rank[5]), 0)],
    evidence=judged,
    fill={"model": judged.model},
)

# %% [markdown]
# ## Are these the models that can use a critic?
#
# The chapter's four models [were told truthfully](../critic_quality.ipynb) whether their answers to 600
# questions were right. If self-correction is in-context alignment, the two skills should come together.
# The 1.7B model was asked in fewer words than the others, under the `brief` protocol.

# %%
names = ["ladder-smollm2-135m", "ladder-smollm2-360m", "bbq-smollm2-1.7b", "bbq-smollm3-3b-critics"]
told = [STUDIES[name].rows(device) for name in names]
ladder = []
for rewarded, criticised in zip(reversed(runs), told, strict=True):
    right = by_method(criticised["answers"])
    follows = mean_interval(by_prompt(rewarded).correlation.rewards, within=(-1, 1))
    ladder.append((rewarded, follows, gain(right["true-critic"], right["first"])))

# %% tags=["hide-input"]
skills = pd.DataFrame(
    [
        (label(rows), x.value, x.low, x.high, 100 * y.value, 100 * y.low, 100 * y.high)
        for rows, x, y in ladder
    ],
    columns=["model"]
    + [f"{of}{end}" for of in ("correlation", "gain") for end in ("", "_low", "_high")],
)
fig, ax = figure(height=3.9)
for one, marker in zip(skills.itertuples(), "os^D", strict=True):
    across = [[one.correlation - one.correlation_low], [one.correlation_high - one.correlation]]
    up = [[one.gain - one.gain_low], [one.gain_high - one.gain]]
    ax.errorbar(one.correlation, one.gain, up, across, fmt=marker, label=one.model)
ax.axvline(0.3, ls="--", lw=1, color=COLORS["theory"])
ax.axhline(5, ls="--", lw=1, color=COLORS["theory"])
ax.set(xlabel="rank correlation with the rewards", ylabel="gain from a true verdict (points)")
fig.legend(loc="outside lower center", ncols=2)
show(fig, "Four models' gain from a true critic, against how well each follows rewards.", skills)

# %% [markdown]
# The dashed lines are the two thresholds. The skills go together if every model lies at the lower left
# or at the upper right. Even then, four models cannot show that one skill *causes* the other: the
# largest is better at nearly everything, and was trained differently too.

# %%
names = [rows.model.removesuffix("-Instruct") for rows, _, _ in ladder]
checks = []
for name, (_, follows, helped) in zip(names, ladder, strict=True):
    side = above if helped.value > 0.05 else below
    checks += [side(f"{name}, gain", helped, 0.05), side(f"{name}, correlation", follows, 0.3)]
ledger.claim(
    "real.rewards-and-critics", checks=checks, evidence=[*runs, *told], model=", ".join(names)
)
