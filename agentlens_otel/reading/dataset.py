"""Stored runs as the examples of a regression dataset."""

from collections.abc import Container, Iterable, Mapping, Sequence

from agentlens_otel.datasets import Example
from agentlens_otel.model import Case, EvalResult
from agentlens_otel.reading.results import StoredResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.marks import Marks
from agentlens_otel.store.results import Results, RunKey
from agentlens_otel.store.turn_reader import ONLY_A_SAMPLE, TurnReader
from agentlens_otel.store.turns import current_results, kept_with


class DatasetReader:
    """Reads runs as examples that `eval` accepts, each tagged with the evaluators that failed it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._marks = Marks(db)
        self._results = Results(db)

    def size(self) -> int:
        """How many runs people have added to the dataset."""
        return self._marks.count("dataset")

    def marked(self, among: Container[RunKey] | None = None) -> list[Example]:
        """The runs that people have added to the dataset, with each conversation's turns in order."""
        keys = (key for key in self._marks.runs("dataset") if among is None or key in among)
        return self._examples({key: current_results(self._db, key) for key in keys})

    def of_results(self, results: Iterable[StoredResult]) -> list[Example]:
        """The runs of these results, and every turn of those that are about a conversation.

        Only the failures among these results become tags.
        """
        by_run: dict[RunKey, list[EvalResult]] = {}
        for each in results:
            by_run.setdefault(each.key, []).extend([] if each.is_superseded else [each.result])
            for key in kept_with(self._db, each.key) if each.result.scope == "conversation" else ():
                by_run.setdefault(key, [])
        return self._examples(by_run)

    def _examples(self, by_run: Mapping[RunKey, Sequence[EvalResult]]) -> list[Example]:
        examples = []
        for key, own in by_run.items():
            if stored := self._results.run(key):
                failed = [each for each in own if each.outcome == "fail"]
                failed.sort(key=lambda each: each.evaluator)
                tags = tuple(dict.fromkeys(each.evaluator for each in failed))
                notes = [f"{each.evaluator}: {each.reason or 'failed'}" for each in failed]
                history, is_sample = TurnReader(self._db).history(stored)
                note = "\n".join([*notes, ONLY_A_SAMPLE] if is_sample else notes)
                case = Case("-".join(key), stored.run.input, tags=tags)
                examples.append(Example(case, stored.run.replace(history=history), {"note": note}))
        return sorted(examples, key=_place_as_turn)


def _place_as_turn(example: Example) -> tuple[str, str, int]:
    run = example.run
    return (run.service or "", run.session_id, run.start_ns or 0) if run and run.session_id else ("", "", 0)
