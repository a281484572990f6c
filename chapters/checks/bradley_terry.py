# %% [markdown]
# # Checks: learning without changing a weight
#
# The layer of [the chapter](../bradley_terry.ipynb) changes only tokens. On the same random contexts,
# we test that this has the effect on the loss that a gradient step on $W$ would have.

# %%
import torch

from iclbook.alignment import Limits, autograd_step, build_bradley_terry, ranking_loss
from iclbook.lab import below, say

# %% [markdown]
# ## Moving the responses is as good as moving the prediction
#
# A forward pass cannot change $W$. In what sense, then, has it learned? The loss depends only on
# the differences $Wx - y_j$, so moving the prediction by $\Delta W x$ is the same as moving every
# response the other way (Proposition 3.1):
#
# $$
# L(W + \Delta W;\ y) = L(W;\ y - \Delta W x).
# $$
#
# The left side changes weights. The right side changes only tokens, which a transformer can do.
# We take the left side from autograd, and the shift on the right from the layer. As a control, we
# also shift the responses the wrong way.

# %%
differences, wrong_way = [], []
for context in contexts:
    prediction, y, r = context.predictions[0], context.responses, context.rewards
    new_weight = context.weight + torch.outer(autograd_step(context, lr)[0], context.x)
    trained = ranking_loss(new_weight @ context.x, y, r)
    shift = build_bradley_terry(Limits.around(context), lr, device=device).step(context)
    differences.append((ranking_loss(prediction, y - shift, r) - trained).abs().item())
    wrong_way.append((ranking_loss(prediction, y + shift, r) - trained).abs().item())

# %%
ledger.claim("bt.label-update", checks=[below("largest difference", max(differences), 1e-9)])
say(f"Shifted the wrong way, the two losses differ by up to {max(wrong_way):.1f}.")
