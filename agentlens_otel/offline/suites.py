"""Suite files: an agent, its cases and their evaluators, in the YAML that AgentLens reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, PositiveFloat, PositiveInt

from agentlens_otel.config import Names
from agentlens_otel.config.settings import Section, unknown_name, validate
from agentlens_otel.config.yaml_file import UniqueKeyLoader, read_yaml
from agentlens_otel.datasets import Example, dataset_records, read_example, refuse_repeated_ids
from agentlens_otel.errors import InputError

SUITE_SUFFIXES = (".yaml", ".yml")
_CASE_KEYS = ("id", "input", "expected", "evaluators", "tags", "history", "context", "session_id")


class _Defaults(Section):
    """The evaluators and tags that a suite gives its cases."""

    evaluators: list[Any] = Field(default_factory=list)
    tags: Names = Field(default_factory=list)


class SuiteSettings(Section):
    """The top-level keys of a suite file."""

    name: str
    agent: str
    cases: Any
    description: str | None = None
    model: str | None = None
    repetitions: PositiveInt = 1
    concurrency: PositiveInt = 1
    timeout_s: PositiveFloat | None = None
    metadata: dict[Any, Any] = Field(default_factory=dict)
    imports: Names = Field(default_factory=list)
    defaults: _Defaults = Field(default_factory=_Defaults)


@dataclass(frozen=True, slots=True)
class Suite:
    """A suite file as it was read: its settings and its cases."""

    settings: SuiteSettings
    # Each case with its own evaluator specs, as written.
    cases: list[tuple[Example, list[Any]]]


class _LocatedMapping(dict[Any, Any]):
    """A YAML mapping that knows its line, and its `id` as it was typed."""

    line = 0
    typed_id: str | None = None


class _Loader(UniqueKeyLoader):
    """Remembers where each mapping began, and keeps ids and dates as they were typed."""

    def as_typed(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def located_mapping(self, node: yaml.MappingNode) -> _LocatedMapping:
        mapping = _LocatedMapping(self.construct_mapping(node, deep=True))
        mapping.line = node.start_mark.line + 1
        if "input" in mapping:
            # YAML reads the case id 010 as 8, and 1.10 as 1.1.
            typed = {key.value: value.value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
            mapping.typed_id = typed["id"] if isinstance(mapping.get("id"), int | float) else None
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.located_mapping)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.as_typed)


def read_suite(path: Path) -> Suite:
    """Refuses the file with the problems of all its cases together."""
    settings = validate(SuiteSettings, read_yaml(path, _Loader), str(path))
    cases, problems = [], []
    for where, record in _records(path, settings.cases):
        try:
            cases.append(_case(record, where, settings.defaults.tags))
        except InputError as problem:
            problems.append(str(problem))
    if problems or not cases:
        raise InputError("\n".join(problems) or f"{path} has no cases")
    refuse_repeated_ids(example for example, _ in cases)
    return Suite(settings, cases)


def _records(path: Path, cases: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(cases, str):
        path = path.parent / cases
        if path.suffix.lower() not in SUITE_SUFFIXES:
            yield from dataset_records(path, required=())
            return
        cases = read_yaml(path, _Loader)
    if not isinstance(cases, list):
        raise InputError(f"{path}: cases: expected a list, or the path of a file that holds one")
    for number, case in enumerate(cases, 1):
        if isinstance(case, _LocatedMapping):
            yield f"{path}, line {case.line}", case | ({"id": case.typed_id} if case.typed_id else {})
        else:
            yield f"{path}, case {number}", case


def _case(record: Any, where: str, default_tags: list[str]) -> tuple[Example, list[Any]]:
    example = read_example(record, where, required=())
    if unknown := example.extra.keys() - {"evaluators", "note", "human"}:
        raise InputError(f"{where}: {unknown_name('key', min(map(str, unknown)), _CASE_KEYS)}")
    specs = example.extra.get("evaluators") or []
    if not isinstance(specs, list):
        raise InputError(f"{where}: evaluators: expected a list")
    tags = tuple(dict.fromkeys([*default_tags, *example.case.tags]))
    return replace(example, case=replace(example.case, tags=tags), extra={}), specs
