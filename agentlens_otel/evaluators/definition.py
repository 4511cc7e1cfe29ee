"""An evaluator as a frozen dataclass: its fields are its parameters, checked when it is built."""

from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields
from functools import cache, cached_property
from types import GenericAlias
from typing import Annotated, Any, ClassVar, get_type_hints

from pydantic import BeforeValidator, ConfigDict, StringConstraints, TypeAdapter, ValidationError

from agentlens_otel.config.conditions import When
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.evaluators.versioning import digest

# Field metadata: a parameter that cannot change a verdict, and a field that is no parameter at all.
UNVERSIONED = {"versioned": False}
INTERNAL = {"versioned": False, "internal": True}
# A parameter that leaves the version as it was before there was such a parameter, unless it is used.
VERSIONED_IF_SET = {"versioned": False, "if_set": True}

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple | None) else [given])

_RULES = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)


@cache
def _adapters(owner: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(owner, include_extras=True)
    lists: dict[str, Any] = {each.name: GenericAlias(list, hints[each.name]) for each in parameters(owner)}
    return {name: TypeAdapter(hint, config=_RULES) for name, hint in lists.items()}


def parameters(owner: Any) -> Iterator[Field[Any]]:
    """The fields that a user may set, the one that takes the shorthand first."""
    ordered = sorted(fields(owner), key=lambda each: bool(each.kw_only))
    return (each for each in ordered if not each.metadata.get("internal"))


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Checks and converts each field by its annotation, so YAML and Python callers get the same errors."""

    kind: ClassVar[str]
    name: str = field(default="", metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        owner: type = type(self)
        for name, adapter in _adapters(owner).items():
            try:
                # In a list, because an adapter for a bare model takes no rules.
                (value,) = adapter.validate_python([getattr(self, name)])
            except ValidationError as error:
                problem = error.errors()[0]
                where = ".".join(str(part) for part in (name, *problem["loc"][1:]))
                raise self._refusal(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from None
            if isinstance(getattr(self, name), bool) and type(value) in (int, float):
                raise self._refusal(f"{name}: expected a number")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "name", self.name.strip() or self.kind)

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"{self.kind}: {problem}")

    @cached_property
    def _parameter_digest(self) -> str:
        versioned = (
            each.name
            for each in fields(self)
            if each.metadata.get("versioned", True)
            or (each.metadata.get("if_set") and getattr(self, each.name))
        )
        return digest(self.kind, {name: getattr(self, name) for name in versioned})


@dataclass(frozen=True, kw_only=True)
class DefinedEvaluator(Definition, Evaluator):
    """An evaluator whose fields are its settings, and so make up its version."""

    when: When | None = field(default=None, metadata=UNVERSIONED)
