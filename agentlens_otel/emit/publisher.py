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
        if not self._signals:
            return
        attributes = records.result_attributes(result, explain=self._explain)
        if "traces" in self._signals:
            span = records.evaluation_span(stored, result, attributes, start, end)
            self._outbox.put("traces", [(stored.key[0], span)], end)
        self.event(stored, names.EVALUATION_EVENT, attributes, end)

    def event(
        self, stored: StoredRun, name: str, attributes: Mapping[str, records.Value], now: float
    ) -> None:
        if "logs" in self._signals:
            self._outbox.put("logs", [(stored.key[0], records.event(stored, name, attributes, now))], now)
