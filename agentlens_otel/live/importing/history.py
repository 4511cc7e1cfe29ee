"""The runs in trace files, and which of them an import must leave out."""

import logging
from collections.abc import Iterator, Sequence
from typing import Literal

from agentlens_otel.background import describe
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.live.deciding import own_time
from agentlens_otel.model import Run, Trace
from agentlens_otel.redaction import pseudonym
from agentlens_otel.store.counted import CountedRuns
from agentlens_otel.store.database import Database
from agentlens_otel.store.forgotten import Forgotten
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.spool import traces_in_spool

log = logging.getLogger("agentlens_otel")
# "unknown": its hour has counted runs of its service, and the store cannot tell whether it is one of them.
Status = Literal["new", "too_old", "forgotten", "counted", "unknown"]
_TRACES_AT_ONCE = 100
_SPANS_AT_ONCE = 2000


class History:
    """Reads traces as runs, oldest first, and holds each against the store as it is now."""

    def __init__(
        self, traces: Sequence[Trace], config: Config, db: Database, now: float, service: str | None
    ) -> None:
        """`service` is for the runs that name none."""
        self.traces = len(traces)
        self._traces = traces
        self._reader = Reader(config.fields)
        self._db = db
        self._counted = CountedRuns(db)
        self._earliest = now - config.retention.days * DAY
        self._service = service
        self._unreadable: set[int] = set()

    def batches(self, places: Sequence[int] | None = None) -> Iterator[tuple[int, list[tuple[int, Run]]]]:
        """The runs of some whole traces, each with its trace's place, after the place of the last."""
        places = range(self.traces) if places is None else places
        batch, spans = list[tuple[int, Run]](), 0
        for number, place in enumerate(places, 1):
            trace = self._traces[place]
            batch += [(place, run) for run in self._runs(place, trace)]
            spans += len(trace.spans)
            if number % _TRACES_AT_ONCE == 0 or spans >= _SPANS_AT_ONCE or number == len(places):
                yield place, batch
                batch, spans = [], 0

    def _runs(self, place: int, trace: Trace) -> Sequence[Run]:
        for span in trace.spans if self._service else ():
            if str(span.resource.get("service.name") or "unknown_service").startswith("unknown_service"):
                span.resource = {**span.resource, "service.name": self._service}
        try:
            return self._reader.runs(trace)
        except Exception as error:
            if place not in self._unreadable:
                self._unreadable.add(place)
                log.warning(
                    "trace %s could not be read, and is left out: %s", trace.trace_id, describe(error)
                )
            return []

    def statuses(self, runs: Sequence[Run]) -> list[Status]:
        """With the ledger locked, no other process can count one of the new runs before the commit."""
        self._counted.refresh()
        trace_ids = {run.trace_id or "" for run in runs}
        # A receiver has counted these, or is about to.
        arriving, forgotten = traces_in_spool(self._db, trace_ids), self._forgotten(runs)

        def status(run: Run) -> Status:
            if own_time(run) < self._earliest:
                return "too_old"
            if run.trace_id in forgotten:
                return "forgotten"
            return "counted" if run.trace_id in arriving else self._counted.status(run, ("", OTHER))

        return [status(run) for run in runs]

    def _forgotten(self, runs: Sequence[Run]) -> set[str | None]:
        """The traces with a run from before `forget` was given one of its ids. Later runs are new data."""
        ids = [
            (run, subject, spelling)
            for run in runs
            for subject in ("trace_id", "session_id", "user_id")
            if (value := getattr(run, subject))
            for spelling in (value, pseudonym(value))
        ]
        forgotten = Forgotten(self._db)
        times = forgotten.subjects({(subject, value) for _, subject, value in ids})
        return forgotten.among(run.trace_id or "" for run in runs) | {
            run.trace_id
            for run, subject, value in ids
            if (subject, value) in times
            and (subject == "trace_id" or (run.start_ns or 0) / 1e9 <= times[subject, value])
        }
