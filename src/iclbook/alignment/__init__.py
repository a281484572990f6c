"""Self-correction as in-context alignment (Wang et al.): constructed and trained transformers."""

from iclbook.alignment.baselines import gradient_descent, simple_baselines
from iclbook.alignment.circuit import Block, Neurons, head, named_slots, run_block
from iclbook.alignment.context import Context, Limits, random_context
from iclbook.alignment.experiments import Experiment, run_experiment
from iclbook.alignment.keeping import load_aligner, save_aligner
from iclbook.alignment.learner import Learner, Setup, source_setup
from iclbook.alignment.prefix_loss import ranking_losses
from iclbook.alignment.ranking import autograd_step, ranking_loss
from iclbook.alignment.runs import RUNS
from iclbook.alignment.step import constructed_step
from iclbook.alignment.tasks import Tasks, held_out_tasks, prediction_errors
from iclbook.alignment.training import train_aligner
from iclbook.alignment.variants import ablation_variants, confounded_variants, released_variants
from iclbook.alignment.weights import (
    build_bradley_terry,
    build_many_queries,
    build_plackett_luce,
    build_position_masks,
    elimination_block,
    gradient_heads,
)

__all__ = [
    "RUNS",
    "Block",
    "Context",
    "Experiment",
    "Learner",
    "Limits",
    "Neurons",
    "Setup",
    "Tasks",
    "ablation_variants",
    "autograd_step",
    "build_bradley_terry",
    "build_many_queries",
    "build_plackett_luce",
    "build_position_masks",
    "confounded_variants",
    "constructed_step",
    "elimination_block",
    "gradient_descent",
    "gradient_heads",
    "head",
    "held_out_tasks",
    "load_aligner",
    "named_slots",
    "prediction_errors",
    "random_context",
    "ranking_loss",
    "ranking_losses",
    "released_variants",
    "run_block",
    "run_experiment",
    "save_aligner",
    "simple_baselines",
    "source_setup",
    "train_aligner",
]
