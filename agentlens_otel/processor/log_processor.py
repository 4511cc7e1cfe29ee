"""The log record processor, for instrumentation that puts content in log events instead of on spans."""

from typing import Any

from agentlens_otel.emit.names import SCOPE
from agentlens_otel.model import Event
from agentlens_otel.processor.processor import JudgeSpanProcessor


class JudgeLogProcessor:
    """Add it to the LoggerProvider. It joins log records to the spans that `spans` sees.

    It does not subclass the SDK's LogRecordProcessor, which lives in a private module before SDK 1.46.
    """

    def __init__(self, spans: JudgeSpanProcessor) -> None:
        self._spans = spans

    def on_emit(self, log_record: Any) -> None:
        record, scope = log_record.log_record, log_record.instrumentation_scope
        if record.trace_id and not self._spans._closed and not (scope and scope.name == SCOPE):
            attributes = dict(record.attributes or {})
            event = Event(
                record.event_name or str(attributes.get("event.name", "")),
                record.timestamp or record.observed_timestamp or 0,
                attributes,
                record.body,
                f"{record.trace_id:032x}",
                f"{record.span_id or 0:016x}",
            )
            self._spans._queue.put(event)

    def enabled(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def shutdown(self) -> None:
        """The span processor owns everything that needs stopping."""
