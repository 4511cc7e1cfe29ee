"""An aiohttp application on a thread of its own, and waiting for the signal to stop."""

import asyncio
import signal
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from agentlens_otel.background import start_thread
from agentlens_otel.config import TlsSettings
from agentlens_otel.errors import InputError
from agentlens_otel.serving.access import Address
from agentlens_otel.serving.http_log import http_log

_DRAIN_SECONDS = 2


@contextmanager
def listening(app: web.Application, address: Address, tls: TlsSettings) -> Iterator[str]:
    """Serve inside the block, which is given the base URL. Requests under way at its end may finish."""
    context = _server_context(tls)
    loop = asyncio.new_event_loop()
    # aiohttp takes a gzip stream that stops short for a whole one, so the OTLP routes inflate their own.
    runner = web.AppRunner(
        app, access_log=None, logger=http_log, shutdown_timeout=_DRAIN_SECONDS, auto_decompress=False
    )

    async def start() -> int:
        await runner.setup()
        await web.TCPSite(runner, address.host, address.port, ssl_context=context).start()
        return int(runner.addresses[0][1])

    thread = start_thread("http", loop.run_forever)
    try:
        try:
            port = asyncio.run_coroutine_threadsafe(start(), loop).result()
        except OSError as error:
            raise InputError(
                f"cannot listen for HTTP on {address}: {error.strerror}; choose with --http"
            ) from None
        yield f"{'https' if context else 'http'}://{address._replace(port=port)}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _server_context(tls: TlsSettings) -> ssl.SSLContext | None:
    if not tls.cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls.cert, tls.key)
    if tls.ca:
        context.load_verify_locations(tls.ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def stop_signal() -> threading.Event:
    """Set by Ctrl-C or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
