"""OTLP over HTTP."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from agentlens_otel.errors import InputError
from agentlens_otel.receiver.compression import EncodingError, UnknownEncodingError, inflated
from agentlens_otel.receiver.ingest import RETRY_SECONDS, Ingest, OverloadedError
from agentlens_otel.store.outbox import Signal

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_CODES = {413: code_pb2.RESOURCE_EXHAUSTED, 503: code_pb2.UNAVAILABLE, 401: code_pb2.UNAUTHENTICATED}
_BODY_SECONDS = 60


def add_otlp_routes(app: web.Application, ingest: Ingest) -> None:
    routes = _Routes(ingest)
    app.router.add_post("/v1/traces", partial(routes.export, "traces"))
    app.router.add_post("/v1/logs", partial(routes.export, "logs"))


def refusal(request: web.Request, status: int, message: str) -> web.Response:
    body = status_pb2.Status(code=_CODES.get(status, code_pb2.INVALID_ARGUMENT), message=message)
    response = _reply(request, body, status)
    if status == 503:
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    return response


def _reply(request: web.Request, message: Message, status: int = 200) -> web.Response:
    if request.content_type == _PROTOBUF:
        return web.Response(status=status, body=message.SerializeToString(), content_type=_PROTOBUF)
    return web.Response(
        status=status, body=json_format.MessageToJson(message, indent=None), content_type=_JSON
    )


class _Routes:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        # Its own threads, so that slow pages never make spans wait.
        self._threads = ThreadPoolExecutor(2, "agentlens-ingest")
        self._bytes_in_hand = 0

    async def export(self, signal: Signal, request: web.Request) -> web.Response:
        if request.content_type not in (_JSON, _PROTOBUF):
            self._ingest.refused("malformed")
            return refusal(request, 415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        pieces: list[bytes] = []
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                await self._read(request, pieces)
            # In place, so that a large body is not held twice.
            pieces[:] = [b"".join(pieces)]
            accept = partial(self._accept, signal, request, pieces[0])
            return _reply(request, await asyncio.get_running_loop().run_in_executor(self._threads, accept))
        except web.HTTPRequestEntityTooLarge:
            self._ingest.refused("too_large")
            limit = self._ingest.max_request_bytes
            return refusal(
                request, 413, f"the request is over limits.request_mb ({limit} bytes, once inflated)"
            )
        except TimeoutError:
            # The network's fault and not the data's, so the sender should keep it.
            self._ingest.refused("overload")
            return refusal(request, 503, f"the body did not arrive within {_BODY_SECONDS} seconds")
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            self._ingest.refused("malformed")
            return refusal(request, 400, "the body is cut short")
        except UnknownEncodingError as error:
            self._ingest.refused("encoding")
            return refusal(request, 400, str(error))
        except EncodingError as error:
            self._ingest.refused("malformed")
            return refusal(request, 400, str(error))
        except InputError as error:
            return refusal(request, 400, str(error))
        except OverloadedError as error:
            # Not 429: Python's exporters before 1.45 drop the batch on that.
            return refusal(request, 503, str(error))
        finally:
            self._bytes_in_hand -= sum(map(len, pieces))

    def _accept(self, signal: Signal, request: web.Request, body: bytes) -> Message:
        body = inflated(request, body, self._ingest.max_request_bytes)
        return self._ingest.accept(signal, body, is_json=request.content_type == _JSON)

    async def _read(self, request: web.Request, pieces: list[bytes]) -> None:
        """Many requests at once, each within the limit, must not exhaust memory either."""
        limit, size = self._ingest.max_request_bytes, 0
        if (request.content_length or 0) > limit:
            raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
        async for piece in request.content.iter_any():
            pieces.append(piece)
            size += len(piece)
            self._bytes_in_hand += len(piece)
            if size > limit:
                raise web.HTTPRequestEntityTooLarge(limit, size)
            if self._bytes_in_hand > max(2 * limit, 2**26):
                self._ingest.refused("overload")
                raise OverloadedError("too many requests at once")
