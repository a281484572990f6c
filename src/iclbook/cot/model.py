"""One attention layer that reasons step by step, and the vote that it comes to imitate.

A token is (input + code of its step; output), and the query token has a zero output. The only
trained weight is `score` = W_Kᵀ W_Q, (runs, 2·dim, 2·dim). The values are the outputs: W_V = [0 I].
"""

import torch
from torch import Tensor

from iclbook.cot.prompts import Prompts
from iclbook.lab.arrays import takes_arrays


def pick(table: Tensor, index: Tensor) -> Tensor:
    """Rows of each run's `table` (runs, rows, dim) by `index` (runs, prompts)."""
    return table.take_along_dim(index[..., None], dim=1)


@takes_arrays
def attend(score: Tensor, prompts: Prompts, chain: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """The output (runs, prompts, dim), and the attention (runs, prompts, l + 1, K), at one step.

    chain: the query's own words (runs, prompts, K + 1), of which those up to `step` are known.
    """
    words, codes = prompts.vocabulary.vectors, prompts.vocabulary.codes
    chains = torch.cat([prompts.examples, chain[:, :, None]], dim=2)
    inputs, outputs = chains[..., :-1].flatten(2), chains[..., 1:].flatten(2)
    dim, steps = words.shape[-1], chain.shape[-1] - 1

    query = pick(words, chain.gather(-1, step[..., None])[..., 0]) + pick(codes, step)
    for_input, for_output = (query @ score[..., :dim].mT).split(dim, dim=-1)
    # A logit is linear in its token, so score each word and code once, and look the tokens up.
    logits = (for_input @ words.mT).gather(-1, inputs) + (for_output @ words.mT).gather(-1, outputs)
    logits = logits.unflatten(-1, (-1, steps)) + (for_input @ codes[:, :steps].mT)[:, :, None]
    unwritten = torch.arange(steps, device=step.device) >= step[..., None]
    logits[:, :, -1].masked_fill_(unwritten, -torch.inf)

    weights = logits.flatten(2).softmax(dim=-1)
    per_word = weights.new_zeros(*step.shape, words.shape[1]).scatter_add(-1, outputs, weights)
    return per_word @ words, weights.view_as(logits)


@takes_arrays
@torch.no_grad()
def reason(score: Tensor, prompts: Prompts) -> Tensor:
    """The model's answer at each step, (runs, prompts, K). Each is fed back as the next input."""
    steps = prompts.examples.shape[-1] - 1
    chain = prompts.query[..., None].repeat(1, 1, steps + 1)
    for step in range(steps):
        output, _ = attend(score, prompts, chain, torch.full_like(prompts.query, step))
        chain[..., step + 1] = (output @ prompts.vocabulary.clean.mT).argmax(dim=-1)
    return chain[..., 1:]


def majority_vote(
    prompts: Prompts, generator: torch.Generator, *, match_input: bool = True
) -> Tensor:
    """At each step, the commonest output among the examples with the same input: like `reason`.

    Ties are broken at random. Without `match_input`, every example votes.
    """
    patterns = prompts.vocabulary.patterns
    words = torch.arange(prompts.vocabulary.vectors.shape[1], device=prompts.query.device)
    examples, answers = (words % patterns)[prompts.examples], [prompts.query % patterns]
    for step in range(examples.shape[-1] - 1):
        voters = (examples[..., step] == answers[-1][..., None]) | (not match_input)
        tie_break = torch.rand(*prompts.query.shape, patterns, generator=generator) / 2
        votes = tie_break.to(voters.device)
        votes.scatter_add_(-1, examples[..., step + 1], voters.to(votes.dtype))
        answers.append(votes.argmax(dim=-1))
    return torch.stack(answers[1:], dim=-1)
