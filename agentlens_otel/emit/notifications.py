"""Sending a message to people through Apprise, without ever showing its URL."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from agentlens_otel.config.notify import NotifySettings
from agentlens_otel.emit.senders import Sender, SendError
from agentlens_otel.errors import InputError
from agentlens_otel.store.notifications import LONGEST_WAIT_SECONDS, NOTIFY_PREFIX

_LATE_SECONDS = 600
# A wrong password that is tried every few seconds may get the account locked.
_REFUSED_PAUSE_SECONDS = 60
# The libraries that log the URLs which they are given.
_LOGGERS = ("apprise", "urllib3", "requests", "requests_oauthlib", "oauthlib")
_withheld = ContextVar[list[str] | None]("agentlens_withheld_log", default=None)


class Message(NamedTuple):
    """Plain text, as it waits in the outbox."""

    title: str
    body: str
    level: Literal["info", "warning", "failure"]
    at: float

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()


def _withhold(record: logging.LogRecord) -> bool:
    lines = _withheld.get()
    if lines is not None and record.levelno >= logging.WARNING:
        lines.append(record.getMessage())
    return lines is None


@contextmanager
def _unlogged() -> Iterator[list[str]]:
    """Keep what this thread's libraries say out of the program's log. Gives their warnings."""
    for name in list(logging.Logger.manager.loggerDict):
        if name.partition(".")[0] in _LOGGERS:
            logging.getLogger(name).addFilter(_withhold)
    lines: list[str] = []
    token = _withheld.set(lines)
    try:
        yield lines
    finally:
        _withheld.reset(token)


def _expanded(url: str, source: str) -> str:
    def value(found: re.Match[str]) -> str:
        if not (text := os.getenv(found[1], "").strip()):
            raise InputError(f"{source}: ${found[1]} is not set")
        return text

    return re.sub(r"\$\{(\w+)\}", value, url).strip()


class AppriseSender(Sender):
    """Delivers messages to one URL. Its `name` is the same in every process, and safe to show."""

    batch = 1

    def __init__(self, settings: NotifySettings, source: str, clock: Callable[[], float]) -> None:
        """Raises InputError."""
        try:
            import apprise
        except ImportError:
            raise InputError(
                "`notify` needs Apprise: install agentlens-otel with its extra `notify`, "
                "as in pip install '.[notify]'"
            ) from None
        url, service = _expanded(settings.url, source), None
        # Otherwise it sends from a pool of threads, which a program waits for when it exits.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        # An error of its own may quote the URL.
        with _unlogged(), suppress(Exception):
            service = apprise.Apprise.instantiate(url, asset)
        if service is None:
            raise InputError(
                f"{source}: Apprise cannot use this URL, which is not shown because it is a secret. "
                "It should look like slack://TOKEN_A/TOKEN_B/TOKEN_C or json://host/path"
            )
        self.settings = settings
        self.name = (
            f"{NOTIFY_PREFIX}{url.partition(':')[0].lower()}.{hashlib.sha256(url.encode()).hexdigest()[:6]}"
        )
        self.timeout = max(self.timeout, sum(service.request_timeout))
        self._apprise = apprise.Apprise(service, asset)
        self._clock = clock

    def send(self, request: bytes) -> None:
        message = Message(*json.loads(request))
        waited, body = self._clock() - message.at, message.body
        if waited > LONGEST_WAIT_SECONDS:
            raise SendError("it could not be delivered for a day", rejected=True)
        if waited > _LATE_SECONDS:
            body = f"(Delayed since {datetime.fromtimestamp(message.at, UTC):%H:%M} UTC.) {body}"
        with _unlogged() as warnings, suppress(Exception):
            if self._apprise.notify(body, message.title, message.level, body_format="text"):
                return
        raise _failure(" ".join(warnings))


def _failure(warnings: str) -> SendError:
    """In our own words, because Apprise's name the host and may quote the reply."""
    if found := re.search(r"error=([345]\d\d)\b", warnings):
        status = int(found[1])
        return SendError(
            f"the destination answered HTTP {status}",
            rejected=status in (413, 422),
            retry_after=_REFUSED_PAUSE_SECONDS if status in (401, 403) else None,
        )
    is_unreachable = "connection error" in warnings.lower()
    return SendError(f"the destination {'could not be reached' if is_unreachable else 'did not take it'}")


def build_destinations(
    entries: Sequence[NotifySettings], clock: Callable[[], float] = time.time
) -> dict[str, AppriseSender]:
    """By their name in the outbox. Raises InputError."""
    senders: dict[str, AppriseSender] = {}
    for place, entry in enumerate(entries):
        sender = AppriseSender(entry, f"notify.{place}.url", clock)
        if senders.setdefault(sender.name, sender) is not sender:
            raise InputError(f"notify.{place}.url is that of an earlier entry; list all its events there")
    return senders
