import pytest

from agentlens_otel.reporting.patterns import likeness, pattern_of


@pytest.mark.parametrize(
    "reasons",
    [
        ["timed out after 30.5s", "Timed out after 2s", "timed out after 1,200ms"],
        [
            "order ORD77123 not found",
            "order #W0012 not found",
            "order 8841 not found",
            "order 'it's' not found",
        ],
        ["request req_9aXk2LmQpz0 failed", "request 123e4567-e89b-12d3-a456-426614174000 failed"],
        ["can't reach https://a.example/x?y=1", "can't reach http://10.1.1.1:80"],
        ["no mail to [email 1]", "no mail to ann@example.com"],
        ['called with {"id": {"a": 1}}', 'called with {"cut off'],
        ["not grounded: $43.50, 12%", "not grounded: 7"],
        ["1 step, over the limit", "31 steps, over the limit"],
    ],
    ids=lambda reasons: reasons[0],
)
def test_reasons_that_differ_in_particulars_are_alike(reasons):
    assert len({likeness(pattern_of(reason)) for reason in reasons}) == 1


def test_reasons_that_differ_in_words_are_not():
    reasons = [
        "the run failed: TimeoutError",
        "the run failed: KeyError",
        "it didn't stop, it's slow",
        "it didn't end, it's slow",
        "s3 is down",
        "ec2 is down",
    ]

    assert len({likeness(pattern_of(reason)) for reason in reasons}) == len(reasons)
