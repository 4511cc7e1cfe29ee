"""The pages behind their guard: beside the receiver, or alone over a store that something else fills."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from aiohttp import web

from agentlens_otel.config import Config
from agentlens_otel.errors import StoreError
from agentlens_otel.live.grouping import group_every_failure
from agentlens_otel.reading import StoreReader
from agentlens_otel.serving.access import Address, Token
from agentlens_otel.serving.guard import Guard
from agentlens_otel.serving.http import listening
from agentlens_otel.store.connect import connect
from agentlens_otel.web.actions import Actions
from agentlens_otel.web.app import add_pages
from agentlens_otel.web.exchange import Site


def pages_application(site: Site, http: Address, token: Token, clock: Callable[[], float]) -> web.Application:
    def hosts() -> list[str]:
        ui = site.config().ui
        return [http.host, *ui.hosts, ui.public_url or ""]

    guard = Guard(token, hosts, clock, on_loopback=http.is_loopback)
    app = guard.application()
    add_pages(app, site, clock)
    return app


@contextmanager
def serving_pages(
    config: Config,
    http: Address,
    *,
    allow_open: bool = False,
    create: bool = False,
    clock: Callable[[], float] = time.time,
) -> Iterator[str]:
    """The block is given the base URL."""
    token = Token()
    token.require_beyond_loopback(http, allow_open=allow_open)
    with closing(connect(config.store, create=create)) as db:
        group_every_failure(db, clock())
        site = Site(StoreReader(db), Actions(db), lambda: config)

        async def health(_: web.Request) -> web.Response:
            try:
                await asyncio.to_thread(site.reader.runs.exist)
            except StoreError:
                return web.Response(status=503, text="the store cannot be read\n")
            return web.Response(text="ok\n")

        app = pages_application(site, http, token, clock)
        app.router.add_get("/healthz", health)
        with listening(app, http, config.tls) as url:
            yield url
