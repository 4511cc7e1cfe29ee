"""The `card` preset tells card numbers from timestamps that pass the same checksum."""

import pytest

from agentlens_otel.config import RedactSettings
from agentlens_otel.redaction import Redactor

MASK = Redactor(RedactSettings(presets=["card"])).text


@pytest.mark.parametrize(
    "number",
    [
        *("4222222222222", "4111111111111111", "5555555555554444", "2223003122003222", "378282246310005"),
        *(
            "6011111111111117",
            "3566002020360505",
            "36227206271667",
            "6205500000000000004",
            "4111 1111 1111 1111",
        ),
    ],
)
def test_a_card_of_each_network_is_masked(number):
    assert MASK(f"Pay with {number}.") == "Pay with [card 1]."


@pytest.mark.parametrize("start", ["179000000012", "179000000012345", "179000000012345678", "2026122611170"])
def test_a_timestamp_is_not_masked_whatever_its_last_digit(start):
    text = " and ".join(f"{start}{digit}" for digit in range(10))

    assert MASK(text) == text
