"""Part V: the book's four experiments, on pretrained language models."""

from iclbook.pretrained.anatomy import neuron_norms
from iclbook.pretrained.hooks import ablated, pruned
from iclbook.pretrained.measuring import measure
from iclbook.pretrained.patching import head_effects, read_ablated, read_held, swap_effects
from iclbook.pretrained.prompts import as_lines, chains, classification, recall, scored_guesses
from iclbook.pretrained.questions import question, with_feedback
from iclbook.pretrained.reading import LanguageModel, Prompt, load_model, read
from iclbook.pretrained.runs import RUNS, study_run
from iclbook.pretrained.showing import label, of_all, try_model
from iclbook.pretrained.tuning import tuned
from iclbook.pretrained.watching import activity, attention
from iclbook.pretrained.words import load_words

__all__ = [
    "RUNS",
    "LanguageModel",
    "Prompt",
    "ablated",
    "activity",
    "as_lines",
    "attention",
    "chains",
    "classification",
    "head_effects",
    "label",
    "load_model",
    "load_words",
    "measure",
    "neuron_norms",
    "of_all",
    "pruned",
    "question",
    "read",
    "read_ablated",
    "read_held",
    "recall",
    "scored_guesses",
    "study_run",
    "swap_effects",
    "try_model",
    "tuned",
    "with_feedback",
]
