"""Ids and times, as the tools that write trace files spell them."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def hex_id(text: str, digits: int) -> str:
    """Jaeger drops leading zeros, and the console exporter adds 0x."""
    return f"{int(text, 16):0{digits}x}"


def nanoseconds(iso_time: str) -> int:
    moment = datetime.fromisoformat(iso_time)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
