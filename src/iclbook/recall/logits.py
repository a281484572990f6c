"""The constructed memory's logits in closed form, for one sequence."""

from torch import Tensor

from iclbook.recall.guards import as_indices, checked


def _check_attention(attention: Tensor, tokens: int) -> None:
    if not isinstance(attention, Tensor) or not attention.is_floating_point():
        raise ValueError("attention must be a floating-point tensor")
    if attention.shape[-1:] != (tokens,):
        raise ValueError(f"attention needs a weight for each of {tokens} tokens: {attention.shape}")
    if not attention.isfinite().all():
        raise ValueError("attention must be finite, got NaN or infinity")


def _as_row(name: str, indices: Tensor, n: int) -> Tensor:
    indices = as_indices(name, indices, n)
    if indices.ndim != 1:
        raise ValueError(f"{name} must be a vector, got shape {tuple(indices.shape)}")
    return indices


def _spread(weights: Tensor, tokens: Tensor, n: int) -> Tensor:
    """The total weight (..., n) on each token, from the weight on each position."""
    empty = weights.new_zeros(*weights.shape[:-1], n)
    return empty.index_add(-1, tokens.to(weights.device), weights)


@checked
def relation_logits(
    relations: Tensor, subjects: Tensor, answers: Tensor, attention: Tensor
) -> Tensor:
    """The logits (..., R) of the first decoding step (Huang et al., Eq. 18 and Table 2).

    relations: (R, n) answer indices, each row a bijection.
    subjects: (k + 1), the query last. The paper has k = 2 examples.
    answers: (k).
    attention: (..., 2k + 2), the weights v on s1, a1, ..., sk, ak, the query and EoS.
    """
    n = relations.shape[1]
    subjects, answers = _as_row("subjects", subjects, n), _as_row("answers", answers, n)
    if len(subjects) != len(answers) + 1:
        raise ValueError(
            "a sequence has one more subject than answers, "
            f"got {len(subjects)} subjects and {len(answers)} answers"
        )
    _check_attention(attention, 2 * len(subjects))
    on_subject = _spread(attention[..., 0::2], subjects, n)
    on_answer = _spread(attention[..., 1:-1:2], answers, n)
    # Relation r collects the neuron of each of its pairs (s, r(s)).
    neurons = on_subject[..., None, :] + on_answer[..., relations.to(attention.device)]
    return neurons.square().sum(-1)


@checked
def answer_logits(relations: Tensor, subjects: Tensor, relation: int, attention: Tensor) -> Tensor:
    """The logits (..., n) of the second step, once `relation` is decoded (Appendix D).

    attention: (..., 2k + 3), the weights q on the prompt and, last, on the relation.
    """
    count, n = relations.shape
    subjects = _as_row("subjects", subjects, n)
    row = relations[as_indices("relation", relation, count)]
    _check_attention(attention, 2 * len(subjects) + 1)
    on_subject = _spread(attention[..., :-1:2], subjects, n)
    on_relation = 1 + attention[..., -1:]  # the residual connection adds 1
    shared = on_subject.square().sum(-1, keepdim=True) + on_relation.square()
    return shared + 2 * on_relation * on_subject[..., row.argsort().to(attention.device)]
