"""Reading a PostgreSQL URL without ever showing its password, and keeping a few connections to it."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agentlens_otel.errors import InputError, StoreError, StoreUnreachableError

Connection = psycopg.Connection[tuple[Any, ...]]
_MAX_CONNECTIONS = 8
_WAIT_SECONDS = 5
_IDLE_SECONDS = 30
_RETRY_SECONDS = 0.25
_CONNECT_SECONDS = 2
# The URL may set each of these. Left to the system, a server that has vanished is noticed after many minutes.
_DEFAULTS: dict[str, Any] = {
    "application_name": "agentlens-otel",
    "connect_timeout": _CONNECT_SECONDS,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "tcp_user_timeout": 5000,
}


def _read_url(url: str) -> dict[str, Any]:
    # libpq's own message quotes the URL. An unescaped @ or / moves part of the password into another field.
    try:
        given = conninfo_to_dict(url)
        host, port, name = (str(given.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" not in host + name and all(0 < int(each or 1) < 2**16 for each in port.split(",")):
            return given
    except (psycopg.Error, ValueError):
        pass
    raise InputError(
        "store: not a valid PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of @ / ? % or a space in the password percent-encoded"
    )


def _is_alive(connection: Connection) -> bool:
    """Without a round trip: one read takes a stopped server's last message, and the next finds the end."""
    try:
        connection.pgconn.consume_input()
        connection.pgconn.consume_input()
    except psycopg.Error:
        return False
    return True


class Connections:
    """Connects on the caller's thread, so an outage is reported at once, with its cause, and ends at once.

    psycopg's own pool connects from background threads, which back off, log to the host and die in a fork.
    """

    def __init__(self, url: str, adapters: AdaptersMap) -> None:
        self._adapters = adapters
        given = _read_url(url)
        self._conninfo = make_conninfo(**_DEFAULTS | given | {"client_encoding": "utf8"})
        user, host, port, name = (given.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.location = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
        self._has_connected = False
        # Until when to give the latest failure again instead of trying, and that failure.
        self._outage: tuple[float, str] | None = None
        self._start_afresh()
        _all.add(self)

    def _start_afresh(self) -> None:
        self._free = threading.Semaphore(_MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._idle: deque[tuple[Connection, float]] = deque()
        self._held = threading.local()

    @property
    def held(self) -> Connection | None:
        """The one that this thread has borrowed."""
        return getattr(self._held, "connection", None)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        if not self._free.acquire(timeout=_WAIT_SECONDS):
            raise StoreError(f"store {self.location}: every connection is waiting for the server")
        try:
            connection = self._held.connection = self._reuse() or self._open()
            try:
                yield connection
            except BaseException:
                # That rolls back, and after a failover leaves a server that has become read-only.
                connection.close()
                raise
            with self._lock:
                self._idle.append((connection, time.monotonic()))
        finally:
            self._held.connection = None
            self._free.release()

    def _reuse(self) -> Connection | None:
        with self._lock:
            while self._idle and self._idle[0][1] < time.monotonic() - _IDLE_SECONDS:
                self._idle.popleft()[0].close()
            while self._idle:
                connection, _ = self._idle.pop()
                if _is_alive(connection):
                    return connection
                connection.close()
        return None

    def _open(self) -> Connection:
        if outage := self._outage:
            if time.monotonic() < outage[0]:
                raise StoreUnreachableError(outage[1])
            # One thread waits for a silent server, and the others fail meanwhile.
            self._outage = time.monotonic() + _CONNECT_SECONDS, outage[1]
        try:
            connection = self._connect()
        except StoreUnreachableError as error:
            self._outage = time.monotonic() + _RETRY_SECONDS, str(error)
            raise
        self._has_connected, self._outage = True, None
        return connection

    def _connect(self, *, is_up: bool = False) -> Connection:
        try:
            # A prepared statement belongs to a session, which a pooler such as PgBouncer shares out.
            return psycopg.connect(
                self._conninfo, autocommit=True, prepare_threshold=None, context=self._adapters
            )
        except psycopg.Error as error:
            reason = " ".join(str(error).partition("\n")[0].rpartition("failed: ")[2].split())
            if is_up or not isinstance(error, psycopg.OperationalError):
                raise StoreError(f"store {self.location}: {reason}") from None
            # A server that is up and has never let us in will not: the password or database is wrong.
            if self._has_connected or not error.pgconn or self._is_down():
                raise StoreUnreachableError(f"store {self.location} cannot be reached: {reason}") from None
        return self._connect(is_up=True)

    def _is_down(self) -> bool:
        return pq.PGconn.ping(self._conninfo.encode()) in (pq.Ping.REJECT, pq.Ping.NO_RESPONSE)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()


_all: weakref.WeakSet[Connections] = weakref.WeakSet()
_inherited: list[object] = []


def _leave_to_parent() -> None:
    """A child must neither use the parent's connections nor close them, which would end their sessions."""
    for connections in _all:
        _inherited.append(connections._idle)
        connections._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
