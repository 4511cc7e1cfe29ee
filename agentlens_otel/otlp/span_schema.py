"""Other protobuf schemas for OTLP spans, which decode less.

On the wire a list of KeyValue is the same as a map. Declared as a map from text to bytes, attributes are
indexed by protobuf's C code, and no value is decoded until it is asked for. A message declared as bytes is
not decoded at all. Field numbers are OTLP's.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_MESSAGES = {
    "Request": {"resource_spans": (1, "[ResourceSpans]")},
    "ResourceSpans": {"resource": (1, "Resource"), "scope_spans": (2, "[ScopeSpans]")},
    "Resource": {"attributes": (1, "map")},
    "ScopeSpans": {"scope": (1, "Scope"), "spans": (2, "[Span]")},
    "Scope": {"name": (1, "string")},
    "Span": {
        "trace_id": (1, "bytes"),
        "span_id": (2, "bytes"),
        "trace_state": (3, "string"),
        "parent_span_id": (4, "bytes"),
        "name": (5, "string"),
        "kind": (6, "int32"),
        "start_time_unix_nano": (7, "fixed64"),
        "end_time_unix_nano": (8, "fixed64"),
        "attributes": (9, "map"),
        "dropped_attributes_count": (10, "uint32"),
        "events": (11, "[Event]"),
        "status": (15, "bytes"),
        "flags": (16, "fixed32"),
    },
    "Event": {"time_unix_nano": (1, "fixed64"), "name": (2, "string"), "attributes": (3, "map")},
    "RawRequest": {"resource_spans": (1, "[RawResourceSpans]")},
    "RawResourceSpans": {"scope_spans": (2, "[RawScopeSpans]")},
    "RawScopeSpans": {"spans": (2, "[bytes]")},
    "RawSpan": {"attributes": (9, "[bytes]"), "events": (11, "[bytes]")},
    "RawAttribute": {"key": (1, "string")},
    # Protobuf merges the items of a list that is declared as one message, so all spans read as one.
    "MergedRequest": {"resource_spans": (1, "MergedResourceSpans")},
    "MergedResourceSpans": {"scope_spans": (2, "MergedScopeSpans")},
    "MergedScopeSpans": {"spans": (2, "MergedSpan")},
    "MergedSpan": {"attributes": (9, "map")},
}


def _build(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="spans.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
            if kind == "map":
                entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": True})
                entry.field.add(name="key", number=1, type=_Field.TYPE_STRING, label=_Field.LABEL_OPTIONAL)
                entry.field.add(name="value", number=2, type=_Field.TYPE_BYTES, label=_Field.LABEL_OPTIONAL)
                kind = f"[{name}.AttributesEntry]"
            if kind.startswith("["):
                field.label = _Field.LABEL_REPEATED
            if kind.islower():
                field.type = _Field.Type.Value(f"TYPE_{kind.strip('[]').upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind.strip('[]')}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)  # type: ignore[no-untyped-call, unused-ignore]
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]  # type: ignore[no-untyped-call, unused-ignore]


# The raw ones keep the fields that they do not declare, and write them out again.
SpansRequest, SpanMessage, RawRequest, RawSpan, RawAttribute, MergedRequest = _build(
    "Request", "Span", "RawRequest", "RawSpan", "RawAttribute", "MergedRequest"
)
