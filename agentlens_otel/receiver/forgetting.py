"""Erasing a user, a conversation or a trace from everywhere that we keep anything."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

from agentlens_otel.config import Config
from agentlens_otel.dialects import Reader
from agentlens_otel.errors import StoreError
from agentlens_otel.receiver.subjects import SubjectSearch
from agentlens_otel.redaction import pseudonym
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.connect import connect
from agentlens_otel.store.database import Database, chunks
from agentlens_otel.store.erasure import (
    Subject,
    conversations_of,
    end_jobs,
    erase_quotes,
    erase_runs,
    erase_traces,
    open_turns_about,
    runs_about,
)
from agentlens_otel.store.forgotten import Forgotten
from agentlens_otel.store.raw_requests import cut_mixed_requests, raw_requests
from agentlens_otel.store.search import SearchIndex
from agentlens_otel.store.store import Store
from agentlens_otel.text import storable

_MAX_PASSES = 4
_ALWAYS_COUNTED = ("runs", "cached_verdicts", "spooled_traces")


@dataclass(slots=True)
class Erased:
    """What `forget` erased, and what it could not."""

    counts: dict[str, int]
    # A sentence for each thing that is left.
    left: list[str] = field(default_factory=list)
    # What no `forget` with these options would have cleared.
    notes: list[str] = field(default_factory=list)


def forget(config: Config, subject: Subject, value: str, *, other_caches: list[str], compact: bool) -> Erased:
    erased = Erased(dict.fromkeys(_ALWAYS_COUNTED, 0))
    locations = dict.fromkeys([config.store, *([config.spool] if config.spool else []), *other_caches])
    with ExitStack() as stack:
        databases = [stack.enter_context(closing(connect(each, create=False))) for each in locations]
        Forgotten(databases[0]).add_subject(subject, value, time.time())
        eraser = _Eraser(databases, Reader(config.fields), subject, value)
        # A running receiver moves spans from table to table, so only a pass that finds nothing is proof.
        for _ in range(_MAX_PASSES):
            if not (counts := eraser.erase()):
                break
            erased.counts |= {what: erased.counts.get(what, 0) + count for what, count in counts.items()}
        else:
            erased.left.append("More keeps arriving under this id. Run this again once it has stopped.")
        if eraser.leaves_other_turns():
            erased.notes.append(
                "Other turns of the same conversation stay, and their spans may repeat what was erased. "
                "`--conversation` erases them too."
            )
        for db in databases if compact else ():
            try:
                SearchIndex(db).purge()
                db.scrub()
            except StoreError as error:
                erased.left.append(f"Erased text may still be in the files ({error}). Run this again.")
        if not compact:
            erased.notes.append("Erased text stays in the files until `forget` runs without --no-compact.")
        elif any(db.engine == "postgres" for db in databases):
            erased.notes.append("PostgreSQL's own files and log keep old bytes until they are overwritten.")
    return erased


class _Eraser:
    """Finds one subject's traces in all the databases, and erases them from each. The store comes first."""

    def __init__(self, databases: Sequence[Database], reader: Reader, subject: Subject, value: str) -> None:
        self._databases = databases
        self._store = Store(databases[0])
        self._subject = subject
        # Redaction may have stored the id as a hash.
        self._values = [storable(value), pseudonym(value)]
        self._search = SubjectSearch(reader, subject, self._values)
        self._traces = {value} if subject == "trace_id" else set()
        self._sessions = set[str]()

    def erase(self) -> Counter[str]:
        """One pass. Counts only the kinds of which it found any."""
        counts, now = Counter[str](), time.time()
        runs = runs_about(self._store.db, self._subject, self._values)
        self._traces |= {trace_id for trace_id, _ in runs} | self._traces_without_a_run()
        for db in self._databases:
            Forgotten(db).expire(now)
            Forgotten(db).add(self._traces, now)
        conversations = conversations_of(self._store.db, self._traces)
        for conversation in conversations:
            erase_quotes(self._store.db, conversation)
        self._sessions |= {each.session_id for each in conversations}
        # Runs and the cache go last: after a failure, they lead the next try to the same traces.
        for db in self._databases:
            rows = erase_traces(db, self._traces)
            counts["spooled_traces"] += rows["spool_traces"]
            counts["open_turns"] += rows["open_turns"]
            counts["feedback"] += rows["feedback"]
            counts["unsent_requests"] += rows["outbox"] + rows["spool_held"]
            counts["unsent_requests"] += cut_mixed_requests(db, partial(self._search.without, self._traces))
        with self._store.db.transaction():
            problems = self._store.problems.of_runs(runs)
            erase_runs(self._store.db, runs)
            self._store.problems.erase_emptied(problems)
        counts["runs"] += len(runs)
        counts["jobs"] += end_jobs(self._store, self._traces, now)
        for db in self._databases:
            counts["cached_verdicts"] += JudgeCache(db).forget(self._subject, self._values)
            # A judge of a later turn may have been shown an erased one.
            for some in chunks(sorted({each.session_id for each in conversations})):
                counts["cached_verdicts"] += JudgeCache(db).forget("session_id", some)
        return +counts

    def leaves_other_turns(self) -> bool:
        db = self._store.db
        return any(
            runs_about(db, "session_id", some) or open_turns_about(db, "session_id", some)
            for some in chunks(sorted(self._sessions))
        )

    def _traces_without_a_run(self) -> set[str]:
        found = set[str]()
        for db in self._databases if self._subject != "trace_id" else ():
            found |= open_turns_about(db, self._subject, self._values)
            found |= JudgeCache(db).traces_about(self._subject, self._values)
            for request in raw_requests(db):
                found.update(self._search.traces_in(request.signal, request.body))
        return found
