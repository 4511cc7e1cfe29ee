"""The logger given to aiohttp, whose own would print tracebacks that quote requests, tokens included."""

import logging

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from agentlens_otel.background import describe

_CLIENTS_FAULT = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


def _without_the_request(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if error:
        record.msg, record.args = "agentlens-otel: an HTTP request failed: %s", (describe(error),)
        record.exc_info = None
    return not isinstance(error, _CLIENTS_FAULT)


http_log = logging.getLogger("agentlens_otel.http")
http_log.addFilter(_without_the_request)
