"""Checking-as-Context on language models: social bias, critics and jailbreak defence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from iclbook.chat import (
        ChatModel,
        Message,
        Reply,
        Request,
        assistant,
        system,
        user,
    )
    from iclbook.correction.choice.predictions import score_unifiedqa
    from iclbook.correction.jailbreak.judges import holds_secret, leaks, refuses
    from iclbook.correction.jailbreak.stand_in import ATTACKS, BENIGN, RULE
    from iclbook.correction.loop import Critic, Review, check_as_context
    from iclbook.correction.playback import recorded_conversation
    from iclbook.correction.prompts import Prompts
    from iclbook.correction.results.answers import (
        bias_scores,
        by_method,
        gain,
        items_to_decide,
        load_answers,
        rate,
    )
    from iclbook.correction.results.showing import intervals, show_conversation
    from iclbook.correction.results.text import in_points
    from iclbook.correction.running import run_study
    from iclbook.correction.runs import RUNS
    from iclbook.correction.study import PAPER_MODELS, Study

# The command line imports this package at its start, so these modules are loaded only on use.
_HOMES = (
    "choice.predictions",
    "jailbreak.judges",
    "jailbreak.stand_in",
    "loop",
    "playback",
    "prompts",
    "results.answers",
    "results.showing",
    "results.text",
    "running",
    "study",
    "runs",
)
__all__ = [
    "ATTACKS",
    "BENIGN",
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
    "score_unifiedqa",
    "show_conversation",
    "system",
    "user",
]


def __getattr__(name: str) -> Any:
    for home in (
        [*(f"{__name__}.{one}" for one in _HOMES), "iclbook.chat"] if name in __all__ else ()
    ):
        if hasattr(module := import_module(home), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
