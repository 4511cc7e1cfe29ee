"""Opening files, folders and standard input, and gathering what they hold into traces."""

import gzip
import io
import logging
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import Event, Span, Trace
from agentlens_otel.otlp.files.documents import read_documents
from agentlens_otel.otlp.files.protobuf import REQUEST_TAG, read_protobuf
from agentlens_otel.otlp.files.shapes import Item, read_items

logger = logging.getLogger(__name__)

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 65536
_UNREADABLE = (OSError, EOFError, zlib.error)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Anchored, because a dataset may quote a trace in one of its cells.
_TRACE_OPENING = re.compile(
    rb"""(?:\xef\xbb\xbf)?[\s\[]*\{\s*(?:"(?:result|trace)"\s*:\s*\{\s*)?(?:
        "(?:resource(?:Spans|Logs|Metrics|_metrics)|batches|traceID)"
      | "data"\s*:\s*\[\s*\{\s*"(?:traceID|spans|processes)"
      | "name"\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*"context"\s*:\s*\{\s*"trace_id"
      | "body"\s*:.*?"severity_number"\s*:
    )""",
    re.VERBOSE | re.DOTALL,
)


def read_traces(paths: Sequence[str]) -> Iterator[Trace]:
    """The traces in files, folders and "-" (standard input), oldest first.

    A trace may be spread over all of them, so it is given once all are read. Raises InputError for a
    file that cannot be read. A span that cannot be read is left out with a warning.
    """
    spans: defaultdict[str, list[Span]] = defaultdict(list)
    logs: defaultdict[str, list[Event]] = defaultdict(list)
    for name in (name for path in paths for name in _files(str(path))):
        for item in _read_file(name):
            if isinstance(item, Span):
                spans[item.trace_id].append(item)
            else:
                logs[item.trace_id].append(item)
    if logs and not spans:
        raise InputError(
            f"{', '.join(map(str, paths))}: log records but no spans; name the trace file as well"
        )
    for trace_id in sorted(spans, key=lambda key: (min(span.start_ns for span in spans[key]), key)):
        yield Trace(trace_id, spans.pop(trace_id), logs.pop(trace_id, ()))


def is_trace_file(path: str | Path) -> bool:
    """Whether a file begins like a trace or log file. Folders and standard input count as such."""
    if str(path) == "-" or Path(path).is_dir():
        return True
    try:
        with _opened(str(path)) as stream:
            head = stream.peek(_HEAD_BYTES)
    except _UNREADABLE:
        return False
    return _is_protobuf(head) or _TRACE_OPENING.match(head) is not None


def _files(path: str) -> list[str]:
    """In a folder, files of other kinds are passed over."""
    if path == "-" or not Path(path).is_dir():
        return [path]
    inside = sorted(each for each in Path(path).rglob("*") if each.is_file())
    visible = [each for each in inside if not any(p.startswith(".") for p in each.relative_to(path).parts)]
    if not (files := [str(each) for each in visible if is_trace_file(each)]):
        raise InputError(f"{path}: no trace files in this folder")
    return files


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
        stream = io.BufferedReader(raw, _HEAD_BYTES)
        # Standard input stays open.
        stack.callback(stream.detach)
        if stream.peek(2).startswith(_GZIP_MAGIC):
            yield stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=stream), _HEAD_BYTES))
        else:
            yield stream


def _is_protobuf(head: bytes) -> bool:
    is_framed = head[:1] <= b"\x08" and head[4:5] == REQUEST_TAG
    return is_framed or (head[:1] == REQUEST_TAG and _CONTROL_BYTE.search(head) is not None)


def _read_file(path: str) -> Iterator[Span | Event]:
    name = "standard input" if path == "-" else path
    try:
        with _opened(path) as stream:
            if not _is_protobuf(stream.peek(_HEAD_BYTES)):
                yield from _read_json(stream, name)
            elif items := read_protobuf(stream.read()):
                yield from items
            else:
                raise InputError(f"{name}: broken or cut short: neither OTLP protobuf nor JSON")
    except _UNREADABLE as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8 text, gzip or OTLP protobuf") from None


def _read_json(stream: Any, name: str) -> Iterator[Span | Event]:
    line = 0
    for line, document in read_documents((raw.decode("utf-8-sig") for raw in stream), name):
        try:
            items: list[Item] = list(read_items(document))
        except InputError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        for item in items:
            if isinstance(item, str):
                logger.warning("%s, line %d: left out an %s", name, line, item)
            else:
                yield item
    if not line:
        raise InputError(f"{name}: the file is empty")
