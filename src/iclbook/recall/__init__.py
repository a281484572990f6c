"""In-context factual recall (Huang et al.): the task, the dense model and its fast path."""

from iclbook.recall.batches import stack
from iclbook.recall.census import take_census
from iclbook.recall.dense import (
    DenseModel,
    constructed_model,
    dense_accuracy,
    memory_weights,
    random_model,
    stored_facts,
)
from iclbook.recall.descent import perturbed_descent, train_positional
from iclbook.recall.knowledge import (
    affine_relations,
    all_relations,
    projective_relations,
    random_relations,
)
from iclbook.recall.logits import answer_logits, relation_logits
from iclbook.recall.positional import Positional, positional_accuracy, relation_loss
from iclbook.recall.runs import RUNS
from iclbook.recall.sequences import all_sequences, sample_sequences
from iclbook.recall.tuning import dense_losses, fine_tune, pretrain

__all__ = [
    "RUNS",
    "DenseModel",
    "Positional",
    "affine_relations",
    "all_relations",
    "all_sequences",
    "answer_logits",
    "constructed_model",
    "dense_accuracy",
    "dense_losses",
    "fine_tune",
    "memory_weights",
    "perturbed_descent",
    "positional_accuracy",
    "pretrain",
    "projective_relations",
    "random_model",
    "random_relations",
    "relation_logits",
    "relation_loss",
    "sample_sequences",
    "stack",
    "stored_facts",
    "take_census",
    "train_positional",
]
