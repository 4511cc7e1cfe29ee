"""The HTTP API: each question of the read interface as JSON, with the pages' token."""

import logging
from collections import Counter
from typing import Any

from aiohttp import web

from agentlens_otel.background import describe
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.reading.answers import Answers, NotStoredError
from agentlens_otel.text import one_line, strict_json
from agentlens_otel.web.assets import safety_headers
from agentlens_otel.web.exchange import Site

log = logging.getLogger("agentlens_otel")
PREFIX = "/api/v1"
PATHS = {
    "results": "/results",
    "runs": "/runs/{trace_id}",
    "conversation": "/conversations/{session_id}",
    "report": "/report",
    "problems": "/problems",
    "changes": "/changes",
}


def route(name: str) -> str:
    """An id may hold any character."""
    return PREFIX + PATHS[name].replace("}", r":[\s\S]+}")


def json_reply(document: Any, status: int = 200) -> web.Response:
    text = strict_json(document)
    return web.Response(text=text, status=status, content_type="application/json", headers=safety_headers())


def error_reply(status: int, message: str, **headers: str) -> web.Response:
    response = json_reply({"error": message}, status)
    response.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
    return response


def answer(site: Site, name: str, request: web.Request, now: float) -> web.Response:
    """It reads the store, so call it on a thread."""
    pairs = [*request.query.items(), *request.match_info.items()]
    try:
        for key, times in Counter(key for key, _ in pairs).items():
            if times > 1:
                raise InputError(f"{one_line(key, 40)} is given {times} times, and takes one value")
        return json_reply(Answers(site.reader, site.config().dimensions).ask(name, dict(pairs), now))
    except NotStoredError as error:
        return error_reply(404, str(error))
    except InputError as error:
        return error_reply(400, str(error))
    except StoreError as error:
        return error_reply(503, str(error), Retry_After="5")
    except Exception as error:
        # aiohttp would log the error's message, which may quote a run.
        log.error("agentlens-otel: an API request failed: %s", describe(error))
        return error_reply(500, f"that is a bug: {describe(error)}")
