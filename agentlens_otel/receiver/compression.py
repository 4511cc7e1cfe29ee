"""Undoing a request's Content-Encoding, within a limit, and noticing a stream that stops short."""

import gzip
import io
import sys
import zlib

from aiohttp import web

from agentlens_otel.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class EncodingError(InputError):
    """The body is not what its Content-Encoding says."""


class UnknownEncodingError(InputError):
    """The Content-Encoding is not one that we take."""


def inflated(request: web.Request, body: bytes, limit: int) -> bytes:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    try:
        if encoding == "gzip":
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
                body = stream.read(limit + 1)
        elif encoding == "zstd":
            with zstd.ZstdFile(io.BytesIO(body)) as frames:
                body = frames.read(limit + 1)
        elif encoding == "deflate" and body:
            body = _undeflated(body, limit)
        elif encoding not in ("", "identity", "none", "deflate"):
            raise UnknownEncodingError(
                f"Content-Encoding {encoding[:40]!a} is not supported; set the sender's compression "
                f"to gzip or zstd"
            )
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        raise EncodingError("the body is cut short, or is not in its Content-Encoding") from None
    if len(body) > limit:
        raise web.HTTPRequestEntityTooLarge(limit, len(body))
    return body


def _undeflated(body: bytes, limit: int) -> bytes:
    # Some clients leave out the zlib header, whose first four bits are 8.
    stream = zlib.decompressobj(zlib.MAX_WBITS if body[0] & 0xF == 8 else -zlib.MAX_WBITS)
    body = stream.decompress(body, limit + 1)
    if len(body) <= limit and not stream.eof:
        raise EOFError
    return body
