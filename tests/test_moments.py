import pytest

from agentlens_otel.errors import InputError
from agentlens_otel.moments import read_moment

DAY = 86400
NOW = 1_767_225_600


@pytest.mark.parametrize(
    ("text", "ago"),
    [
        pytest.param("now", 0, id="now"),
        pytest.param(" 1.5 D ", 1.5 * DAY, id="an age, loosely typed"),
        pytest.param("90M", 5400, id="minutes in capitals"),
        pytest.param("now-2M", 60 * DAY, id="Grafana's months"),
        pytest.param("999y", NOW, id="an age from before 1970"),
        pytest.param("2025-12-31", DAY, id="a date is in UTC"),
        pytest.param("20251231", DAY, id="a date without dashes"),
        pytest.param("2026-01-01T00:00+02:00", 7200, id="a time with its zone"),
    ],
)
def test_spellings(text, ago):
    assert read_moment(text, NOW) == NOW - ago


@pytest.mark.parametrize("text", ["", "7", "yesterday", "-1d", "0001-01-01", "9999-01-01"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="must be an age"):
        read_moment(text, NOW)
