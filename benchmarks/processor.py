"""What the span processor adds to each span, against BatchSpanProcessor with OTLP encoding.

python -m benchmarks.processor
"""

import gc
import random
import time
import uuid
from collections.abc import Sequence
from statistics import median

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from agentlens_otel import JudgeSpanProcessor
from benchmarks import workload
from benchmarks.harness import ONE_CHECK, scratch

TRACES, REPEATS = 3000, 5
SETTINGS = {"The default checks": {}, "One check": ONE_CHECK}
# Flushing this often keeps either processor from dropping spans.
TRACES_A_FLUSH = 200


class Encoder(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


def judge_processor(settings: dict) -> SpanProcessor:
    settings = settings | {"store": f"{uuid.uuid4()}.db"}
    return JudgeSpanProcessor(config=settings, meter_provider=MeterProvider([InMemoryMetricReader()]))


def record(traces: list[list[tuple[str, dict]]]) -> list[ReadableSpan]:
    """Ended spans, so that the SDK's own work of making them is outside the measurement."""
    tracer, spans = TracerProvider().get_tracer("workload"), []
    for *children, (name, attributes) in traces:
        with tracer.start_as_current_span(name, attributes=attributes) as root:
            for child_name, child_attributes in children:
                spans.append(tracer.start_span(child_name, attributes=child_attributes))
                spans[-1].end()
        spans.append(root)
    return spans


def feed(processor: SpanProcessor, spans: list) -> tuple[float, float]:
    """CPU seconds: over all threads, and on the application's."""
    start, thread_start = time.process_time(), time.thread_time()
    for root in range(7, len(spans), workload.SPANS_PER_TRACE):
        processor.on_start(spans[root][0])
        for started, ended in spans[root - 7 : root]:
            processor.on_start(started)
            processor.on_end(ended)
        processor.on_end(spans[root][1])
    on_thread = time.thread_time() - thread_start
    assert processor.force_flush()
    return time.process_time() - start, on_thread


def measure(settings: dict, spans: list) -> list[list[float]]:
    """µs a span for the baseline and for ours. They take turns, because the machine's speed drifts."""
    processors = BatchSpanProcessor(Encoder()), judge_processor(settings)
    step, turns = TRACES_A_FLUSH * workload.SPANS_PER_TRACE, ([], [])
    for first in range(0, len(spans), step):
        for processor, own in zip(processors, turns, strict=True):
            own.append(feed(processor, spans[first : first + step]))
    for processor in processors:
        processor.shutdown()
    return [[sum(seconds) / len(spans) * 1e6 for seconds in zip(*own, strict=True)] for own in turns]


def main() -> None:
    draw = random.Random(0)
    recorded = record([list(workload.agent_trace(draw)) for _ in range(TRACES)])
    spans = [(span, span._readable_span()) for span in recorded]
    # A real program does not hold its spans, so no collection should walk these.
    gc.freeze()
    for name, settings in SETTINGS.items():
        with scratch():
            rounds = [measure(settings, spans) for _ in range(REPEATS)]
        for index, title in enumerate(["CPU over all threads", "CPU on the application's thread"]):
            batch, ours = ([each[side][index] for each in rounds] for side in (0, 1))
            ratio = median(b / a for a, b in zip(batch, ours, strict=True))
            print(
                f"{name}, {title}: BatchSpanProcessor {median(batch):.2f} µs, "
                f"ours {median(ours):.2f} µs, ratio {ratio:.2f}"
            )


if __name__ == "__main__":
    main()
