"""A Run that reads its content on first use, so that a run nobody judges costs no JSON decoding."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from agentlens_otel.dialects.agents import agent_name, name_of_span
from agentlens_otel.dialects.content import Content
from agentlens_otel.dialects.decoding import decode, is_blank
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.exchange import Exchange
from agentlens_otel.dialects.grouping import Group
from agentlens_otel.dialects.model_calls import (
    ModelCall,
    last_call,
    model_calls,
    model_name,
)
from agentlens_otel.dialects.timeline import Timeline
from agentlens_otel.dialects.tool_definitions import tool_definitions
from agentlens_otel.dialects.usage import cost, tokens
from agentlens_otel.dialects.view import SpanView, found, tolerantly
from agentlens_otel.model import Run, Step

# Keeps the many runs under one deep chain linear.
_MAX_ANCESTORS = 64
_set = object.__setattr__


class LazyRun(Run):
    """Slots left unset are filled, a group at a time, by `__getattr__`."""

    __slots__ = ("_content", "_exchange", "_group", "_id_keys")
    _content: Content
    _exchange: Exchange
    _group: Group
    _id_keys: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, trace_id: str, group: Group, id_keys: Mapping[str, Sequence[str]]) -> "LazyRun":
        heads, views = group.heads, group.views
        first = heads[0] if heads else views[0]
        span, calls = first.span, model_calls(views)
        service = span.resource.get("service.name")
        spans = [view.span for view in views]
        run = object.__new__(cls)
        _set(run, "_group", group)
        _set(run, "_exchange", exchange := Exchange(heads, views, calls))
        _set(run, "_content", Content(exchange))
        _set(run, "_id_keys", id_keys)
        _set(run, "trace_id", trace_id)
        _set(run, "span_id", span.span_id if heads else (first.root or first).span.parent_id)
        _set(run, "spans", spans)
        _set(run, "service", None if service is None else str(service))
        _set(
            run, "agent", agent_name(first) or next(filter(None, map(agent_name, views)), name_of_span(first))
        )
        _set(run, "steps", len(calls) or None)
        _set(run, "incomplete", not heads)
        _set(run, "start_ns", span.start_ns)
        _set(run, "end_ns", span.end_ns if len(heads) == 1 else max(v.span.end_ns for v in heads or views))
        return run

    def __getattr__(self, name: str) -> Any:
        if name not in _READERS:
            raise AttributeError(f"'Run' object has no attribute {name!r}")
        read, defaults = _READERS[name]
        values = tolerantly(read, self) or defaults
        for field, value in values.items():
            _set(self, field, value)
        return values[name]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Run):
            return NotImplemented
        return all(
            getattr(self, each.name) == getattr(other, each.name) for each in fields(Run) if each.compare
        )

    __hash__ = Run.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Run, **{each.name: getattr(self, each.name) for each in fields(Run)}), ()

    @property
    def lacks_content(self) -> bool:
        """It is asked of every run, so the answer is not decoded where the request settles it."""
        return not self._content.shows_content() and self.unjudgeable == "no_content"

    def origins(self) -> dict[str, str]:
        """Where each field that has a value came from."""
        self.to_json()
        return self._exchange.origins

    def steps_inside_tools(self) -> dict[int, list[Step]]:
        """Most runs have none, which their spans show without a timeline."""
        nested = any(view.within and view.aside and view.role for view in self._group.views)
        return Run.steps_inside_tools(self) if nested else {}

    def _replies_withheld(self) -> dict[str, Any]:
        """An empty reply is a reply, but a placeholder is not."""
        values = (value for view in self._group.views for value, _ in view.values("output", blank_too=True))
        return {
            "replies_withheld": all(value in ("__REDACTED__", "<elided>", "{}", [], {}) for value in values)
        }

    def _timeline(self) -> dict[str, Any]:
        return {"timeline": Timeline(self, self._exchange, self._content).steps()}

    def _available_tools(self) -> dict[str, Any]:
        return {"available_tools": tool_definitions(self._exchange)}

    def _attributes(self) -> dict[str, Any]:
        heads = self._group.heads
        maps: list[Any] = []
        view = heads[0] if heads else None
        while view is not None and len(maps) < _MAX_ANCESTORS:
            maps.append(view.span.attributes)
            view = view.parent
        maps.append((heads or self._group.views)[0].span.resource)
        return {"attributes": ChainMap(*maps)}

    def _errors(self) -> dict[str, Any]:
        heads, failures = self._group.heads, self._exchange.endings.failures
        if not failures:
            return {"error": None, "span_errors": ()}
        error = failures.get(heads[-1]) if heads else None
        final = next(filter(None, map(failures.get, last_call(self._exchange.calls))), None)
        if error is None and final and not self.output:
            error = final
        failed = tuple(f"{view.span.name}: {failure}" for view, failure in failures.items())
        return {"error": error, "span_errors": failed}

    def _usage(self) -> dict[str, Any]:
        """An agent span's totals are the last resort: they may run on from earlier turns."""
        calls, heads = self._exchange.calls, [head for head in self._group.heads if head.role is Role.AGENT]
        readers: dict[str, Callable[[Sequence[SpanView]], Any]] = {
            "input_tokens": lambda call: tokens(call, "input_tokens"),
            "output_tokens": lambda call: tokens(call, "output_tokens"),
            "cost_usd": cost,
        }
        values: dict[str, Any] = {}
        for name, read in readers.items():
            amounts = [amount for call in calls if (amount := read(call)) is not None]
            amounts = amounts or [amount for head in heads if (amount := read([head])) is not None]
            values[name] = sum(amounts) if amounts else None
        # The outer span of a call has the name that was asked for.
        named = found(
            [*reversed(self._naming_call()), *(call[0] for call in calls), *heads], "model", model_name
        )
        if named:
            self._exchange.origins["model"] = named[1]
        return values | {"model": named[0] if named else None}

    def _naming_call(self) -> ModelCall:
        """Telling which call answered takes decoding, so it is left out where all have the same model."""
        if len({str(call[-1].get("model")) for call in self._exchange.calls}) > 1:
            return tolerantly(lambda: self._exchange.answering_call) or last_call(self._exchange.calls)
        return last_call(self._exchange.calls)

    def _ids(self) -> dict[str, Any]:
        holders = [self.attributes, *(span.attributes for span in self.spans)]
        values = dict.fromkeys(self._id_keys)
        present = set().union(*holders)
        for name, keys in self._id_keys.items():
            for key in filter(present.__contains__, keys):
                stated = (each.get(key) for each in holders)
                if (value := next((v for v in stated if not is_blank(v)), None)) is not None:
                    values[name], self._exchange.origins[name] = str(decode(value)), key
                    break
        return values


def _content_field(name: str) -> tuple[Callable[[LazyRun], dict[str, Any]], str]:
    return lambda run: {name: getattr(run._content, name)}, name


def _readers(*groups: tuple[Callable[[LazyRun], dict[str, Any]], str]) -> dict[str, Any]:
    empty = Run()
    readers: dict[str, Any] = {}
    for read, names in groups:
        defaults = {name: getattr(empty, name) for name in names.split()}
        readers |= dict.fromkeys(defaults, (read, defaults))
    return readers


_READERS = _readers(
    *map(_content_field, ("input", "output", "system", "tools", "context", "history", "cut", "paused")),
    (LazyRun._replies_withheld, "replies_withheld"),
    (LazyRun._timeline, "timeline"),
    (LazyRun._available_tools, "available_tools"),
    (LazyRun._attributes, "attributes"),
    (LazyRun._errors, "error span_errors"),
    (LazyRun._usage, "model input_tokens output_tokens cost_usd"),
    (LazyRun._ids, "session_id user_id"),
)
