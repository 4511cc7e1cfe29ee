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
from agentlens_otel.otlp.files.openings import opens_like_traces
from agentlens_otel.otlp.files.phoenix_csv import CSV_HEADER, csv_rows
from agentlens_otel.otlp.files.protobuf import REQUEST_TAG, frames, read_request
from agentlens_otel.otlp.files.shapes import Item, read_items

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

logger = logging.getLogger(__name__)

# Is told how much is done, and of how much.
Progress = Callable[[int, int], None]
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PARQUET_MAGIC = b"PAR1"
_HEAD_BYTES = 65536
_UNREADABLE = (OSError, EOFError, zlib.error, zstd.ZstdError)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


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
    return (
        _is_protobuf(head)
        or head.startswith(_PARQUET_MAGIC)
        or bool(CSV_HEADER.match(head))
        or opens_like_traces(head)
    )


def _files(path: str) -> list[str]:
    """In a folder, files of other kinds are passed over."""
    if path == "-" or not Path(path).is_dir():
        return [path]
    inside = sorted(each for each in Path(path).rglob("*") if each.is_file())
    visible = [each for each in inside if not any(p.startswith(".") for p in each.relative_to(path).parts)]
    if not (files := [str(each) for each in visible if each.suffix != ".parquet" and is_trace_file(each)]):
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
        unpacked = _unpacked(stream)
        yield stack.enter_context(io.BufferedReader(unpacked, _HEAD_BYTES)) if unpacked else stream, position


def _unpacked(stream: Any) -> Any:
    """None for a stream that is not compressed."""
    head = stream.peek(8)
    if head.startswith(_GZIP_MAGIC):
        return gzip.GzipFile(fileobj=stream)
    if head.startswith(_ZSTD_MAGIC):
        return zstd.ZstdFile(stream)
    return None


def _is_protobuf(head: bytes) -> bool:
    is_framed = head[:1] <= b"\x08" and head[4:].startswith((REQUEST_TAG, _ZSTD_MAGIC, b"{"))
    return is_framed or (head[:1] == REQUEST_TAG and _CONTROL_BYTE.search(head) is not None)


def _read_file(path: str) -> Iterator[tuple[int, Sequence[Span | Event]]]:
    """What each document holds, after how many of the file's bytes."""
    name = "standard input" if path == "-" else path
    try:
        with _opened(path) as (stream, position):
            head = stream.peek(_HEAD_BYTES)
            if head.startswith(_PARQUET_MAGIC):
                raise InputError(
                    f"{name}: Parquet is not read; save the table with "
                    '`to_json("spans.jsonl", orient="records", lines=True)`'
                )
            read = _read_frames if _is_protobuf(head) else _read_text
            for items in read(stream, name):
                yield position(), items
    except _UNREADABLE as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8 text, gzip, zstd or OTLP protobuf") from None


def _read_frames(stream: Any, name: str) -> Iterator[list[Span | Event]]:
    """The Collector compresses each request, protobuf or JSON, by itself, and writes its length first."""
    for frame in frames(stream):
        message = zstd.decompress(frame) if frame.startswith(_ZSTD_MAGIC) else frame
        if message.startswith(b"{"):
            yield from _read_text(io.BufferedReader(io.BytesIO(message)), name)
        elif items := read_request(message):
            yield items
        else:
            raise InputError(f"{name}: broken or cut short: neither OTLP protobuf nor JSON")


def _read_text(stream: Any, name: str) -> Iterator[list[Span | Event]]:
    line = 0
    if header := CSV_HEADER.match(stream.peek(_HEAD_BYTES)):
        documents = csv_rows(stream, header, name)
    else:
        documents = read_documents((raw.decode("utf-8-sig") for raw in stream), name)
    for line, document in documents:
        try:
            items: list[Item] = list(read_items(document))
        except InputError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: JSON nested too deeply") from None
        for item in items:
            if isinstance(item, str):
                logger.warning("%s, line %d: left out an %s", name, line, item)
        yield [item for item in items if not isinstance(item, str)]
    if not line:
        raise InputError(f"{name}: the file is empty")
