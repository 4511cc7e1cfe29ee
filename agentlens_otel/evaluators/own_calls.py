"""Telling a judge's own model calls from the agent's, so that they never become runs to judge."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import context

_judging = ContextVar("agentlens_judging", default=False)


def judging() -> bool:
    """Whether this thread or task is making a judge call."""
    return _judging.get()


@contextmanager
def own_call() -> Iterator[None]:
    """Ask instrumentation to stay silent, and set `judging` for the kind that does not listen."""
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    mark = _judging.set(True)
    try:
        yield
    finally:
        _judging.reset(mark)
        context.detach(token)
