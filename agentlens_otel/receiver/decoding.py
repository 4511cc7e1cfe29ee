"""An OTLP request's bytes as a message, unless that could take too much memory."""

from typing import Any

import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.errors import InputError
from agentlens_otel.otlp.decoded_size import may_exceed
from agentlens_otel.otlp.from_json import logs_from_json, parse_json, traces_from_json
from agentlens_otel.store.outbox import Signal

_MB = 2**20
# Real requests decode to at most about 7 times their size. Small ones cannot take much, whatever they hold.
_MAX_GROWTH = 12
_ALWAYS_DECODED_BYTES = _MB


def decode_request(signal: Signal, body: bytes, is_json: bool) -> tuple[Any, list[str]]:
    """The message, and why any of its records were left out."""
    spans = signal == "traces"
    allowed = max(_MAX_GROWTH * len(body), 128 * _MB)
    if len(body) > _ALWAYS_DECODED_BYTES and may_exceed(body, allowed, is_json=is_json):
        raise InputError("the request holds too many small entries for its size; send smaller batches")
    try:
        if is_json:
            document = parse_json(body or b"{}")
            return traces_from_json(document) if spans else logs_from_json(document)
        return (ExportTraceServiceRequest if spans else ExportLogsServiceRequest).FromString(body), []
    except orjson.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error}") from None
    except DecodeError:
        raise InputError(f"not an OTLP protobuf request for {signal}") from None
