"""Deciding when a span that was held back from forwarding leaves, and with which results on it."""

from collections.abc import Mapping

from agentlens_otel.emit.records import Value, top_span_attributes
from agentlens_otel.errors import StoreError
from agentlens_otel.store.results import Results, RunKey


def ready_to_leave(
    held: Mapping[RunKey, bool], results: Results, *, explain: bool
) -> dict[RunKey, dict[str, Value]]:
    """`held` says for each span whether it is overdue. An overdue span takes the results that there are."""
    try:
        awaiting = results.awaiting(trace_id for trace_id, _ in held)
        return {
            key: top_span_attributes(results.of_run(key), explain=explain) if key in awaiting else {}
            for key, overdue in held.items()
            if overdue or not awaiting.get(key)
        }
    except StoreError:
        # The other stages report a failing store. It must not keep a span past its time.
        return {key: {} for key, overdue in held.items() if overdue}
