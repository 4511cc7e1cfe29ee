"""Whatever real traces are turned into, every field of their runs can be read, checked and stored.

Give it trace files to start from, after libFuzzer's own flags: `python -m fuzz.dialects -- FILE...`.
"""

import json
import sys
from contextlib import suppress
from dataclasses import fields
from typing import Any

import atheris

from fuzz.harness import Draw, fuzz, words_in

with atheris.instrument_imports(include=["agentlens_otel.dialects"]):
    from agentlens_otel.dialects import Reader
    from agentlens_otel.model import Run, Span, Trace
    from agentlens_otel.otlp.files import read_traces

WORDS = words_in("dialects/**/*.py")
READER = Reader()
TRACES: list[Trace] = []


def spoilt_attribute(draw: Draw, value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return json.dumps(draw.spoilt(json.loads(value)))
    return draw.spoilt(value)


def spoilt_span(draw: Draw, span: Span, others: list[Span]) -> Span:
    given = {field.name: getattr(span, field.name) for field in fields(Span)}
    given["attributes"] = {key: spoilt_attribute(draw, value) for key, value in span.attributes.items()}
    given["attributes"] |= {draw.word(): draw.value() for _ in range(draw.below(3))}
    if draw.below(8) == 7:
        given["parent_id"] = draw.one_of(others).span_id
    return Span(**given)


def check(data: bytes) -> None:
    draw = Draw(data, WORDS)
    trace = draw.one_of(TRACES)
    spans = list(trace.spans)
    for _ in range(1 + draw.below(3)):
        index = draw.below(len(spans))
        spans[index] = spoilt_span(draw, spans[index], spans)
    for run in READER.runs(Trace(trace.trace_id, spans, trace.logs)):
        for field in fields(Run):
            getattr(run, field.name)
        assert all(
            isinstance(text, str | None) for text in (run.input, run.output, run.model, run.session_id)
        )
        assert all(isinstance(count, int | None) for count in (run.input_tokens, run.output_tokens))
        READER.origins(run)


if __name__ == "__main__":
    if "--" not in sys.argv:
        raise SystemExit(__doc__)
    split = sys.argv.index("--")
    TRACES += [trace for trace in read_traces(sys.argv[split + 1 :]) if trace.spans]
    del sys.argv[split:]
    fuzz(check)
