"""Erasing a user, a conversation or a trace from everywhere that we keep anything."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from agentlens_otel.assembly.spooled import runs_in
from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.redaction import pseudonym
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.connect import connect
from agentlens_otel.store.erasure import Subject, erase_runs, erase_unsent, runs_about
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.spool import Spool
from agentlens_otel.text import storable


def forget(
    config: Config, subject: Subject, value: str, *, other_caches: list[str], compact: bool
) -> dict[str, int]:
    """How many runs, cached verdicts and spooled traces were erased."""
    # Redaction may have stored the id as a hash.
    values = [storable(value), pseudonym(value)]
    with ExitStack() as stack:
        databases = [
            stack.enter_context(closing(connect(location, create=False)))
            for location in (config.store, *([config.spool] if config.spool else []), *other_caches)
        ]
        db, spool = databases[0], Spool(databases[1] if config.spool else databases[0])
        spooled = list(_spooled_traces(spool, Reader(config.fields), subject, value))
        spool.remove(spooled)
        runs = runs_about(db, subject, values)
        erase_runs(db, runs)
        traces = {*spooled, *(trace_id for trace_id, _ in runs)}
        Feedbacks(db).erase_traces(traces.union(values) if subject == "trace_id" else traces)
        if compact:
            SearchIndex(db).purge()
        verdicts = 0
        for each in databases:
            erase_unsent(each, traces)
            verdicts += JudgeCache(each).forget(subject, values)
            if compact:
                each.scrub()
    return {"runs": len(runs), "cached_verdicts": verdicts, "spooled_traces": len(spooled)}


def _spooled_traces(spool: Spool, reader: Reader, subject: Subject, value: str) -> Iterator[str]:
    for trace_id in [value] if subject == "trace_id" else spool.trace_ids_holding(value):
        parts = spool.parts_of(trace_id)
        if subject == "trace_id":
            yield from [trace_id] if parts else []
        elif any(getattr(run, subject) == value for run in runs_in(trace_id, parts, reader)):
            yield trace_id
