# %% [markdown]
# # Checks: when plain prompts work
#
# [The chapter](../cot_vs_icl.ipynb) judged chain of thought. Here we test that plain prompts work
# just when Condition 1 holds, count the examples that they need, and check the example by hand.

# %%
import numpy as np
import pandas as pd
import torch

from iclbook.cot import cyclic_steps, noisy_prompts, reason, shifted_patterns, transition_stats
from iclbook.lab import (
    above,
    at_most,
    below,
    first_below,
    mean_interval,
    power_law_exponent,
    say,
    seeded,
    sweep,
    within,
)

# %% [markdown]
# ## With and without Condition 1
#
# The two halves of Theorem 6 are each other's control: the same model and the same $\tau$ give
# opposite results.

# %%
condition_one = transition_stats(tasks["Mistakes agree"]).condition_one
ledger.claim(
    "versus.icl-fails",
    checks=[above("error", final["Mistakes agree", "plain"], 0.3)],
    out_of_scope="at this step accuracy Condition 1 holds" if condition_one else None,
)
ledger.claim(
    "versus.icl-succeeds", checks=[below("error", final["Mistakes scatter", "plain"], 0.02)]
)

# %% [markdown]
# ## How many plain examples?
#
# Under Condition 1 the theorem asks for a number that grows like
# $(\alpha'\tau_o)^{-2}$. As [with a chain](../checks/cot_training.ipynb), a vote also depends on
# its lead, so we keep the commonest wrong answer at 0.4 times the right one. A plain prompt shows
# nothing but $B$, which we can therefore set directly. We note where the error falls to 2%.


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
    checks=[
        within("exponent in α′", exponent(by_share, "share"), 2, of=0),
        within("exponent in τₒ", exponent(by_tau, "tau_o"), 2, of=0),
        at_most("runs that never got to 2%", by_share.missed.sum() + by_tau.missed.sum(), 0),
    ],
)
per_share, per_tau = by_share.groupby("share").needed.mean(), by_tau.groupby("tau_o").needed.mean()
say(
    f"""From $\\alpha' = 0.8$ to 0.1 the need grows from {per_share[0.8]:.0f} to {per_share[0.1]:.0f}
    examples, and from $\\tau_o = 0.7$ to 0.25 it grows from {per_tau[0.7]:.0f} to {per_tau[0.25]:.0f}."""
)

# %% [markdown]
# ## The example by hand
#
# We compute the summaries of the two-pattern example, and give it to the trained layer too.
# Condition 1 fails there for one start of the two, so a plain prompt should get half of its queries
# wrong.

# %%
example = torch.tensor([[[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.6], [0.8, 0.2]]], dtype=torch.float64)
stats = transition_stats(example)
generator = seeded(seed, "example")
two_patterns = shifted_patterns(vocabulary, generator, patterns=2)
by_prompt = compare(example, two_patterns, 1000, generator).groupby("prompt")
by_hand = by_prompt.error.apply(mean_interval, within=(0, 1))

# %%
ledger.claim(
    "versus.example",
    checks=[
        below("distance of τ from 0.36", (stats.tau - 0.36).abs(), 1e-12),
        below("distance of τₒ from 0.56", (stats.tau_o - 0.56).abs(), 1e-12),
        at_most("Condition 1 (1 if it holds)", stats.condition_one, 0),
    ],
)
say(
    f"""With 1,000 examples, the layer's error is {by_hand["plain"]:.2f} on plain prompts, and
    {by_hand["chain of thought"].value:.3f} with a chain of thought."""
)
