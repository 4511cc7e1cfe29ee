"""Letting a request through: the token or a browser's session, and where the request comes from."""

import ipaddress
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from agentlens_otel.errors import InputError
from agentlens_otel.receiver.otlp_http import refusal
from agentlens_otel.serving.access import SESSION_SECONDS, Token
from agentlens_otel.web.api import error_reply
from agentlens_otel.web.app import FEEDBACK_PATH, SESSION_COOKIE, html, read_form
from agentlens_otel.web.exchange import Page, PageRequest, error_page

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_SIGN_IN, _SIGN_OUT = "/signin", "/signout"


class Guard:
    """Turns away a request that has no token or session, or that comes from another site.

    `hosts` gives the names, beside loopback's, by which pages on loopback may be asked for.
    """

    def __init__(
        self,
        token: Token,
        hosts: Callable[[], Collection[str]],
        clock: Callable[[], float],
        *,
        on_loopback: bool,
    ) -> None:
        self._token = token
        self._hosts = hosts
        self._clock = clock
        self._on_loopback = on_loopback

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path == "/healthz":
                return await handler(request)
            if request.path.startswith("/api/"):
                return await self._reading(request, handler)
            is_api = request.path == "/metrics" or request.path.startswith("/v1/")
            return await (self._api if is_api else self._page)(request, handler)

        return web.Application(middlewares=[guard])

    def _has_token(self, request: web.Request) -> bool:
        return self._token.admits(request.headers.get("Authorization", ""))

    async def _api(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._has_token(request):
            response = refusal(request, 401, "send the token as `Authorization: Bearer ...`")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        # Backends send no Origin; a browser always does.
        is_from_a_browser = request.path == FEEDBACK_PATH and "Origin" in request.headers
        if is_from_a_browser and not (self._is_our_host(request) and _is_same_origin(request)):
            return web.json_response({"error": "send feedback from your backend, not a browser"}, status=403)
        return await handler(request)

    async def _reading(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The API shows what the pages show, so it is guarded as they are, but refuses in JSON."""
        if not self._is_our_host(request):
            return error_reply(
                403, "this answers to localhost only. Behind a proxy, list its name in ui.hosts"
            )
        if not (self._has_token(request) or self._has_session(request)):
            return error_reply(
                401, "send the token as `Authorization: Bearer ...`", WWW_Authenticate="Bearer"
            )
        try:
            return await handler(request)
        except web.HTTPMethodNotAllowed as error:
            return error_reply(405, "the API only reads: use GET", Allow=error.headers["Allow"])
        except web.HTTPNotFound:
            return error_reply(404, "there is no such path; /api/v1/openapi.json lists them")

    def _has_session(self, request: web.Request) -> bool:
        return self._token.knows_session(request.cookies.get(SESSION_COOKIE, ""), self._clock())

    async def _page(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        is_signing_in = (request.method, request.path) == ("POST", _SIGN_IN)
        if not self._is_our_host(request):
            message = "These pages answer to localhost only. Behind a proxy, list its name in ui.hosts.\n"
            return web.Response(status=403, text=message)
        if not (self._has_token(request) or self._has_session(request) or is_signing_in):
            return _sign_in_page(request, request.raw_path if request.method == "GET" else "/")
        if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
            return web.Response(status=403, text="Changes must come from these pages themselves.\n")
        if is_signing_in:
            return await self._sign_in(request)
        if (request.method, request.path) == ("POST", _SIGN_OUT):
            response = web.Response(status=303, headers={"Location": "/", "Clear-Site-Data": '"cache"'})
            response.del_cookie(SESSION_COOKIE)
            return response
        if request.path in (_SIGN_IN, _SIGN_OUT):
            # A mistyped token leaves this address in the browser, to be reloaded or bookmarked.
            return web.Response(status=303, headers={"Location": "/"})
        try:
            return await handler(request)
        except web.HTTPMethodNotAllowed as error:
            response = html(request, error_page(405, "That did not work", "Use the buttons on the pages."))
            response.headers["Allow"] = error.headers["Allow"]
            return response
        except web.HTTPNotFound:
            return html(request, error_page(404, "There is no such page", "A run is at /runs/<trace_id>."))

    def _is_our_host(self, request: web.Request) -> bool:
        """Another site can point its own name at 127.0.0.1, and would then count as the same origin."""
        name = _host_name(request.host)
        with suppress(ValueError):
            if ipaddress.ip_address(name).is_loopback:
                return True
        allowed = {_host_name(host) for host in self._hosts()} - {""}
        return not self._on_loopback or name in allowed or name.rpartition(".")[2] == "localhost"

    async def _sign_in(self, request: web.Request) -> web.Response:
        try:
            page_request = PageRequest(self._clock(), "", dict(await read_form(request)))
        except InputError:
            return _sign_in_page(request, "/")
        if self._token.secret and not self._token.matches(page_request.text("token")):
            return _sign_in_page(request, page_request.back, was_wrong=True)
        response = web.Response(status=303, headers={"Location": page_request.back})
        response.set_cookie(
            SESSION_COOKIE,
            self._token.new_session(page_request.now),
            max_age=SESSION_SECONDS,
            httponly=True,
            # Not Strict: a link from Grafana or an alert must arrive signed in.
            samesite="Lax",
            secure=request.secure or request.headers.get("Origin", "").startswith("https://"),
        )
        return response


def _sign_in_page(request: web.Request, back: str, *, was_wrong: bool = False) -> web.Response:
    response = html(
        request, Page("sign_in.html", {"back": back, "was_wrong": was_wrong, "is_signed_in": False}, 401)
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _host_name(host: str) -> str:
    try:
        return urlsplit(host if "://" in host else f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_same_origin(request: web.Request) -> bool:
    """The browser's word holds behind a proxy that rewrites Host, but it gives none over plain HTTP."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return request.headers.get("Origin", "").partition("://")[2].lower() == request.host.lower()
