"""Which half a labelled run is in: the one that a judge may learn from, or the one held out to test it."""

from agentlens_otel.model import Run
from agentlens_otel.trust import tuning


def group_of(run: Run) -> tuple[str, str]:
    return (run.service or "", run.session_id) if run.session_id else ("", run.trace_id or "")


def is_held_out(run: Run) -> bool:
    """Whether its label is kept for testing changes. Later turns quote earlier ones, so they share a half."""
    return tuning.is_held_out(group_of(run))
