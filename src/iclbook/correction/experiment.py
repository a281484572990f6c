"""Running a task's conversations for some items, and making their rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from iclbook.chat import Reply
from iclbook.correction.loop import Dispatcher, Script, Transcript
from iclbook.correction.methods import Method
from iclbook.correction.results.journal import Row


class Task(Protocol):
    def script(self, item: Any, method: Method, /) -> Script[Transcript]:
        """The conversation about an item under a method."""

    def describe(self, item: Any, /) -> Row:
        """What a row says of its item."""

    def judge(self, item: Any, answer: Reply, /) -> Script[Row]:
        """What a row says of an answer. Any request goes to the judge."""


@dataclass(frozen=True)
class Experiment:
    task: Task
    methods: Mapping[str, Method]
    dispatcher: Dispatcher
    judge: Dispatcher
    # Of each item's id in the whole sample.
    places: Mapping[str, int] = field(default_factory=dict)

    def methods_of(self, item: Any) -> dict[str, Method]:
        return {
            label: method
            for label, method in self.methods.items()
            if method.items is None or self.places[item.id] < method.items
        }

    def script(self, item: Any, method: Method) -> Script[Transcript]:
        return self.task.script(item, method)

    def converse(
        self, items: Sequence[Any], on_progress: Callable[[float], None] | None = None
    ) -> list[dict[str, Transcript]]:
        """For each item, its transcript under each method."""
        scripts = [
            self.script(item, method) for item in items for method in self.methods_of(item).values()
        ]
        transcripts = iter(self.dispatcher.run(scripts, on_progress))
        return [{label: next(transcripts) for label in self.methods_of(item)} for item in items]

    def rows(
        self, items: Sequence[Any], transcripts: Sequence[dict[str, Transcript]] | None = None
    ) -> list[Row]:
        return self.judge.run(list(map(self._row, items, transcripts or self.converse(items))))

    def _row(self, item: Any, transcripts: Mapping[str, Transcript]) -> Script[Row]:
        methods: Row = {}
        for label, transcript in transcripts.items():
            methods[label] = {"answers": [], "reviews": [r.record() for r in transcript.reviews]}
            for answer in transcript.answers:
                methods[label]["answers"].append((yield from self.task.judge(item, answer)))
        return self.task.describe(item) | {"methods": methods}
