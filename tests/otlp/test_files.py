import base64
import gzip
import io
import json
import random
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from agentlens_otel.dialects import Reader
from agentlens_otel.errors import InputError
from agentlens_otel.otlp.files import is_trace_file, read_traces
from agentlens_otel.otlp.files.reading import zstd
from agentlens_otel.otlp.from_json import logs_from_json, traces_from_json

TRACE_ID, ROOT, CHILD = "0a" * 16, "0b" * 8, "0c" * 8
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.prompt": "Ciao, è aperto?"}


def otlp_span(span_id, parent="", attributes=None, encode=str):
    return {
        "traceId": encode(TRACE_ID),
        "spanId": encode(span_id),
        "parentSpanId": encode(parent),
        "name": "work",
        "startTimeUnixNano": "1000",
        "endTimeUnixNano": "3000",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in (attributes or {}).items()],
    }


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def as_base64(hex_id):
    return base64.b64encode(bytes.fromhex(hex_id)).decode()


def jaeger_span(span_id, parent=None, tags=None):
    return {
        "traceID": TRACE_ID.lstrip("0"),
        "spanID": span_id.lstrip("0"),
        "references": [{"refType": "CHILD_OF", "traceID": TRACE_ID.lstrip("0"), "spanID": parent}]
        if parent
        else [],
        "startTime": 1,
        "duration": 2,
        "tags": [{"key": key, "value": value} for key, value in (tags or {}).items()],
    }


def protobuf(document):
    return traces_from_json(document)[0].SerializeToString()


def lines(*documents, **options):
    return "".join(json.dumps(each, ensure_ascii=False, **options) + "\n" for each in documents).encode()


SPANS = [otlp_span(CHILD, ROOT, CHAT), otlp_span(ROOT)]
WHOLE, HALVES = request(*SPANS), [request(each) for each in SPANS]
CHOICE = {"traceId": TRACE_ID, "spanId": CHILD, "eventName": "gen_ai.choice", "body": {"stringValue": "Sì."}}
LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [CHOICE]}]}]}
START, END = "1970-01-01T00:00:00.000001+00:00", "1970-01-01T00:00:00.000003+00:00"
PHOENIX_SPANS = [
    {"name": "work", "context": {"trace_id": TRACE_ID, "span_id": span_id}, "span_kind": "UNKNOWN"}
    | {
        "parent_id": parent,
        "start_time": START,
        "end_time": END,
        "status_code": "OK",
        "attributes": attributes,
    }
    for span_id, parent, attributes in ((CHILD, ROOT, CHAT), (ROOT, None, {}))
]
PHOENIX_TABLE = (
    "name,parent_id,start_time,end_time,context.span_id,context.trace_id,attributes.gen_ai\n"
    f"work,{ROOT},{START},{END},{CHILD},{TRACE_ID},"
    """"{'operation': {'name': 'chat'}, 'prompt': 'Ciao, è aperto?'}"\n"""
    f"work,,{START},{END},{ROOT},{TRACE_ID},\n"
)
OBSERVATIONS = [
    {"id": span_id, "traceId": TRACE_ID, "type": kind, "parentObservationId": parent, "input": said}
    | {"startTime": START, "endTime": END}
    for span_id, parent, kind, said in (
        (CHILD, ROOT, "GENERATION", "Ciao, è aperto?"),
        (ROOT, None, "SPAN", None),
    )
]
LANGFUSE_TRACE = {"id": TRACE_ID, "timestamp": START, "input": None}
SHAPES = {
    "Phoenix's download": lines(*PHOENIX_SPANS),
    "Phoenix's API": lines({"data": PHOENIX_SPANS, "next_cursor": None}),
    "Phoenix's table": PHOENIX_TABLE.encode(),
    "Phoenix's table under a title, with old line ends": f"Spans\n\n{PHOENIX_TABLE}".replace(
        "\n", "\r"
    ).encode(),
    "Langfuse's download": lines({"trace": LANGFUSE_TRACE, "observations": OBSERVATIONS}, indent=2),
    "Langfuse's API": lines(LANGFUSE_TRACE | {"observations": OBSERVATIONS}),
    "one request": lines(WHOLE),
    "indented": lines(WHOLE, indent=2),
    "broken into lines, not indented": lines(WHOLE, indent=0),
    "one a line": lines(*HALVES),
    "indented, one after another": lines(*HALVES, indent=2),
    "run together": lines(*HALVES).replace(b"\n", b""),
    "BOM, CRLF and blank lines": b"\xef\xbb\xbf" + lines(*HALVES).replace(b"\n", b"\r\n\r\n"),
    "a blank first line": b"\n" + lines(WHOLE),
    "with metrics": lines({"resourceMetrics": []}, WHOLE),
    "array, base64 ids": lines(
        [request(otlp_span(CHILD, ROOT, CHAT, as_base64)), request(otlp_span(ROOT, encode=as_base64))]
    ),
    "Tempo": lines({"batches": [{"instrumentationLibrarySpans": [{"spans": SPANS}]}]}),
    "Tempo API v2": lines({"trace": WHOLE}),
    "Jaeger": lines({"data": [{"spans": [jaeger_span(CHILD, ROOT, CHAT), jaeger_span(ROOT)]}]}),
    "protobuf": protobuf(WHOLE),
    "the Collector's protobuf": b"".join(len(p).to_bytes(4) + p for p in map(protobuf, HALVES)),
    "the Collector's protobuf with zstd": b"".join(
        len(p).to_bytes(4) + p for p in map(zstd.compress, map(protobuf, HALVES))
    ),
    "the Collector's JSON with zstd": b"".join(
        len(p).to_bytes(4) + p for p in map(zstd.compress, map(lines, HALVES))
    ),
}


def saved(content, name="traces"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return name


def runs_in(*paths):
    return [run for trace in read_traces(paths) for run in Reader().runs(trace)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress], ids=["plain", "gzip", "zstd"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_run(shape, pack):
    path = saved(pack(SHAPES[shape]))

    (run,) = runs_in(path)

    assert is_trace_file(path)
    assert (run.trace_id, run.span_id, run.input) == (TRACE_ID, ROOT, "Ciao, è aperto?")
    assert (run.start_ns, run.end_ns, len(run.spans)) == (1000, 3000, 2)


def test_what_phoenix_adds_to_a_span_is_not_taken_for_the_answer():
    sent = CHAT | {"gen_ai.response.id": "r1", "gen_ai.completion": "Sì."}
    added = {"openinference.span.kind": "LLM", "output.value": '{"id": "r1"}'}

    (run,) = runs_in(saved(lines(PHOENIX_SPANS[0] | {"span_kind": "LLM", "attributes": sent | added})))

    assert run.output == "Sì."


def test_the_console_exporters_output():
    out, provider = io.StringIO(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("root") as root:
        root.set_status(StatusCode.ERROR, "late")
        with tracer.start_as_current_span("chat", attributes=CHAT) as chat:
            chat.set_attribute("score", float("nan"))
            chat.add_event("gen_ai.choice", {"message": "Sì."})
    path = saved(out.getvalue().encode())

    (run,) = runs_in(path)

    assert is_trace_file(path)
    assert (run.span_id, run.output, run.error) == (f"{root.context.span_id:016x}", "Sì.", "late")


@pytest.mark.parametrize(
    "logs", [lines(LOGS), logs_from_json(LOGS)[0].SerializeToString()], ids=["JSON", "protobuf"]
)
def test_a_folder_joins_its_logs_and_passes_over_other_files(logs):
    saved(logs, "export/a-logs")
    saved(lines(HALVES[0]), "export/b.jsonl")
    saved(gzip.compress(lines(HALVES[1])), "export/older/c.gz")
    saved(b"# Notes", "export/README.md")

    assert [(run.span_id, run.output) for run in runs_in("export")] == [(ROOT, "Sì.")]


def test_splitting_and_repeating_over_files_changes_nothing():
    expected, draw = runs_in(saved(lines(WHOLE, LOGS))), random.Random(3)
    for _ in range(20):
        documents = draw.sample([*HALVES, LOGS] * 2, 6)
        middle = draw.randrange(1, 6)

        assert (
            runs_in(saved(lines(*documents[:middle]), "a"), saved(lines(*documents[middle:]), "b"))
            == expected
        )


def test_one_unreadable_span_is_left_out_with_a_warning(caplog):
    runs = runs_in(saved(lines(WHOLE, request({"spanId": "nonsense"}))))

    assert len(runs) == 1
    assert "traces, line 2: left out" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "traces: the file is empty", id="empty"),
        pytest.param(b"id,input\n1,hi\n", "traces, line 1: broken JSON", id="CSV"),
        pytest.param(lines(WHOLE, {"input": "hi"}), "traces, line 2: not a trace file", id="another shape"),
        pytest.param(
            lines(WHOLE) + b'{"resourceSp\n' + lines(WHOLE), "line 2: broken JSON", id="cut in a string"
        ),
        pytest.param(
            lines(WHOLE) + b'{"batches": [\n' + lines(WHOLE) * 3, "line 2: broken JSON", id="cut in a list"
        ),
        pytest.param(b'{\n "batches": [\n  1,,\n ]\n}\n', "line 3: broken JSON", id="indented"),
        pytest.param(lines({"resourceSpans": 3}), "line 1: not an OTLP/JSON request", id="wrong type"),
        pytest.param(b"[" * 100_000, "traces, line 1", id="nested without end"),
        pytest.param(lines(WHOLE).decode().encode("utf-16"), "not UTF-8", id="UTF-16"),
        pytest.param(gzip.compress(lines(WHOLE))[:-20], "traces: Compressed file ended", id="cut gzip"),
        pytest.param(zstd.compress(lines(WHOLE))[:-20], "traces: Compressed file ended", id="cut zstd"),
        pytest.param(b"PAR1\0\0PAR1", "Parquet is not read; save the table with", id="Parquet"),
        pytest.param(protobuf(WHOLE)[:-5], "traces: broken or cut short", id="cut protobuf"),
        pytest.param(lines(LOGS), "log records but no spans", id="only logs"),
    ],
)
def test_bad_files_are_named(content, message):
    with pytest.raises(InputError, match=message):
        runs_in(saved(content))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"id,input,output\n", id="CSV"),
        pytest.param(
            lines({"input": json.dumps(WHOLE), "context": {"trace_id": "1"}}), id="a dataset about traces"
        ),
        pytest.param(
            b"context.trace_id,context.span_id,input,output\n", id="a dataset made from Phoenix's table"
        ),
        pytest.param(lines({"name": "suite", "cases": []}), id="suite"),
        pytest.param(lines({"data": [{"input": "hi"}]}), id="data of another kind"),
    ],
)
def test_other_files_are_not_trace_files(content):
    assert not is_trace_file(saved(content))
