"""What every section of a YAML settings file shares: strict keys, and errors that name the key."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from agentlens_otel.errors import InputError


def nearest_name(name: object, valid: Iterable[str]) -> str | None:
    """The name that was probably meant: one spelt nearly alike, or the only one that has all its words."""
    given, choices = str(name).lower().replace("-", "_"), {each.lower(): each for each in sorted(valid)}
    # Any lower, and unrelated words that share a few letters come through.
    near = difflib.get_close_matches(given, choices, n=1, cutoff=0.75) or [
        each for each in choices if len(given) > 2 and set(given.split("_")) <= set(each.split("_"))
    ]
    return choices[near[0]] if len(near) == 1 else None


def unknown_name(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not on offer, with a near one, or else all that are."""
    choices = sorted(valid)
    nearest = nearest_name(name, choices)
    hint = f"did you mean {nearest!r}?" if nearest else f"valid: {', '.join(choices) or 'none'}"
    return f"unknown {what} {name!r}; {hint}"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", key, cls.model_fields))
        # A key left empty in YAML means its default.
        return {key: value for key, value in given.items() if value is not None}


SectionT = TypeVar("SectionT", bound=Section)


def validate(section: type[SectionT], given: Any, source: str) -> SectionT:
    """Raise an InputError that lists every problem, without echoing values, which may be secrets."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "model_type":
                message = "expected a mapping of keys to values"
            where = ".".join(str(part) for part in problem["loc"])
            problems.append(f"{where}: {message}" if where else message)
        raise InputError(f"{source}: {'; '.join(problems)}") from None
