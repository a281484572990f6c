"""The weights that make a transformer take a gradient step on a ranking loss.

Every token has the slots `query` x, `response` y, `reward` r, `square` ‖y‖², the constant `one`,
the prediction `guess` = Wx, and `step`, where ΔW·x is summed up.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from iclbook.alignment.circuit import Block, Head, Neurons, Pairs, clear, head, linear, named_slots
from iclbook.alignment.construction import Construction
from iclbook.alignment.context import Limits
from iclbook.lab.arrays import takes_arrays
from iclbook.lab.guards import check_positive

Slots = Mapping[str, Tensor]
Device = torch.device | str

# A logit this far behind gets the weight exp(-64), far below float64's rounding.
MARGIN = 64.0


def _slots(limits: Limits, device: Device, **scratch: int) -> dict[str, Tensor]:
    dx, dy = limits.dx, limits.dy
    return named_slots(
        device, query=dx, response=dy, reward=1, square=1, one=1, guess=dy, step=dy, **scratch
    )


def _rate(limits: Limits, lr: float) -> float:
    """2η‖x‖²: the factor of every term of ΔW·x."""
    if not math.isfinite(lr):
        raise ValueError(f"lr must be finite, got {lr}")
    return 2 * lr * limits.query_length * limits.query_length


def _sharpness(limits: Limits) -> float:
    """γ ≥ MARGIN/δ. A power of two, so that γ·r is exact however close the rewards are."""
    exponent = math.ceil(math.log2(MARGIN) - math.log2(limits.gap))
    if exponent > 1000:
        raise ValueError(f"a reward gap of {limits.gap:g} is too small for float64")
    return 2.0**exponent


def _masked_heads(s: Slots, limits: Limits, lr: float, sharpness: float, mask: Pairs) -> list[Head]:
    """The two gradient heads, blind to each token j for which the terms of `mask` add up to 1.

    A live logit lies within ±span. A masked one drops by 4·span, so a half mask, at −2·span,
    ranks between the two: that is the sink's place.
    """
    spans = sharpness * limits.reward + MARGIN, 3 * limits.length * limits.length + MARGIN
    return [
        base.extended(match=[(query, -4 * span * key) for query, key in mask])
        for base, span in zip(gradient_heads(s, _rate(limits, lr), sharpness), spans, strict=True)
    ]


@takes_arrays
def gradient_heads(s: Slots, rate: float, sharpness: float) -> list[Head]:
    """Two heads that together add rate·(winner − expected response) to the slot `step`."""
    winner = head(
        match=[(s["one"], sharpness * s["reward"])],  # logits γ·r_j
        copy=[(rate * s["response"], s["step"])],
    )
    expectation = head(
        match=[(2 * s["guess"], s["response"]), (s["one"], -s["square"])],  # 2(Wx)·y_j − ‖y_j‖²
        copy=[(-rate * s["response"], s["step"])],
    )
    return [winner, expectation]


def build_bradley_terry(limits: Limits, lr: float, *, device: Device = "cpu") -> Construction:
    """One layer of two heads: a Bradley-Terry step (Wang et al., Theorem 3.2).

    Given more than two responses, it adds only the first term of the Plackett-Luce step.
    """
    s = _slots(limits, device)
    layer = Block(gradient_heads(s, _rate(limits, lr), _sharpness(limits)))
    return Construction(s, [layer], limits)


@takes_arrays
def elimination_block(s: Slots, heads: list[Head], limits: Limits) -> Block:
    """Add one term of the gradient, then take its winner out of play."""
    # Head 3 looks where head 1 looks, and tells every token the top reward r⁺.
    top_reward = Head(heads[0].query, heads[0].key, value=s["reward"], output=s["top"])
    # ReLU(r − r⁺ + δ/2) / (δ/2) is 1 for the winner. It is 0 for the rest, and for earlier winners.
    lead = s["reward"] - s["top"] - 4 * (limits.reward + limits.gap) * s["out"]
    retire = Neurons(lead, s["out"] / (limits.gap / 2), bias=limits.gap / 2)
    return Block([*heads, top_reward], [retire, *clear(s["top"])])


def build_plackett_luce(
    limits: Limits,
    lr: float,
    *,
    steps: int = 1,
    sharpness: float | None = None,
    device: Device = "cpu",
) -> Construction:
    """N − 1 blocks of three heads and a ReLU layer for each Plackett-Luce step (Theorem 3.3).

    `sharpness` is γ; the default is large enough for any context within `limits`.
    """
    sharpness = _sharpness(limits) if sharpness is None else sharpness
    check_positive(steps=steps, sharpness=sharpness)
    s = _slots(limits, device, top=1, out=1)
    heads = _masked_heads(s, limits, lr, sharpness, [(s["one"], s["out"])])
    block = elimination_block(s, heads, limits)
    # Between two steps the prediction moves, and every response comes back into play.
    restart = [*linear(s["step"], s["guess"] - s["step"]), *clear(s["out"]), *clear(s["top"])]
    one_step = [block] * (limits.responses - 1)
    earlier_step = [*one_step[1:], Block(block.heads, restart)] if one_step else []
    return Construction(s, earlier_step * (steps - 1) + one_step, limits)


def build_many_queries(limits: Limits, lr: float, *, device: Device = "cpu") -> Construction:
    """The Plackett-Luce blocks, with each token blind to other queries' responses (App. F.1)."""
    s = _slots(limits, device, top=1, out=1)
    # −⟨x_i, x_j⟩/separation is higher by 1 or more for another query than for one's own.
    other_query = (s["query"], -s["query"] / limits.separation)
    heads = _masked_heads(s, limits, lr, _sharpness(limits), [(s["one"], s["out"]), other_query])
    return Construction(s, [elimination_block(s, heads, limits)] * (limits.responses - 1), limits)


def build_position_masks(
    limits: Limits,
    lr: float,
    *,
    feed_forward: bool = True,
    sink: bool = True,
    device: Device = "cpu",
) -> Construction:
    """Blocks in which each token lists the winners that it has used, in `taken` (App. F.2)."""
    n = limits.responses
    s = _slots(limits, device, position=n, taken=n, chosen=n * feed_forward, sink=int(sink))
    mask = [(s["taken"], s["position"])]  # m_i·p_j is 1 once token i has used token j
    if sink:
        mask.append((s["one"], s["sink"] / 2))  # half masked: it wins when nothing is left
    winner, expectation = _masked_heads(s, limits, lr, _sharpness(limits), mask)
    if feed_forward:
        locate = Head(winner.query, winner.key, value=s["position"], output=s["chosen"])
        block = Block([winner, expectation, locate], linear(s["chosen"], s["taken"] - s["chosen"]))
    else:
        block = Block([winner.extended(copy=[(s["position"], s["taken"])]), expectation])
    return Construction(s, [block] * (n - 1), limits)
