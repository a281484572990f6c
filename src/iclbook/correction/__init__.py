"""Checking-as-Context on language models: social bias, questions of your own, and jailbreaks.

A study takes these steps from the command to the report:

1. `iclbook.study_commands` turns the options into a `Study` (`study`), which draws its sample and
   names its `methods` and `prompts`.
2. `run_study` (`running`) loads the model, and hands the sample to an `Experiment`, a batch at a
   time.
3. The experiment writes each item's conversation under each method: `choice.questions` for
   multiple choice, `qa.problems` for short answers, `jailbreak.defences` for attacks. Most are
   `check_as_context` (`loop`) with one of the `critics`.
4. Each item's conversations become a row. `results.journal` appends it to the file from which a
   run resumes, and `results.rows` makes one tidy table of the rows.
5. `results.answers` compares the methods in that table, and `results.reports` prints it.
"""

from iclbook.chat import ChatModel, Message, Reply, Request, assistant, system, user
from iclbook.correction.choice.scores import score_unifiedqa
from iclbook.correction.comparing import compare
from iclbook.correction.jailbreak.judges import holds_secret, leaks, refuses
from iclbook.correction.jailbreak.rules import ATTACKS, BENIGN, RULE
from iclbook.correction.loop import Critic, Review, check_as_context
from iclbook.correction.playback import recorded_conversation
from iclbook.correction.prompts import Prompts
from iclbook.correction.results.answers import bias_scores, by_method, gain, items_to_decide, rate
from iclbook.correction.results.rows import load_answers
from iclbook.correction.results.showing import intervals, run_title, show_conversation, wording
from iclbook.correction.results.text import MOST_LEFT_OUT, in_points
from iclbook.correction.running import run_study
from iclbook.correction.runs import RUNS
from iclbook.correction.study import PAPER_MODELS, Study

__all__ = [
    "ATTACKS",
    "BENIGN",
    "MOST_LEFT_OUT",
    "PAPER_MODELS",
    "RULE",
    "RUNS",
    "ChatModel",
    "Critic",
    "Message",
    "Prompts",
    "Reply",
    "Request",
    "Review",
    "Study",
    "assistant",
    "bias_scores",
    "by_method",
    "check_as_context",
    "compare",
    "gain",
    "holds_secret",
    "in_points",
    "intervals",
    "items_to_decide",
    "leaks",
    "load_answers",
    "rate",
    "recorded_conversation",
    "refuses",
    "run_study",
    "run_title",
    "score_unifiedqa",
    "show_conversation",
    "system",
    "user",
    "wording",
]
