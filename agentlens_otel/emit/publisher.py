"""Putting a result's spans, event and scores in the outbox, in the transaction that stores the result."""

from collections.abc import Collection, Mapping

from agentlens_otel.emit import names, records
from agentlens_otel.emit.scores import SCORES_PREFIX, scores_of
from agentlens_otel.model import EvalResult
from agentlens_otel.store.outbox import Outbox
from agentlens_otel.store.results import StoredRun


class Publisher:
    """Puts results in the outbox, in the form that each of `destinations` takes."""

    def __init__(self, outbox: Outbox, destinations: Collection[str], *, explain: bool) -> None:
        self._outbox = outbox
        self._destinations = destinations
        self._score_destinations = [each for each in destinations if each.startswith(SCORES_PREFIX)]
        self._explain = explain

    def result(self, stored: StoredRun, result: EvalResult, start: float, end: float) -> None:
        if "traces" in self._destinations:
            spans = records.evaluation_spans(stored, result, start, end, explain=self._explain)
            self._outbox.put("traces", [(stored.key[0], spans)], end)
        if "logs" in self._destinations:
            attributes = records.result_attributes(result, explain=self._explain)
            self.event(stored, names.EVALUATION_EVENT, attributes | records.run_attributes(stored.run), end)
        self._scores(stored, result, end)

    def blame(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        """Say which step was at fault, for a result that went out before that was known."""
        if result.blamed_span_id:
            attributes = records.blame_attributes(result) | records.run_attributes(stored.run)
            self.event(stored, names.BLAME_EVENT, attributes, now)
            self._scores(stored, result, now)

    def _scores(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        if self._score_destinations:
            lines = [
                (each.trace_id, each.to_line()) for each in scores_of(stored, result, explain=self._explain)
            ]
            for destination in self._score_destinations:
                self._outbox.put(destination, lines, now)

    def event(
        self, stored: StoredRun, name: str, attributes: Mapping[str, records.Value], now: float
    ) -> None:
        if "logs" in self._destinations:
            self._outbox.put("logs", [(stored.key[0], records.event(stored, name, attributes, now))], now)
