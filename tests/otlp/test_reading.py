import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from agentlens_otel.emit.records import add_attributes
from agentlens_otel.otlp.reading import attribute_names, parse_content, parse_spans
from agentlens_otel.otlp.span_schema import SpanMessage


def request_of(*attributes):
    """Each span has a resource and a scope of its own."""
    request = ExportTraceServiceRequest()
    for each in attributes:
        by_resource = request.resource_spans.add()
        add_attributes(by_resource.resource, {"service.name": "shop"})
        add_attributes(by_resource.scope_spans.add().spans.add(), each)
    return request.SerializeToString()


@pytest.mark.parametrize("size", [0, 1, 127, 128, 129, 16_383, 16_384, 16_385, 16_513, 40_000])
@pytest.mark.parametrize("letter", ["a", "é"])
def test_a_text_of_any_length_is_read_whole(size, letter):
    [span] = parse_spans(request_of({"text": letter * size}))

    assert dict(span.attributes) == {"text": letter * size}


@pytest.mark.parametrize("size", [5, 500])
def test_the_last_of_two_values_counts_as_in_protobuf(size):
    value = AnyValue(string_value="a" * size).SerializeToString() + AnyValue(int_value=7).SerializeToString()

    attributes, _ = parse_content(SpanMessage(attributes={"n": value}).SerializeToString())

    assert attributes["n"] == 7


def test_attribute_names_are_those_of_every_span_and_nothing_else():
    request = request_of({"a": "gen_ai.operation.name"}, {}, {"b": 1, "a": 2}) + request_of({"c": True})

    assert sorted(attribute_names(request)) == ["a", "b", "c"]
