"""The span processor: the way in for agents that are judged inside their own process."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from agentlens_otel.background import describe, judging, start_thread
from agentlens_otel.config import Config, load_config, parse_config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.processor.in_process import InProcess, Setup
from agentlens_otel.processor.pool_workers import shut_down_with_worker
from agentlens_otel.processor.span_queue import SpanQueue

log = logging.getLogger("agentlens_otel")
_SHUTDOWN_SECONDS = 4.5
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def read_config(source: ConfigSource | None) -> Config:
    if isinstance(source, Config):
        return source
    return parse_config(source) if isinstance(source, Mapping) else load_config(source)


class JudgeSpanProcessor(SpanProcessor):
    """Assembles this process's spans into runs, checks them, and has a sample judged in the background.

    Args:
        evaluators: What to evaluate with. Default: those of the configuration.
        config: A YAML file, or a mapping of the same keys. Default: $AGENTLENS_CONFIG, else
            ./agentlens.yaml if it exists.
        exporter: Where evaluation spans, and forwarded spans, go. Default: the `export` settings.
        meter_provider: Default: the `export` settings, else the global provider.
        logger_provider: For evaluation events. Default: the `export` settings, else the global provider.
        preload: Import litellm now, which takes some seconds, and not beside the program's work at the
            first judge call. Default: `judge.preload`.
        clock: Unix time in seconds.

    Raises:
        ValueError: The configuration is wrong. Nothing is raised after that.
    """

    def __init__(
        self,
        evaluators: Sequence[Evaluator] | None = None,
        *,
        config: ConfigSource | None = None,
        exporter: SpanExporter | None = None,
        meter_provider: MeterProvider | None = None,
        logger_provider: Any = None,
        preload: bool | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if evaluators is not None:
            evaluators = [evaluators] if isinstance(evaluators, Evaluator) else list(evaluators)
            if wrong := [each for each in evaluators if not isinstance(each, Evaluator)]:
                raise InputError(f"expected evaluators such as LLMRubric('...'), got {wrong[0]!r}")
        settings = read_config(config)
        if "://" not in settings.store and settings.store != ":memory:":
            # A child process that has changed directory must open the same file.
            settings = settings.model_copy(
                update={"store": str(Path(settings.store).expanduser().absolute())}
            )
        if preload is not None:
            judge = settings.judge.model_copy(update={"preload": preload})
            settings = settings.model_copy(update={"judge": judge})
        self._setup = Setup(settings, evaluators, exporter, meter_provider, logger_provider, clock)
        self._queue = SpanQueue()
        self._engine: InProcess | None = InProcess(self._setup, self._queue)
        self._starter: threading.Thread | None = None
        # Emptied by the first span that ends in this process. Only one thread can pop it.
        self._unused: list[None] = [None]
        self._closed = False
        if hasattr(os, "register_at_fork"):
            reset = weakref.WeakMethod(self._reset_in_child)
            os.register_at_fork(after_in_child=lambda: (method := reset()) and method())

    @classmethod
    def from_config(cls, config: ConfigSource, **options: Any) -> Self:
        """Takes the keyword arguments of the constructor."""
        return cls(config=config, **options)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not self._closed:
            self._queue.put((span, judging()))

    def on_end(self, span: ReadableSpan) -> None:
        if not self._closed:
            self._queue.put(span)
            if self._unused:
                self._on_first_span()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Wait for the verdicts of finished runs, and their export. Open traces are left alone."""
        deadline = time.monotonic() + timeout_millis / 1000
        engine = self._running(deadline)
        return self._closed or engine is None or engine.flush(deadline, deadline)

    def shutdown(self) -> None:
        """Returns within five seconds. Unjudged runs stay queued in the store."""
        if self._closed:
            return
        self._closed = True
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        engine, exporter = self._running(deadline), self._setup.exporter

        def stop() -> None:
            if engine:
                engine.stop(deadline - 0.25)
            if exporter:
                exporter.shutdown()

        try:
            # On a thread, because neither a locked store nor the host's exporter keeps to a deadline.
            start_thread("shutdown", stop).join(max(0.0, deadline - time.monotonic()))
        except RuntimeError:  # some releases of Python start no threads at exit
            stop()

    def _running(self, deadline: float) -> InProcess | None:
        if self._starter:
            self._starter.join(max(0.0, deadline - time.monotonic()))
        return self._engine

    def _reset_in_child(self) -> None:
        """A child has the parent's buffers but not its threads. That work is the parent's to finish."""
        self._queue, self._engine, self._starter = SpanQueue(), None, None
        # Not yet: a child that ends no span should not open the store or load litellm.
        self._unused = [None]

    def _on_first_span(self) -> None:
        def start() -> None:
            try:
                self._engine = InProcess(self._setup, self._queue)
            except Exception as error:
                log.warning("agentlens-otel: could not start in this worker process: %s", describe(error))

        try:
            self._unused.pop()
            shut_down_with_worker(self)
            if self._engine is None:
                self._starter = start_thread("start", start)
        except (IndexError, RuntimeError):  # another thread was first, or no thread can be started
            pass
