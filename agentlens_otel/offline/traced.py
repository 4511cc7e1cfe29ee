"""The runs in trace files as examples whose content stays on disk, so that any number fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any

from agentlens_otel.datasets import Example
from agentlens_otel.dialects import Reader
from agentlens_otel.model import Case, Run
from agentlens_otel.otlp.files import Progress, TraceFiles

_TRACES_IN_MEMORY = 8
# What grouping and reports ask of every run.
_IN_MEMORY = ("trace_id", "span_id", "session_id", "service", "agent", "start_ns", "end_ns", "error")


class _OnDisk:
    """Stands for a value. A field that it does not hold is read anew from the file each time."""

    __slots__ = ()
    _read: Callable[[], Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._read(), name)

    def __eq__(self, other: object) -> bool:
        return bool(in_memory(self) == in_memory(other))

    def __hash__(self) -> int:
        return hash(in_memory(self))

    def __reduce__(self) -> tuple[Any, ...]:
        kind = Run if isinstance(self, Run) else Case
        return partial(kind, **{each.name: getattr(self, each.name) for each in fields(kind)}), ()


class _RunOnDisk(_OnDisk, Run):
    __slots__ = ("_read",)


class _CaseOnDisk(_OnDisk, Case):
    __slots__ = ("_read",)


def in_memory(value: Any) -> Any:
    """The run or case itself, for work that reads much of it."""
    read = getattr(value, "_read", None) if isinstance(value, _OnDisk) else None
    return read() if read else value


def traced_examples(paths: Sequence[str], reader: Reader, progress: Progress) -> list[Example]:
    """The files are read together, because a trace and its log records may be in different ones."""
    traces = TraceFiles(paths, progress)
    runs_of = lru_cache(_TRACES_IN_MEMORY)(lambda place: reader.runs(traces[place]))

    def read_run(place: int, index: int) -> Run:
        return runs_of(place)[index]

    def read_case(place: int, index: int) -> Case:
        run = read_run(place, index)
        return Case("", run.input, tags=_slices(run.service, run.agent))

    examples = []
    for place in range(len(traces)):
        progress(place, len(traces))
        for index, run in enumerate(runs_of(place)):
            held = {name: getattr(run, name) for name in _IN_MEMORY}
            tags = _slices(run.service, run.agent)
            case = _holding(_CaseOnDisk, partial(read_case, place, index), id="", expected=None, tags=tags)
            examples.append(Example(case, _holding(_RunOnDisk, partial(read_run, place, index), **held)))
    return examples


def _holding(kind: type[Any], read: Callable[[], Any], **held: Any) -> Any:
    value = object.__new__(kind)
    for name, each in {"_read": read, **held}.items():
        object.__setattr__(value, name, each)
    return value


@lru_cache(maxsize=256)
def _slices(service: str | None, agent: str | None) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in (("service", service), ("agent", agent)) if value)
