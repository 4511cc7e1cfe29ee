"""Stored runs as the examples of a regression dataset."""

from collections.abc import Container, Iterable, Mapping, Sequence

from agentlens_otel.datasets import Example
from agentlens_otel.model import Case, EvalResult
from agentlens_otel.reading.results import StoredResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.marks import Marks
from agentlens_otel.store.results import Results, RunKey


class DatasetReader:
    """Reads runs as examples that `eval` accepts, each tagged with the evaluators that failed it."""

    def __init__(self, db: Database) -> None:
        self._marks = Marks(db)
        self._results = Results(db)

    def size(self) -> int:
        """How many runs people have added to the dataset."""
        return self._marks.count("dataset")

    def marked(self, among: Container[RunKey] | None = None) -> list[Example]:
        """The runs that people have added to the dataset, with each conversation's turns in order."""
        keys = (key for key in self._marks.runs("dataset") if among is None or key in among)
        return sorted(self._examples({key: self._results.of_run(key) for key in keys}), key=_place_as_turn)

    def of_results(self, results: Iterable[StoredResult]) -> list[Example]:
        """The runs of these results. Only the failures among these results become tags."""
        by_run: dict[RunKey, list[EvalResult]] = {}
        for each in results:
            by_run.setdefault(each.key, []).append(each.result)
        return self._examples(by_run)

    def _examples(self, by_run: Mapping[RunKey, Sequence[EvalResult]]) -> list[Example]:
        examples = []
        for key, own in by_run.items():
            if stored := self._results.run(key):
                failed = [each for each in own if each.outcome == "fail"]
                failed.sort(key=lambda each: each.evaluator)
                tags = tuple(dict.fromkeys(each.evaluator for each in failed))
                note = "\n".join(f"{each.evaluator}: {each.reason or 'failed'}" for each in failed)
                case = Case("-".join(key), stored.run.input, tags=tags)
                examples.append(Example(case, stored.run, {"note": note}))
        return examples


def _place_as_turn(example: Example) -> tuple[str, str, int]:
    run = example.run
    return (run.service or "", run.session_id, run.start_ns or 0) if run and run.session_id else ("", "", 0)
