"""What the span processor adds to each span, against BatchSpanProcessor with OTLP encoding.

python -m benchmarks.processor
"""

import random
import time
import uuid
from collections.abc import Callable, Sequence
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
# Flushing this often keeps either processor from dropping spans.
TRACES_A_FLUSH = 200


class Encoder(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


def judge_processor() -> SpanProcessor:
    settings = ONE_CHECK | {"store": f"{uuid.uuid4()}.db"}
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


def measure(make: Callable[[], SpanProcessor], spans: list) -> tuple[float, float]:
    """µs a span: over all threads, and on the application's."""
    processor, step = make(), TRACES_A_FLUSH * workload.SPANS_PER_TRACE
    ended = [span._readable_span() for span in spans]
    on_thread, start = 0.0, time.process_time()
    for first in range(0, len(spans), step):
        thread_start = time.thread_time()
        for root in range(first + 7, min(first + step, len(spans)), 8):
            processor.on_start(spans[root])
            for child in range(root - 7, root):
                processor.on_start(spans[child])
                processor.on_end(ended[child])
            processor.on_end(ended[root])
        on_thread += time.thread_time() - thread_start
        assert processor.force_flush()
    total = time.process_time() - start
    processor.shutdown()
    return total / len(spans) * 1e6, on_thread / len(spans) * 1e6


def main() -> None:
    draw = random.Random(0)
    spans = record([list(workload.agent_trace(draw)) for _ in range(TRACES)])
    with scratch():
        rounds = [
            (measure(lambda: BatchSpanProcessor(Encoder()), spans), measure(judge_processor, spans))
            for _ in range(REPEATS)
        ]
    for index, title in enumerate(["CPU over all threads", "CPU on the application's thread"]):
        batch, ours = ([each[side][index] for each in rounds] for side in (0, 1))
        ratio = median(b / a for a, b in zip(batch, ours, strict=True))
        print(
            f"{title}: BatchSpanProcessor {median(batch):.2f} µs, "
            f"ours {median(ours):.2f} µs, ratio {ratio:.2f}"
        )


if __name__ == "__main__":
    main()
