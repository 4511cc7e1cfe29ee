"""`@evaluator`: the user's own function as an evaluator."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self, overload

from agentlens_otel.config import Share
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.evaluators.checks.check import crashed
from agentlens_otel.evaluators.definition import INTERNAL, UNVERSIONED, DefinedEvaluator
from agentlens_otel.evaluators.kinds import BUILT_IN, PRESETS
from agentlens_otel.evaluators.versioning import code_digest, digest
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.text import as_text, storable

Function = Callable[..., Any]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_COMMON = ("name", "threshold", "when", "sampled")


@dataclass(frozen=True, kw_only=True)
class FunctionEvaluator(DefinedEvaluator):
    """What `@evaluator` makes of `function(run, case, **params)`. Calling it calls the function."""

    kind: str = field(metadata=INTERNAL)  # type: ignore[misc]
    function: Function = field(metadata=INTERNAL)
    # Read when the function is defined: the file may be edited while the program runs.
    source: str = field(repr=False, metadata=INTERNAL)
    params: Mapping[str, Any] = field(default_factory=dict, metadata=INTERNAL)
    threshold: Share = 0.5
    sampled: bool = field(default=False, metadata=UNVERSIONED)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **{**self.params, **kwargs})

    @cached_property
    def _signature(self) -> tuple[int, dict[str, inspect.Parameter], bool]:
        """How many of run and case it takes, its other parameters, and whether it takes any keyword."""
        every = list(inspect.signature(self.function).parameters.values())
        spread = any(each.kind is each.VAR_POSITIONAL for each in every)
        leading = sum(each.kind in _POSITIONAL for each in every[:2])
        extra = {
            each.name: each
            for each in every[leading:]
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        return 2 if spread else leading, extra, any(each.kind is each.VAR_KEYWORD for each in every)

    @property
    def parameter_names(self) -> list[str]:
        """The first takes the shorthand."""
        return [*self._signature[1], "threshold", "name", "when", "sampled"]

    @property
    def missing_parameters(self) -> list[str]:
        extra = self._signature[1]
        return [
            name for name, each in extra.items() if each.default is each.empty and name not in self.params
        ]

    def bind(self, **params: Any) -> Self:
        """A copy with these parameters of the function, or with another `threshold`, `name` or `when`."""
        _, extra, takes_any = self._signature
        for name in params:
            if name not in self.parameter_names and not takes_any:
                raise self._refusal(unknown_name("parameter", name, self.parameter_names))
        own = {name: value for name, value in params.items() if name in _COMMON and name not in extra}
        passed_on = {name: value for name, value in params.items() if name not in own}
        return replace(self, params={**self.params, **passed_on}, **own)

    @cached_property
    def version(self) -> str:
        return digest(self._parameter_digest, self.source, sorted(self.params.items()))

    def _call(self, run: Run, case: Case | None) -> Any:
        return self(*(run, case)[: self._signature[0]])

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        try:
            returned = self._call(run, case)
            if inspect.iscoroutine(returned):
                # On a thread of its own, because this one may be running a loop already.
                returned = in_thread(partial(asyncio.run, returned)).result()
            result = self._read(returned)
        except (Exception, SystemExit) as error:
            result = crashed(self.name, error)
        return self.stamped(result, run, case)

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        if not inspect.iscoroutinefunction(self.function):
            return await asyncio.wrap_future(in_thread(partial(self.evaluate, run, case)))
        try:
            result = self._read(await self._call(run, case))
        except (Exception, SystemExit) as error:
            result = crashed(self.name, error)
        return self.stamped(result, run, case)

    def _read(self, returned: Any) -> EvalResult:
        given: Mapping[str, Any]
        if isinstance(returned, EvalResult):
            if returned.score is None and returned.passed is None:
                return returned
            given = {name: getattr(returned, name) for name in ("score", "passed", "reason", "details")}
        elif isinstance(returned, Mapping):
            given = returned
        else:
            value, reason = (
                returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
            )
            given = {"passed" if _is_bool(value) else "score": value, "reason": reason}
        score, passed = self._verdict(given.get("score"), given.get("passed"))
        reason = None if given.get("reason") is None else storable(as_text(given["reason"]))
        others = {
            key: value for key, value in given.items() if key not in ("score", "passed", "reason", "details")
        }
        details = _jsonable({**others, **(given.get("details") or {})})
        base = returned if isinstance(returned, EvalResult) else EvalResult(self.name)
        return replace(base, score=score, passed=passed, reason=reason, details=details)

    def _verdict(self, score: Any, passed: Any) -> tuple[float, bool]:
        if passed is not None and not _is_bool(passed):
            raise TypeError(f"`passed` must be True or False, not {type(passed).__name__}")
        score = bool(passed) if score is None and passed is not None else score
        if not isinstance(score, Real):
            raise TypeError(
                f"returned {type(score).__name__}; return a bool, a number from 0 to 1, (either, reason), "
                "a mapping with score or passed, or an EvalResult"
            )
        if not 0 <= float(score) <= 1:
            raise ValueError(f"the score {score} is not between 0 and 1")
        return float(score), float(score) >= self.threshold if passed is None else bool(passed)


# By kind. One may take the name of a preset, such as `tone`, which suites have long been free to use.
registered: dict[str, FunctionEvaluator] = {}


def _is_bool(value: Any) -> bool:
    """NumPy's too, which comparisons of its numbers give."""
    return type(value).__name__ in ("bool", "bool_")


def _jsonable(details: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(details, default=str))) if details else {}


@overload
def evaluator(
    function: Function,
    /,
    *,
    name: str | None = ...,
    threshold: float = ...,
    register: bool = ...,
    replace: bool = ...,
    sampled: bool = ...,
    version: str | None = ...,
) -> FunctionEvaluator: ...
@overload
def evaluator(
    *,
    name: str | None = ...,
    threshold: float = ...,
    register: bool = ...,
    replace: bool = ...,
    sampled: bool = ...,
    version: str | None = ...,
) -> Callable[[Function], FunctionEvaluator]: ...
def evaluator(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float = 0.5,
    register: bool = True,
    replace: bool = False,
    sampled: bool = False,
    version: str | None = None,
) -> FunctionEvaluator | Callable[[Function], FunctionEvaluator]:
    """Make `function(run, case, **params)`, sync or async, an evaluator that configuration files can name.

    It returns a bool, a number from 0 to 1 (a pass at `threshold`), either with a reason as a pair,
    a mapping with `score` or `passed`, or an EvalResult. With `sampled`, it gets the sample of live runs that
    judges get. `version` stands for the function's code and values, where those are no guide.
    """

    def decorate(function: Function) -> FunctionEvaluator:
        if not callable(function):
            raise InputError("@evaluator takes a function; to name it, write @evaluator(name=...)")
        kind = name or getattr(function, "__name__", type(function).__name__)
        source = code_digest(function) if version is None else str(version)
        made = FunctionEvaluator(
            kind=kind, function=function, source=source, threshold=threshold, sampled=sampled
        )
        if register:
            earlier = registered.get(kind)
            # Running a notebook cell again, or reloading a module, defines the same function anew.
            taken = (
                _origin(earlier.function) != _origin(function)
                if earlier
                else kind in BUILT_IN.keys() - PRESETS.keys()
            )
            if taken and not replace:
                raise InputError(
                    f"there is already an evaluator {kind!r}; pass another `name`, or replace=True"
                )
            registered[kind] = made
        return made

    return decorate if function is None else decorate(function)


def _origin(function: Function) -> tuple[Any, Any]:
    return function.__module__, getattr(function, "__qualname__", None)
