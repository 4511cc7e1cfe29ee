"""Any JSON is either refused with an InputError or becomes a request that can be spooled and read back."""

import json
from contextlib import suppress

import atheris

from fuzz.harness import Draw, fuzz, words_in

with atheris.instrument_imports(include=["agentlens_otel"]):
    from agentlens_otel.errors import InputError
    from agentlens_otel.otlp.from_json import logs_from_json, parse_json, traces_from_json
    from agentlens_otel.otlp.reading import parse_spans, read_logs

WORDS = words_in("otlp/from_json.py")
NESTED = {"kvlistValue": {"values": [{"key": "k", "value": {"arrayValue": {"values": [{"intValue": "1"}]}}}]}}
OWNER = {"attributes": [{"key": "a", "value": NESTED}, {"key": "b", "value": {"bytesValue": "AA=="}}]}
IDS = {"traceId": "ab" * 16, "spanId": "cd" * 8}
SPAN = IDS | OWNER | {"name": "chat", "kind": 1, "startTimeUnixNano": "1", "endTimeUnixNano": 2}
SPAN |= {"status": {"code": 2}, "events": [{"name": "e", "timeUnixNano": "1"}], "links": [IDS]}
RECORD = IDS | OWNER | {"body": {"doubleValue": 1.5}, "severityNumber": 9, "timeUnixNano": "1"}
SOUND = {
    "resourceSpans": [{"resource": OWNER, "scopeSpans": [{"scope": {"name": "s"}, "spans": [SPAN]}]}],
    "resourceLogs": [{"resource": OWNER, "scopeLogs": [{"scope": {"name": "s"}, "logRecords": [RECORD]}]}],
}


def check(data: bytes) -> None:
    document = parse_json(json.dumps(Draw(data, WORDS).spoilt(SOUND)).encode())
    with suppress(InputError):
        for span in parse_spans(traces_from_json(document)[0].SerializeToString()):
            dict(span.attributes), dict(span.resource), list(span.events)
    with suppress(InputError):
        list(read_logs(logs_from_json(document)[0]))


if __name__ == "__main__":
    fuzz(check)
