"""Checks of the answer's text."""

import json
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, StrictInt

from agentlens_otel.evaluators.checks.check import CUT, Check, Finding, quoted
from agentlens_otel.evaluators.definition import OneOrMore
from agentlens_otel.model import Case, Run
from agentlens_otel.text import as_text, one_line, storable

_FENCED = re.compile(r"```(?:[\w-]*[ \t]*\r?\n|json)?(.*)```", re.S | re.I)


class _MismatchError(Exception):
    """The answer is not of the shape to be checked, which is an ordinary fail."""


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _parse(text: str) -> Any:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return json.loads(fenced[1] if fenced else text, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise _MismatchError(f"the answer is not JSON ({error}): {quoted(text)}") from None


def _normal(text: str, case_sensitive: bool, normalise_whitespace: bool) -> str:
    text = " ".join(text.split()) if normalise_whitespace else text
    return unicodedata.normalize("NFC", text if case_sensitive else text.casefold())


@dataclass(frozen=True, kw_only=True)
class AnswerCheck(Check):
    """Looks at the answer, or with `path` at one value of a JSON answer."""

    blames_answer = True
    path: str | list[StrictInt | str] | None = None

    @abstractmethod
    def _wanted(self, expected: Any) -> Any:
        """What to look for, given the case's expected value. None if there is nothing."""

    @abstractmethod
    def _compare(self, found: Any, wanted: Any) -> Finding: ...

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if (wanted := self._wanted(case.expected if case else None)) is None:
            return Finding(None, "there is no expected value to compare with")
        if (output := run.output) is None:
            return Finding(None, "no answer was recorded")
        try:
            finding = self._compare(self._follow_path(output) if self.path else output, wanted)
        except _MismatchError as mismatch:
            finding = Finding(False, str(mismatch))
        if not finding.passed and run.cut:
            return CUT
        return finding

    def _follow_path(self, output: str) -> Any:
        value = _parse(output)
        for step in map(str, self.path.split(".") if isinstance(self.path, str) else self.path or ()):
            try:
                value = value[int(step)] if isinstance(value, list) else value[step]
            except (LookupError, TypeError, ValueError):
                raise _MismatchError(f"the answer has nothing at {self.path}: {step!r} is missing") from None
        return value


@dataclass(frozen=True)
class ExactMatch(AnswerCheck):
    """The answer equals `value`: as text if that is text, otherwise as JSON."""

    kind = "exact_match"
    value: Any = None
    _: KW_ONLY
    case_sensitive: bool = True
    strip: bool = True
    normalise_whitespace: bool = False

    def _wanted(self, expected: Any) -> Any:
        return expected if self.value is None else self.value

    def _compare(self, found: Any, wanted: Any) -> Finding:
        # YAML reads 2026-03-01 as a date; this turns it, like any other such value, into JSON's types.
        wanted = json.loads(json.dumps(wanted, default=str))
        if isinstance(wanted, str):
            equal = self._text(as_text(found)) == self._text(wanted)
        else:
            equal = _same_json(found if self.path else _parse(found), wanted)
        if equal:
            return Finding(True, f"equals {quoted(as_text(wanted))}")
        return Finding(False, f"expected {quoted(as_text(wanted))}, got {quoted(as_text(found))}")

    def _text(self, text: str) -> str:
        return _normal(text.strip() if self.strip else text, self.case_sensitive, self.normalise_whitespace)


def _same_json(one: Any, other: Any) -> bool:
    """As ==, except that true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


@dataclass(frozen=True)
class Contains(AnswerCheck):
    """The answer holds all, or any, of the texts. The score is the share found."""

    kind = "contains"
    text: Annotated[Annotated[list[str], Field(min_length=1)] | None, OneOrMore] = None
    _: KW_ONLY
    mode: Literal["all", "any"] = "all"
    case_sensitive: bool = True
    normalise_whitespace: bool = False

    def _wanted(self, expected: Any) -> Any:
        if self.text or expected in (None, "", []):
            return self.text
        return [as_text(each) for each in (expected if isinstance(expected, list | tuple) else [expected])]

    def _compare(self, found: Any, wanted: Any) -> Finding:
        rules = self.case_sensitive, self.normalise_whitespace
        answer = _normal(as_text(found), *rules)
        missing = [text for text in wanted if _normal(text, *rules) not in answer]
        present = len(wanted) - len(missing)
        reason = f"found {present} of {len(wanted)}"
        if missing:
            reason += f"; missing {', '.join(map(quoted, missing[:10]))}"
        return Finding(present > 0 if self.mode == "any" else not missing, reason, present / len(wanted))


@dataclass(frozen=True)
class Regex(AnswerCheck):
    """The answer matches a regular expression."""

    kind = "regex"
    pattern: str
    _: KW_ONLY
    mode: Literal["search", "match", "fullmatch"] = "search"
    ignore_case: bool = False
    multiline: bool = False
    dotall: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            self._wanted(None)
        except re.error as error:
            raise self._refusal(f"pattern: not a regular expression: {error}") from None

    def _wanted(self, expected: Any) -> Any:
        return re.compile(self.pattern, re.I * self.ignore_case | re.M * self.multiline | re.S * self.dotall)

    def _compare(self, found: Any, wanted: Any) -> Finding:
        if match := getattr(wanted, self.mode)(as_text(found)):
            return Finding(True, f"/{self.pattern}/ matches {quoted(match[0])}")
        return Finding(False, f"/{self.pattern}/ does not match {quoted(as_text(found))}")


@dataclass(frozen=True)
class JsonSchema(AnswerCheck):
    """The answer is JSON that fits a schema."""

    kind = "json_schema"
    schema: dict[str, Any] | bool | None = None
    _: KW_ONLY
    parse_json: bool = True
    max_errors: PositiveInt = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._wanted(None)

    @cached_property
    def _own_validator(self) -> Any:
        return self._validator(self.schema)

    def _validator(self, schema: Any) -> Any:
        import jsonschema
        import referencing

        draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        try:
            draft.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise self._refusal(f"schema: {error.json_path}: {error.message}") from None
        # With a registry of its own, a validator does not fetch a `$ref` from the network.
        return draft(schema, registry=referencing.Registry())

    def _wanted(self, expected: Any) -> Any:
        if self.schema is not None:
            return self._own_validator
        schema = expected.get("schema") if isinstance(expected, Mapping) else None
        return None if schema is None else self._validator(schema)

    def _compare(self, found: Any, wanted: Any) -> Finding:
        value = _parse(found) if self.parse_json and not self.path else found
        errors = islice(wanted.iter_errors(value), self.max_errors)
        problems = [one_line(storable(f"{error.json_path}: {error.message}"), 200) for error in errors]
        if problems:
            return Finding(False, "; ".join(problems), details={"errors": problems})
        return Finding(True, "fits the schema")
