"""Taking up a changed configuration file without a restart."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentlens_otel.config import Config, load_config
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.errors import InputError

log = logging.getLogger("agentlens_otel")

# Ports, connections and buffers are set up from these at the start.
NEED_RESTART = (
    *("store", "spool", "tls", "export", "fields", "judge.concurrency"),
    *(f"assembly.{key}" for key in ("settle", "gap_timeout", "orphan_timeout")),
    *(f"limits.{key}" for key in ("request_mb", "trace_spans", "trace_mb", "open_traces", "spool_mb")),
    *("limits.outbox_mb", "limits.label_values"),
)
_NOTICE = "configuration"


class Reloader:
    """Watches a configuration file, and hands on each good new version of it.

    `apply` raises InputError if it cannot use one. `store` is the location given in place of the file's.
    """

    def __init__(
        self,
        path: Path,
        started_with: Config,
        apply: Callable[[Config], None],
        monitor: Monitor,
        store: str | None,
    ) -> None:
        self._path = path
        self._current = started_with
        self._apply = apply
        self._monitor = monitor
        self._store = store
        # None stands for a file that cannot be read. What the process started with is not known as bytes.
        self._seen = self._read()
        self._had_text = bool(self._seen and self._seen.strip())
        self._handled: bytes | None = None
        self._is_asked = False
        monitor.clear(_NOTICE)

    def ask(self) -> None:
        """Read it at the next step, whether it has changed or not."""
        self._is_asked = True

    def step(self) -> None:
        before, self._seen = self._seen, self._read()
        is_asked, self._is_asked = self._is_asked, False
        # A file that is being written may be empty or cut short, and valid all the same.
        if is_asked or before == self._seen != self._handled:
            self._handled = self._seen
            self._monitor.clear(_NOTICE)
            try:
                self._take_up()
            except InputError as error:
                cause = str(error) if str(self._path) in str(error) else f"{self._path}: {error}"
                stop = "" if cause.endswith(("?", ".")) else "."
                self._monitor.notice(_NOTICE, f"{cause}{stop} The last good configuration stays in use")

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except OSError:
            return None

    def _take_up(self) -> None:
        config = load_config(self._path)
        # A failed write leaves an empty file, and its defaults would end the judging and the masking.
        if self._seen is not None and not self._seen.strip() and self._had_text:
            raise InputError("the file is empty; to go back to the defaults, write {} in it")
        if self._store:
            config = config.model_copy(update={"store": self._store})
        waiting = [key for key in NEED_RESTART if _value(config, key) != _value(self._current, key)]
        for key in waiting:
            config = _with(config, key, _value(self._current, key))
        if config.model_dump() != self._current.model_dump():
            self._apply(config)
            self._had_text = True
            self._current = config
            log.info("agentlens-otel: took up the changes in %s", self._path)
        if waiting:
            self._monitor.notice(_NOTICE, f"{self._path}: a change to {', '.join(waiting)} needs a restart")


def _value(settings: Any, key: str) -> Any:
    name, _, rest = key.partition(".")
    return _value(getattr(settings, name), rest) if rest else getattr(settings, name)


def _with(settings: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    return settings.model_copy(update={name: _with(getattr(settings, name), rest, value) if rest else value})
