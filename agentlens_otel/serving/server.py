"""The receiver behind its gRPC and HTTP ports."""

import asyncio
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from aiohttp import web

from agentlens_otel.config import Config
from agentlens_otel.emit.destinations import build_senders
from agentlens_otel.emit.meters import PrometheusPage
from agentlens_otel.reading import StoreReader
from agentlens_otel.receiver.otlp_grpc import start_grpc
from agentlens_otel.receiver.otlp_http import add_otlp_routes
from agentlens_otel.receiver.receiver import Receiver
from agentlens_otel.serving.access import Address, Token
from agentlens_otel.serving.http import listening
from agentlens_otel.serving.pages import pages_application
from agentlens_otel.web.actions import Actions
from agentlens_otel.web.exchange import Site

_STOP_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Server:
    receiver: Receiver
    grpc: Address
    url: str


@contextmanager
def serving(
    config: Config,
    grpc: Address,
    http: Address,
    *,
    allow_open: bool = False,
    export: bool = True,
    clock: Callable[[], float] = time.time,
) -> Iterator[Server]:
    token = Token()
    token.require_beyond_loopback(grpc, http, allow_open=allow_open)
    senders = build_senders(config.export, listeners=[grpc, http]) if export else {}
    page = PrometheusPage()
    receiver = Receiver(config, senders, readers=[page.reader], clock=clock)
    receiver.start()
    # Unwound in reverse: the ports close first, and the receiver then drains what came through them.
    with ExitStack() as stack:
        stack.callback(lambda: receiver.stop(time.monotonic() + _STOP_SECONDS))
        grpc_server, grpc_port = start_grpc(str(grpc), receiver.ingest, config.tls, token.admits)
        stack.callback(lambda: grpc_server.stop(1).wait())
        grpc = grpc._replace(port=grpc_port)
        db = receiver.store.db
        site = Site(
            StoreReader(db),
            Actions(db),
            lambda: receiver.pipeline.config,
            str(grpc),
            receiver.spool.open_traces,
        )
        app = pages_application(site, http, token, clock)
        _add_receiver_routes(app, receiver, page)
        url = stack.enter_context(listening(app, http, config.tls))
        receiver.pipeline.notifier.own_pages_url = re.sub(r"0\.0\.0\.0|\[::\]", socket.gethostname(), url)
        yield Server(receiver, grpc, url)


def _add_receiver_routes(app: web.Application, receiver: Receiver, page: PrometheusPage) -> None:
    async def health(_: web.Request) -> web.Response:
        problem = await asyncio.to_thread(receiver.ingest.problem)
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(page.render)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def count_unauthorised(request: web.Request, response: web.StreamResponse) -> None:
        """The guard turns these away before they reach the routes that count other refusals."""
        if response.status == 401 and request.path in ("/v1/traces", "/v1/logs"):
            receiver.ingest.refused("unauthorised")

    app.on_response_prepare.append(count_unauthorised)
    add_otlp_routes(app, receiver.ingest)
    app.router.add_get("/healthz", health)
    app.router.add_get("/metrics", metrics)
