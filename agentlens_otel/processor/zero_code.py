"""Called by `opentelemetry-instrument` once it has set the SDK up."""

import logging
import os


def attach() -> None:
    """Does nothing unless $AGENTLENS_CONFIG is set. A mistake is logged and does not stop the program."""
    if not os.getenv("AGENTLENS_CONFIG"):
        return
    from agentlens_otel.errors import InputError
    from agentlens_otel.otlp.tracing import global_logger_provider, sdk_provider
    from agentlens_otel.processor.log_processor import JudgeLogProcessor
    from agentlens_otel.processor.processor import JudgeSpanProcessor

    try:
        provider = sdk_provider()
        processor = JudgeSpanProcessor()
    except InputError as error:
        logging.getLogger("agentlens_otel").error("agentlens-otel is not attached: %s", error)
        return
    provider.add_span_processor(processor)
    if logs := global_logger_provider():
        logs.add_log_record_processor(JudgeLogProcessor(processor))
