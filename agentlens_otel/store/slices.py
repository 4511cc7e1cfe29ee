"""What rates can be split by: service, agent and the configured dimensions."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from agentlens_otel.model import Run
from agentlens_otel.text import storable

_DIMENSIONS_BYTES = 1200


class Slice(NamedTuple):
    """What rates can be split by. Unknown values are empty."""

    service: str = ""
    agent: str = ""
    dimensions: tuple[tuple[str, str], ...] = ()

    def columns(self) -> tuple[str, str, str]:
        return self.service, self.agent, json.dumps(dict(self.dimensions), sort_keys=True)


@lru_cache(maxsize=4096)
def read_slice(service: str, agent: str, dimensions: str) -> Slice:
    return Slice(service, agent, tuple(json.loads(dimensions).items()))


def slice_condition(where: Mapping[str, str]) -> tuple[str, list[object]]:
    """SQL to follow another condition, and its values: the service, agent or dimensions are these."""
    conditions, values = [], list[object]()
    for name, value in where.items():
        is_column = name in ("service", "agent")
        conditions.append(
            f" AND {name} = ?" if is_column else " AND replace(dimensions, ?, '') <> dimensions"
        )
        values.append(value if is_column else json.dumps({name: value})[1:-1])
    return "".join(conditions), values


def slice_of(run: Run, dimensions: Mapping[str, str]) -> Slice:
    """`dimensions` maps each name to the attribute that holds its value."""
    values = tuple((name, _label(run.attributes.get(key))) for name, key in dimensions.items())
    return Slice(_label(run.service), _label(run.agent), _fitted(values))


@lru_cache(maxsize=256)
def _fitted(dimensions: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """A slice is part of index keys, which PostgreSQL limits in size. The longest values are cut to fit."""
    for length in (128, 64, 32, 16, 8):
        cut = tuple((name, value[:length]) for name, value in dimensions)
        if len(json.dumps(dict(cut))) <= _DIMENSIONS_BYTES:
            break
    return cut


def _label(value: Any) -> str:
    return "" if value is None else storable(str(value)[:128])
