"""Putting a result's span and event in the outbox, in the transaction that stores the result."""

from collections.abc import Collection, Mapping

from agentlens_otel.emit import names, records
from agentlens_otel.model import EvalResult
from agentlens_otel.store.outbox import Outbox, Signal
from agentlens_otel.store.results import StoredRun


class Publisher:
    """`signals` are those that have somewhere to go."""

    def __init__(self, outbox: Outbox, signals: Collection[Signal], *, explain: bool) -> None:
        self._outbox = outbox
        self._signals = signals
        self._explain = explain

    def result(self, stored: StoredRun, result: EvalResult, start: float, end: float) -> None:
        if "traces" in self._signals:
            spans = records.evaluation_spans(stored, result, start, end, explain=self._explain)
            self._outbox.put("traces", [(stored.key[0], spans)], end)
        if "logs" in self._signals:
            attributes = records.result_attributes(result, explain=self._explain)
            self.event(stored, names.EVALUATION_EVENT, attributes | records.run_attributes(stored.run), end)

    def blame(self, stored: StoredRun, result: EvalResult, now: float) -> None:
        """Say which step was at fault, for a result that went out before that was known."""
        if result.blamed_span_id:
            attributes = records.blame_attributes(result) | records.run_attributes(stored.run)
            self.event(stored, names.BLAME_EVENT, attributes, now)

    def event(
        self, stored: StoredRun, name: str, attributes: Mapping[str, records.Value], now: float
    ) -> None:
        if "logs" in self._signals:
            self._outbox.put("logs", [(stored.key[0], records.event(stored, name, attributes, now))], now)
