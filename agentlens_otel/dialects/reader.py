"""Traces in, runs out."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import entry_points
from os.path import commonprefix
from typing import TYPE_CHECKING

from agentlens_otel.dialects.conventions import BUILT_IN, gen_ai, home_made
from agentlens_otel.dialects.decoding import decode
from agentlens_otel.dialects.dialect import Dialect, Role
from agentlens_otel.dialects.grouping import group_runs
from agentlens_otel.dialects.layout import Layout
from agentlens_otel.dialects.lazy_run import LazyRun
from agentlens_otel.dialects.view import SpanView
from agentlens_otel.model import Event, Run, Span, Trace

if TYPE_CHECKING:
    from agentlens_otel.config import FieldSettings

logger = logging.getLogger(__name__)
ENTRY_POINT_GROUP = "agentlens_otel.dialects"
# Of all the sets of attribute names whose layout is kept, and of one such set.
_MAX_REMEMBERED_NAMES = 50_000
_MAX_NAMES_IN_A_SET = 500


class Reader:
    """Reads with the `fields:` settings first, then installed dialects, then the built-in ones."""

    def __init__(self, fields: FieldSettings | None = None) -> None:
        own = [home_made.dialect(fields)] if fields else []
        self._dialects = (*own, *_installed_dialects(), *BUILT_IN)
        self._keys = frozenset(key for dialect in self._dialects for key in dialect.keys)
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._remembered_names = 0
        self._id_keys = {
            "session_id": [key for dialect in self._dialects for key in dialect.session_keys],
            "user_id": [key for dialect in self._dialects for key in dialect.user_keys],
        }
        self.id_keys = frozenset(key for keys in self._id_keys.values() for key in keys)
        # For callers that have only bytes: a serialised trace that holds none of these has no GenAI span.
        self.markers = _common_prefixes(self._keys)

    def may_be_genai(self, attribute_names: Iterable[str]) -> bool:
        """False if spans with only these attributes have no role, and so make no run."""
        return not self._keys.isdisjoint(attribute_names)

    def role(self, span: Span) -> Role | None:
        """None for a span that is not GenAI work. Decodes no JSON, and works on an open span."""
        return self._view(span).role

    def runs(self, trace: Trace) -> list[Run]:
        """In start order. The order of the spans does not matter, nor do repeats."""
        by_id: dict[str, SpanView] = {}
        for span in trace.spans:
            known = by_id.get(span.span_id)
            if known is None or _completeness(span) > _completeness(known.span):
                by_id[span.span_id] = self._view(span)
        if trace.logs:
            _attach_logs(trace.logs, by_id)
        return [LazyRun.of(trace.trace_id, group, self._id_keys) for group in group_runs(by_id)]

    def capture_hint(self, run: Run) -> str:
        """The setting that turns content capture on for the instrumentation that made this run."""
        views = sorted(map(self._view, run.spans), key=lambda view: view.role is not Role.MODEL)
        view = next((view for view in views if view.role), None)
        if view is None:
            return gen_ai.DIALECT.capture_hint
        hints = (dialect.capture_hint for dialect in view.layout.dialects if dialect is not gen_ai.DIALECT)
        return next(filter(None, hints), None) or gen_ai.capture_hint(view.span)

    def origins(self, run: Run) -> dict[str, str]:
        """For each field of a run that this reader made, the attribute and span it came from."""
        return run.origins() if isinstance(run, LazyRun) else {}

    def stated_ids(self, field: str, attributes: Mapping[str, object]) -> set[str]:
        """Every `user_id` or `session_id` that these attributes give, as written and as a run has it."""
        stated = [attributes[key] for key in self._id_keys.get(field, ()) if key in attributes]
        return {str(each) for value in stated for each in (value, decode(value))}

    def _view(self, span: Span) -> SpanView:
        names = (*span.attributes,)
        layout = self._layouts.get(names) or self._new_layout(names)
        for dialect in layout.dialects if layout.claimed else ():
            try:
                role = dialect.role(span)
            except Exception:  # an attribute of an unforeseen type, or a fault in a third party's dialect
                continue
            if role is not None:
                return SpanView(span, role, layout)
        return SpanView(span, None, layout)

    def _new_layout(self, names: tuple[str, ...]) -> Layout:
        """Every convention borrows from the OpenTelemetry one, so that always has the last word."""
        keys = self._keys.intersection(names)
        dialects = tuple(d for d in self._dialects if d is gen_ai.DIALECT or not keys.isdisjoint(d.keys))
        layout = Layout(dialects, claimed=bool(keys))
        if len(names) <= _MAX_NAMES_IN_A_SET:
            if self._remembered_names > _MAX_REMEMBERED_NAMES:
                self._layouts, self._remembered_names = {}, 0
            self._layouts[names] = layout
            self._remembered_names += len(names)
        return layout


def _completeness(span: Span) -> tuple[int, int, int]:
    return span.end_ns, len(span.attributes), len(span.events)


def _attach_logs(logs: Sequence[Event], by_id: dict[str, SpanView]) -> None:
    """Records of one instant keep the order they came in: nothing else tells a conversation's order."""
    by_span: defaultdict[str, dict[object, Event]] = defaultdict(dict)
    for log in sorted(logs, key=lambda log: log.time_ns):
        identity = (log.time_ns, log.name, repr(log.body), repr(dict(log.attributes)))
        by_span[log.span_id].setdefault(identity, log)
    for span_id, distinct in by_span.items():
        if span_id in by_id:
            by_id[span_id].logs = list(distinct.values())


def _common_prefixes(keys: Iterable[str]) -> tuple[bytes, ...]:
    by_namespace = defaultdict(list)
    for key in keys:
        by_namespace[key.partition(".")[0]].append(key)
    return tuple(sorted(commonprefix(group).encode() for group in by_namespace.values()))  # noqa: RUF071


def _installed_dialects() -> tuple[Dialect, ...]:
    dialects = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            dialect = entry.load()
            if not isinstance(dialect, Dialect):
                raise TypeError(f"{entry.value} is not a Dialect")
        except Exception as error:
            logger.warning("the dialect %r is left out: %s", entry.name, error)
        else:
            dialects.append(dialect)
    return tuple(dialects)
