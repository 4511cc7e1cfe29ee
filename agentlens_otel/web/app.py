"""The pages' routes. All reading and rendering is done on threads of their own, so ingest never waits."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from agentlens_otel.background import Loop, describe
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.receiver.compression import inflated
from agentlens_otel.redaction import Redactor
from agentlens_otel.text import storable
from agentlens_otel.web import api
from agentlens_otel.web.assets import CONTENT_TYPES, asset, safety_headers
from agentlens_otel.web.exchange import (
    Download,
    Page,
    PageRequest,
    Redirect,
    Site,
    error_page,
    read_run_field,
)
from agentlens_otel.web.openapi import openapi_document

log = logging.getLogger("agentlens_otel")
View = Callable[[Site, PageRequest], Page | Redirect | Download]
FEEDBACK_PATH = "/v1/feedback"
SESSION_COOKIE = "agentlens_session"
# Each is a function in `web.pages`, imported on first use: a receiver starts sooner without them.
_VIEWS: dict[tuple[str, str], str] = {
    ("GET", "/"): "inbox.show",
    ("POST", "/marks"): "inbox.mark",
    ("GET", "/runs/{trace_id:.+}"): "run.show",
    ("POST", "/marks/undo"): "inbox.undo",
    ("GET", r"/conversations/{session_id:[\s\S]*}"): "conversation.show",
    ("GET", "/dataset.{suffix:jsonl|csv}"): "dataset.download",
    ("GET", "/review"): "review.show",
    ("POST", "/review/draw"): "review.draw",
    ("POST", "/review/label"): "review.label",
    ("POST", "/review/undo"): "review.undo",
    ("GET", "/problems"): "problems.show",
    ("POST", "/problems"): "problems.change",
    ("POST", "/review/carry-over"): "review.carry_over",
    ("GET", "/judge"): "judge.show",
    ("GET", "/judge/tune"): "tune.show",
    ("POST", "/judge/tune"): "tune.start",
    ("GET", "/judge/tuned.yaml"): "tune.download",
    ("GET", "/status"): "status.show",
}
_INDEX_PAUSE_SECONDS = 0.01
_INDEX_WAIT_SECONDS = 0.1
_SMALL_BACKLOG = 300
_COOKIE_SECONDS = 365 * 86400


def _view(name: str) -> View:
    module, function = name.split(".")
    view: View = getattr(import_module(f"agentlens_otel.web.pages.{module}"), function)
    return view


def html(request: web.Request, page: Page, now: float = 0) -> web.Response:
    from agentlens_otel.web.rendering import render

    is_signed_in = SESSION_COOKIE in request.cookies
    text = render(page, here=request.raw_path, path=request.path, now=now, is_signed_in=is_signed_in)
    return web.Response(text=text, status=page.status, content_type="text/html", headers=safety_headers())


async def read_form(request: web.Request) -> list[tuple[str, str]]:
    try:
        fields = await request.post()
    except (ValueError, LookupError, HttpProcessingError, web.RequestPayloadError):
        raise InputError("the form could not be read") from None
    return [(name, value) for name, value in fields.items() if isinstance(value, str)]


def add_pages(app: web.Application, site: Site, clock: Callable[[], float]) -> None:
    pages = _Pages(site, clock)
    app.cleanup_ctx.append(pages.running)
    for (method, path), view in _VIEWS.items():
        (app.router.add_get if method == "GET" else app.router.add_post)(path, partial(pages.answer, view))
    for name in CONTENT_TYPES:
        app.router.add_get(f"/static/{name}", partial(_static, name))
    app.router.add_post(FEEDBACK_PATH, pages.take_feedback)
    for name in api.PATHS:
        app.router.add_get(api.route(name), partial(pages.answer_program, name))
    app.router.add_get(f"{api.PREFIX}/openapi.json", _openapi)


async def _openapi(_: web.Request) -> web.Response:
    return api.json_reply(openapi_document())


async def _static(name: str, _: web.Request) -> web.Response:
    headers = safety_headers() | {"Cache-Control": "private, max-age=31536000, immutable"}
    return web.Response(text=asset(name).text, content_type=CONTENT_TYPES[name], headers=headers)


class _Pages:
    """Answers requests on threads of its own, and keeps the search index up to date meanwhile."""

    def __init__(self, site: Site, clock: Callable[[], float]) -> None:
        self._site = site
        self._clock = clock
        # Fewer than the store has readers, so that pages cannot take them all.
        self._threads = ThreadPoolExecutor(2, "agentlens-pages")
        self._is_search_behind = site.reader.inbox.is_search_behind
        self._indexing = Loop("search index", self._index_some, 1, lambda _, text: log.debug("%s", text))

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        self._indexing.start()
        yield
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._indexing.stop(time.monotonic() + 1)

    def _index_some(self) -> bool:
        started = time.monotonic()
        if not (self._site.actions.index_some_runs() and self._is_search_behind()):
            return False
        # Resting as long as it worked leaves the write lock free for ingest, in this process or another.
        time.sleep(max(_INDEX_PAUSE_SECONDS, time.monotonic() - started))
        return True

    async def answer(self, view: str, request: web.Request) -> web.Response:
        try:
            form = await read_form(request)
        except InputError as error:
            return html(request, error_page(400, "That did not work", str(error)))
        pairs = [*request.query.items(), *form, *request.match_info.items()]
        page_request = PageRequest(
            self._clock(),
            f"{request.scheme}://{request.host}",
            {name: storable(value) for name, value in pairs},
            [read_run_field(storable(value)) for name, value in form if name == "run"],
            cookies=request.cookies,
        )
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self._respond, view, page_request, request
        )

    async def answer_program(self, name: str, request: web.Request) -> web.Response:
        def respond() -> web.Response:
            if "q" in request.query:
                # The answer then says that the store is failing.
                with suppress(StoreError):
                    self._wait_for_index()
            return api.answer(self._site, name, request, self._clock())

        return await asyncio.get_running_loop().run_in_executor(self._threads, respond)

    def _wait_for_index(self) -> None:
        if self._is_search_behind() and not self._is_search_behind(_SMALL_BACKLOG):
            self._indexing.catch_up(time.monotonic() + _INDEX_WAIT_SECONDS)

    def _respond(self, view: str, page_request: PageRequest, request: web.Request) -> web.Response:
        try:
            if view == "inbox.show":
                self._wait_for_index()
            return _response(request, _view(view)(self._site, page_request), page_request.now)
        except InputError as error:
            title = "That filter is not valid" if request.method == "GET" else "That did not work"
            return html(request, error_page(400, title, str(error)))
        except StoreError as error:
            return html(
                request, error_page(503, "The store did not answer", f"{error}. Try again in a moment.")
            )
        except Exception as error:
            # aiohttp would log the error's message, which may quote a run.
            log.error("agentlens-otel: a page failed: %s", describe(error))
            return html(request, error_page(500, "This page failed", f"That is a bug: {describe(error)}."))

    async def take_feedback(self, request: web.Request) -> web.Response:
        def keep(body: bytes) -> None:
            self._site.actions.add_feedback(body, Redactor(self._site.config().redact), self._clock())

        try:
            await asyncio.to_thread(keep, inflated(request, await request.read(), request.client_max_size))
        except web.HTTPRequestEntityTooLarge:
            return web.json_response({"error": "the request is over 1 MiB"}, status=413)
        except (HttpProcessingError, web.RequestPayloadError):
            return web.json_response({"error": "the body could not be read"}, status=400)
        except InputError as error:
            return web.json_response({"error": str(error)}, status=400)
        except StoreError as error:
            return web.json_response({"error": str(error)}, status=503, headers={"Retry-After": "5"})
        return web.json_response({"stored": True})


def _with_cookies(response: web.Response, cookies: Mapping[str, str]) -> web.Response:
    for name, value in cookies.items():
        response.set_cookie(name, value, max_age=_COOKIE_SECONDS, samesite="Lax")
    return response


def _response(request: web.Request, answer: Page | Redirect | Download, now: float) -> web.Response:
    match answer:
        case Page():
            return _with_cookies(html(request, answer, now), answer.cookies)
        case Redirect(location):
            return _with_cookies(web.Response(status=303, headers={"Location": location}), answer.cookies)
        case Download(name, body):
            headers = safety_headers() | {"Content-Disposition": f'attachment; filename="{name}"'}
            return web.Response(body=body, headers=headers)
