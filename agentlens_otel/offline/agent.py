"""Running the user's agent on a case, and reading the run from the spans it emits."""

import asyncio
import copy
import dataclasses
import functools
import inspect
import json
import pkgutil
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from pydantic import BaseModel

from agentlens_otel.datasets import Example
from agentlens_otel.dialects import Reader
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.model import Run, Trace
from agentlens_otel.model.history import chat_messages
from agentlens_otel.otlp.sdk import read_sdk_span
from agentlens_otel.otlp.tracing import sdk_provider


class _Recorder(SpanProcessor):
    """Keeps the spans of the cases that are running, and no others."""

    def __init__(self) -> None:
        self.open: dict[int, list[ReadableSpan]] = {}

    def on_end(self, span: ReadableSpan) -> None:
        if span.context and (spans := self.open.get(span.context.trace_id)) is not None:
            spans.append(span)


# A processor cannot be taken off a provider, so each provider gets one for good.
_recorders: weakref.WeakKeyDictionary[TracerProvider, _Recorder] = weakref.WeakKeyDictionary()


def import_agent(name: str) -> Callable[..., Any]:
    if ":" not in name:
        raise InputError(f"agent {name!r}: expected module:function")
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"agent {name!r} cannot be loaded: {_describe(error)}") from None
    return function


class Agent:
    """Calls the user's agent on a case, and reads the run from the spans that it emits.

    The agent is a function of the case's input. It also gets `model` and `history` if it has parameters so
    named.
    """

    def __init__(
        self, function: Callable[..., Any], *, model: str | None, timeout: float | None, concurrency: int
    ) -> None:
        self.concurrency = concurrency
        self._function, self._model, self._timeout = function, model, timeout
        self._slots = asyncio.Semaphore(concurrency)
        try:
            signature = inspect.signature(function)
            self._parameters = list(signature.parameters)[1:]
            signature.bind(None, **self._keywords(Run()))
        except (TypeError, ValueError) as error:
            raise InputError(f"the agent must be a function of one argument, the input: {error}") from None

    def _keywords(self, given: Run) -> dict[str, Any]:
        offered: dict[str, Any] = {"history": chat_messages(given.history)}
        if self._model:
            offered["model"] = self._model
        return {name: value for name, value in offered.items() if name in self._parameters}

    async def run(self, example: Example, reader: Reader) -> Run:
        """A crash or a timeout gives a run with an `error` and no answer."""
        provider = sdk_provider()
        if provider not in _recorders:
            provider.add_span_processor(_recorders.setdefault(provider, _Recorder()))
        recording = _recorders[provider].open
        spans: list[ReadableSpan] = []
        async with self._slots:
            start_ns = time.time_ns()
            # An empty context, so that each case is a trace of its own even when the caller is traced.
            with provider.get_tracer("offline-case").start_as_current_span("case", Context()) as root:
                if not root.is_recording():
                    raise InputError(
                        "spans are not all recorded; unset OTEL_SDK_DISABLED and sample with always_on"
                    )
                ids = root.get_span_context()
                recording[ids.trace_id] = spans
                try:
                    returned, error = await self._attempt(example)
                finally:
                    recording.pop(ids.trace_id)
            end_ns = time.time_ns()
        assert isinstance(root, ReadableSpan), "a span that records is the SDK's"
        top = read_sdk_span(root)
        runs = reader.runs(Trace(top.trace_id, [top, *map(read_sdk_span, spans)]))
        run = _joined(runs) if runs else Run(trace_id=top.trace_id, span_id=top.span_id)
        # Under an agent span the run reads as it does in production. Bare model calls may be inner steps.
        whole = len(runs) == 1 and run.span_id != top.span_id
        return run.replace(
            input=(whole and run.input) or example.run.input,
            output=None if error else _answer(returned, run.output, traced_whole=whole),
            error=error or run.error,
            history=run.history or example.run.history,
            context=run.context or example.run.context,
            available_tools=run.available_tools or example.run.available_tools,
            steps=run.steps or 0,
            start_ns=start_ns,
            end_ns=end_ns,
        )

    async def _attempt(self, example: Example) -> tuple[Any, str | None]:
        # A copy, so that an agent that appends to its input does not change the case.
        request = copy.deepcopy(example.case.input)
        call = functools.partial(self._function, request, **self._keywords(example.run))
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                returned = await asyncio.wrap_future(in_thread(functools.partial(_drained, call)))
                if inspect.isawaitable(returned):
                    returned = await returned
                if isinstance(returned, AsyncIterator):
                    returned = _streamed([piece async for piece in returned])
                return returned, None
        except (Exception, SystemExit) as error:
            return None, f"timed out after {self._timeout:g} s" if deadline.expired() else _describe(error)


def _drained(call: Callable[[], Any]) -> Any:
    try:
        returned = call()
    except StopIteration as error:
        # An asyncio future refuses this exception and would never finish.
        raise RuntimeError(_describe(error)) from error
    return _streamed(list(returned)) if isinstance(returned, Iterator) else returned


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _streamed(pieces: list[Any]) -> Any:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _answer(returned: Any, traced: str | None, *, traced_whole: bool) -> Any:
    if returned is None or (isinstance(returned, str) and traced_whole):
        return traced or returned
    try:
        json.dumps(returned)
    except (TypeError, ValueError, RecursionError):
        # A framework's result object: its spans say better what the answer was.
        return traced or _plain(returned)
    return returned


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return (
        dataclasses.asdict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type)
        else value
    )


def _joined(runs: Sequence[Run]) -> Run:
    """Agents called one after another worked on the same case: the last one's answer, and all their work."""
    ordered = sorted(runs, key=lambda run: run.start_ns or 0)
    lists = {
        name: [item for run in ordered for item in getattr(run, name)]
        for name in ("tools", "context", "span_errors", "spans", "timeline")
    }
    lists["available_tools"] = [
        *{tool.name: tool for run in ordered for tool in run.available_tools}.values()
    ]
    sums = {
        name: sum(known)
        if (known := [value for run in runs if (value := getattr(run, name)) is not None])
        else None
        for name in ("steps", "input_tokens", "output_tokens", "cost_usd")
    }
    return ordered[-1].replace(**lists, **sums, cut=any(run.cut for run in runs))
