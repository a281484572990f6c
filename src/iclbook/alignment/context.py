"""What a constructed transformer reads: a query, its responses and their rewards."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.lab.arrays import holds_arrays, takes_arrays
from iclbook.lab.guards import check_positive

# Beyond this ratio of reward to gap, what softmax leaks outweighs the gap in float64.
_FINEST_RANKING = 1e18


@holds_arrays
@dataclass(frozen=True)
class Context:
    """N tokens (x, y_i, r_i), and the linear model W that is to be aligned.

    x: the query (dx), or each token's own query (N, dx).
    responses: y (N, dy). rewards: r (N), different within a query. weight: W (dy, dx).
    codes: (N, dx), what tells queries apart in attention. By default it is x itself.
    """

    x: Tensor
    responses: Tensor
    rewards: Tensor
    weight: Tensor
    codes: Tensor | None = None

    def __post_init__(self) -> None:
        if self.responses.ndim != 2 or 0 in self.responses.shape:
            raise ValueError(f"responses must have shape (N, dy), got {self.responses.shape}")
        (count, dy), dx = self.responses.shape, torch.atleast_1d(self.x).shape[-1]
        shapes = {"responses": (count, dy), "x": (count, dx)[-self.x.ndim :], "rewards": (count,)}
        for name, shape in (shapes | {"weight": (dy, dx), "codes": (count, dx)}).items():
            value = getattr(self, name)
            if value is not None and value.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {tuple(value.shape)}")
            if value is not None and not value.isfinite().all():
                raise ValueError(f"{name} must be finite, but holds NaN or infinity")
        if self.gap == 0:
            raise ValueError("tied rewards have no ranking: the rewards of a query must all differ")

    @property
    def queries(self) -> Tensor:
        """Each token's query: (N, dx)."""
        return self.x.expand(len(self.responses), -1)

    @property
    def addresses(self) -> Tensor:
        """Each token's code at unit length: (N, dx)."""
        return F.normalize(self.queries if self.codes is None else self.codes, dim=-1)

    @property
    def predictions(self) -> Tensor:
        """Wx for each token's query: (N, dy)."""
        return self.queries @ self.weight.T

    @property
    def same_query(self) -> Tensor:
        """Whether tokens i and j answer the same query: (N, N)."""
        return (self.queries[:, None] == self.queries[None]).all(-1)

    @property
    def gap(self) -> float:
        """δ, the least difference between two rewards of one query (1 if there are no two)."""
        rivals = self.same_query.triu(diagonal=1)
        differences = (self.rewards[:, None] - self.rewards[None]).abs()[rivals]
        return differences.min().item() if len(differences) else 1.0


@dataclass(frozen=True, kw_only=True)
class Limits:
    """All that a construction's weights know about their input.

    responses: how many each query has. dx, dy: sizes. query_length: ‖x‖, which scales the step.
    gap: the least difference of rewards, δ. reward: the largest |r|.
    length: the largest norm of a response or a prediction.
    separation: at least 1 − cosine between the codes of different queries.
    """

    responses: int
    dx: int
    dy: int
    gap: float
    reward: float
    length: float
    query_length: float = 1.0
    separation: float = 1.0

    def __post_init__(self) -> None:
        check_positive(responses=self.responses, dx=self.dx, dy=self.dy, gap=self.gap)
        if not self.separation > 0:
            raise ValueError("attention cannot tell parallel queries apart: give one-hot codes")
        if self.reward > _FINEST_RANKING * self.gap:
            raise ValueError(
                f"rewards as large as {self.reward:g} and as close as {self.gap:g} "
                "cannot be ranked in float64"
            )

    @classmethod
    def around(cls, context: Context) -> "Limits":
        """The tightest limits that admit `context`."""
        counts, lengths = context.same_query.sum(-1), context.queries.norm(dim=-1)
        if counts.min() != counts.max():
            raise ValueError("every query needs the same number of responses")
        if not torch.allclose(lengths, lengths[0], rtol=1e-12, atol=0):
            raise ValueError("every query needs the same length, which is folded into the step")
        cosines = (context.addresses @ context.addresses.T)[~context.same_query]
        return cls(
            responses=int(counts[0]),
            dx=context.weight.shape[1],
            dy=context.weight.shape[0],
            gap=context.gap,
            reward=context.rewards.abs().max().item(),
            length=torch.cat([context.responses, context.predictions]).norm(dim=-1).max().item(),
            query_length=lengths[0].item(),
            separation=1 - cosines.max().item() if len(cosines) else 1.0,
        )

    def admit(self, context: Context) -> None:
        """Refuse a context for which the masks and the sharpness were not chosen."""
        needs = Limits.around(context)
        several_queries = not context.same_query.all()
        breaches = {
            "responses": needs.responses != self.responses,
            "dx": needs.dx != self.dx,
            "dy": needs.dy != self.dy,
            "gap": needs.responses > 1 and needs.gap < self.gap,
            "reward": needs.reward > self.reward,
            "length": needs.length > self.length,
            "query_length": abs(needs.query_length - self.query_length) > 1e-12 * self.query_length,
            "separation": several_queries and needs.separation < self.separation,
        }
        for name, breached in breaches.items():
            if breached:
                raise ValueError(
                    f"the construction was built for {name} = {getattr(self, name):g}, "
                    f"but this context has {getattr(needs, name):g}"
                )


@takes_arrays
def random_context(
    responses: int,
    generator: torch.Generator,
    *,
    dx: int = 4,
    dy: int = 3,
    queries: Tensor | None = None,
    device: torch.device | str = "cpu",
) -> Context:
    """Normal responses and W, uniform rewards, and one unit query, all in float64.

    With `queries` (M, dx), each of them gets `responses` tokens, one query after the other.
    """
    check_positive(responses=responses)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(device)

    if queries is None:
        x, count = F.normalize(normal(dx), dim=0), responses
    else:
        x = queries.repeat_interleave(responses, dim=0).to(device, torch.float64)
        count = len(x)
    rewards = torch.rand(count, generator=generator, dtype=torch.float64).to(device)
    return Context(x, normal(count, dy), rewards, normal(dy, x.shape[-1]))
