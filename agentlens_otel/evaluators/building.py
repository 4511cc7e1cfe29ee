"""From the entries of a configuration or suite file to evaluators."""

import copy
import importlib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, replace
from pathlib import Path
from typing import Any

from agentlens_otel.config import Config, JudgeSettings
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.evaluators.checks.budgets import MaxSteps
from agentlens_otel.evaluators.checks.conduct import MaxRepeats, NoError
from agentlens_otel.evaluators.checks.grounded_numbers import GroundedNumbers
from agentlens_otel.evaluators.checks.outcome import HasAnswer, LastToolSucceeded
from agentlens_otel.evaluators.custom import FunctionEvaluator, registered
from agentlens_otel.evaluators.definition import Definition, parameters
from agentlens_otel.evaluators.judges.overall import AnswerRelevance, Faithfulness, TaskCompletion
from agentlens_otel.evaluators.judges.panel import LLMPanel
from agentlens_otel.evaluators.kinds import BUILT_IN
from agentlens_otel.evaluators.sampled import SampledEvaluator
from agentlens_otel.store.cache import JudgeCache


def default_checks() -> list[Evaluator]:
    """Set so that a good run passes: an agent that recovers from a tool's error has not failed."""
    return [
        NoError(include_spans=False),
        MaxSteps(30),
        MaxRepeats(),
        GroundedNumbers(),
        HasAnswer(),
        LastToolSucceeded(),
    ]


def default_judges() -> list[Judge]:
    return [AnswerRelevance(), Faithfulness(), TaskCompletion()]


def build_evaluators(config: Config, cache: JudgeCache | None) -> list[Evaluator]:
    """The configured evaluators, or the default set, ready to run."""
    import_modules(config.imports)
    if config.evaluators is None:
        judges = default_judges() if config.judge.resolve_model() else []
        return bind_all([*default_checks(), *judges], config.judge, cache)
    built = []
    for position, spec in enumerate(config.evaluators, 1):
        try:
            built.append(build_evaluator(spec))
        except InputError as error:
            raise InputError(f"evaluators, entry {position}: {error}") from None
    return bind_all(built, config.judge, cache)


def import_modules(names: Iterable[str], folder: Path | None = None) -> None:
    """Import the modules that define custom evaluators: installed, or in `folder` or the working one."""
    searched = [str(each) for each in (folder, Path.cwd()) if each]
    for name in names:
        sys.path[:0] = searched
        importlib.invalidate_caches()
        try:
            importlib.import_module(name.removesuffix(".py").removeprefix("./").replace("/", "."))
        # A script may exit when it is imported, which must not end a reload.
        except (Exception, SystemExit) as error:
            raise InputError(f"imports: cannot import {name}: {type(error).__name__}: {error}") from error
        finally:
            for each in searched:
                sys.path.remove(each)


def build_evaluator(spec: Any) -> Evaluator:
    """`kind`, `{kind: shorthand}`, `{kind: {parameters}}`, `{name: kind, params: {...}}` or an evaluator."""
    if isinstance(spec, Evaluator):
        return spec
    kind, given = _kind_and_value(spec)
    if kind in registered:
        return _build_custom(registered[kind], given)
    if kind not in BUILT_IN:
        hint = " (list the module of a custom one under `imports`)"
        raise InputError(unknown_name("evaluator", kind, [*BUILT_IN, *registered]) + hint)
    known = {each.name: each for each in parameters(BUILT_IN[kind])}
    _, params = spelled_out(spec)
    for name in params:
        if name in ("scope", "steps") and name not in known:
            raise InputError(
                f"{kind}: a built-in check looks at one whole run, and takes no `{name}`; "
                "use a judge, or write your own with @evaluator"
            )
        if name == "rate" and name not in known:
            raise InputError(
                f"{kind}: a built-in check costs nothing and sees every run, so it takes no `rate`"
            )
        if name not in known:
            hint = "; a schema goes under `schema:`" if kind == "json_schema" else ""
            raise InputError(f"{kind}: {unknown_name('parameter', name, known)}{hint}")
    # A key left empty in YAML means its default.
    params = {name: value for name, value in params.items() if value is not None}
    for name, each in known.items():
        if name not in params and each.default is MISSING and each.default_factory is MISSING:
            raise InputError(f"{kind}: needs `{name}`")
    if kind == LLMPanel.kind and "judge" in params and not _is_criteria(params["judge"]):
        params["judge"] = build_evaluator(params["judge"])
    return BUILT_IN[kind](**params)


def spelled_out(spec: Any) -> tuple[str, dict[str, Any]]:
    """The kind of a built-in evaluator's entry, and each of its parameters by name."""
    kind, given = _kind_and_value(spec)
    known = {each.name: each for each in parameters(BUILT_IN[kind])}
    shorthand = next((name for name, each in known.items() if not each.kw_only), None)
    return kind, _spell_out(kind, given, shorthand, known)


def _is_criteria(judge: Any) -> bool:
    """A panel's `judge: Is polite` is a rubric; a single word is the name of a preset."""
    return isinstance(judge, str) and " " in judge.strip()


def _kind_and_value(spec: Any) -> tuple[str, Any]:
    if isinstance(spec, str):
        return spec.strip(), None
    if isinstance(spec, Mapping) and "name" in spec and spec.keys() <= {"name", "params"}:
        return str(spec["name"]), spec.get("params")
    if isinstance(spec, Mapping) and len(spec) == 1:
        ((kind, value),) = spec.items()
        return str(kind), value
    if isinstance(spec, Mapping) and spec:
        keys = ", ".join(map(str, spec))
        raise InputError(
            f"an entry names one evaluator, with its parameters indented under it; this has {keys}"
        )
    raise InputError("an entry is a name, such as no_error, or a mapping, such as {max_steps: 8}")


def _spell_out(kind: str, given: Any, shorthand: str | None, known: Iterable[str]) -> dict[str, Any]:
    if given is None:
        return {}
    params = (
        {str(name): value for name, value in given.items()}
        if isinstance(given, Mapping)
        else {"value": given}
    )
    if isinstance(given, Mapping) and ("value" not in params or "value" in known or shorthand in params):
        return params
    if shorthand is None:
        raise InputError(f"{kind}: takes no value")
    value = params.pop("value")
    return params | {shorthand: value}


def _build_custom(custom: FunctionEvaluator, given: Any) -> Evaluator:
    names = custom.parameter_names
    bound = custom.bind(**_spell_out(custom.kind, given, names[0], names))
    if bound.missing_parameters:
        raise InputError(f"{custom.kind}: needs `{bound.missing_parameters[0]}`")
    return bound


def bind_all(
    evaluators: Iterable[Evaluator], settings: JudgeSettings, cache: JudgeCache | None
) -> list[Evaluator]:
    """Bind the judges. The second and later unnamed evaluators of a kind become `kind_2`, `kind_3`..."""
    given = list(evaluators)
    for each in given:
        if not isinstance(each, Evaluator):
            raise InputError(f"expected an evaluator, such as LLMRubric(...), not a {type(each).__name__}")
    taken = {each.name for each in given}
    bound: dict[str, Evaluator] = {}
    for each in given:
        if each.name in bound:
            if each.name != getattr(each, "kind", None):
                raise InputError(f"two evaluators are called {each.name!r}; set a different `name` on one")
            names = (f"{each.name}_{number}" for number in range(2, len(given) + 2))
            each = _renamed(each, next(name for name in names if name not in taken))
            taken.add(each.name)
        is_sampled = each.sampled or each.rate is not None or each.scope == "conversation"
        if is_sampled and not isinstance(each, Judge):
            each = SampledEvaluator(each)
        if isinstance(each, Judge):
            each = each.bind(settings, cache)
            each.refuse_misfits()
        bound[each.name] = each
    return list(bound.values())


def _renamed(evaluator: Evaluator, name: str) -> Evaluator:
    if isinstance(evaluator, Definition):
        return replace(evaluator, name=name)
    renamed = copy.copy(evaluator)
    renamed.name = name
    return renamed
