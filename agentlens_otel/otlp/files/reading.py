"""Opening files, folders and standard input, and reading the spans and log records in them."""

import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from agentlens_otel.errors import InputError
from agentlens_otel.model import Event, Span
from agentlens_otel.otlp.files.documents import read_documents
from agentlens_otel.otlp.files.protobuf import REQUEST_TAG, read_protobuf
from agentlens_otel.otlp.files.shapes import Item, read_items

logger = logging.getLogger(__name__)

# Is told how much is done, and of how much.
Progress = Callable[[int, int], None]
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


def read_files(paths: Sequence[str], progress: Progress) -> Iterator[Span | Event]:
    """The spans and log records in files, folders and "-" (standard input), as they come."""
    names = [name for path in paths for name in _files(str(path))]
    sizes = [Path(name).stat().st_size if name != "-" and Path(name).is_file() else 0 for name in names]
    done, total = 0, sum(sizes)
    for name, size in zip(names, sizes, strict=True):
        progress(done, total)
        for position, items in _read_file(name):
            yield from items
            progress(done + min(position, size), total)
        done += size
    progress(done, total)


def is_trace_file(path: str | Path) -> bool:
    """Whether a file begins like a trace or log file. Folders and standard input count as such."""
    if str(path) == "-" or Path(path).is_dir():
        return True
    try:
        with _opened(str(path)) as (stream, _):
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
def _opened(name: str) -> Iterator[tuple[Any, Callable[[], int]]]:
    """The unpacked content, and a function that says how far into the file the reading is."""
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
        stream = io.BufferedReader(raw, _HEAD_BYTES)
        # Standard input stays open.
        stack.callback(stream.detach)
        position = stream.tell if stream.seekable() else lambda: 0
        if stream.peek(2).startswith(_GZIP_MAGIC):
            yield stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=stream), _HEAD_BYTES)), position
        else:
            yield stream, position


def _is_protobuf(head: bytes) -> bool:
    is_framed = head[:1] <= b"\x08" and head[4:5] == REQUEST_TAG
    return is_framed or (head[:1] == REQUEST_TAG and _CONTROL_BYTE.search(head) is not None)


def _read_file(path: str) -> Iterator[tuple[int, Sequence[Span | Event]]]:
    """What each document holds, after how many of the file's bytes."""
    name = "standard input" if path == "-" else path
    try:
        with _opened(path) as (stream, position):
            read = read_protobuf if _is_protobuf(stream.peek(_HEAD_BYTES)) else _read_json
            for items in read(stream, name):
                yield position(), items
    except _UNREADABLE as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8 text, gzip or OTLP protobuf") from None


def _read_json(stream: Any, name: str) -> Iterator[list[Span | Event]]:
    line = 0
    for line, document in read_documents((raw.decode("utf-8-sig") for raw in stream), name):
        try:
            items: list[Item] = list(read_items(document))
        except InputError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        for item in items:
            if isinstance(item, str):
                logger.warning("%s, line %d: left out an %s", name, line, item)
        yield [item for item in items if not isinstance(item, str)]
    if not line:
        raise InputError(f"{name}: the file is empty")
