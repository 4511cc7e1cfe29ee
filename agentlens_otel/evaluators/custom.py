"""`@evaluator`: the user's own function as an evaluator."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, cast, overload

from agentlens_otel.config import Share
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.evaluators.checks.check import crashed
from agentlens_otel.evaluators.definition import INTERNAL, UNVERSIONED
from agentlens_otel.evaluators.kinds import BUILT_IN, PRESETS
from agentlens_otel.evaluators.returned import read_returned
from agentlens_otel.evaluators.targets import StepChoice, TargetedEvaluator
from agentlens_otel.evaluators.versioning import code_digest, digest
from agentlens_otel.model import Case, EvalResult, Run, Scope, Step, StepKind

Function = Callable[..., Any]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_COMMON = ("name", "threshold", "when", "sampled", "rate", "scope", "steps")


@dataclass(frozen=True, kw_only=True)
class FunctionEvaluator(TargetedEvaluator):
    """What `@evaluator` makes of `function(run, case, **params)`. Calling it calls the function."""

    kind: str = field(metadata=INTERNAL)  # type: ignore[misc]
    function: Function = field(metadata=INTERNAL)
    # Read when the function is defined: the file may be edited while the program runs.
    source: str = field(repr=False, metadata=INTERNAL)
    params: Mapping[str, Any] = field(default_factory=dict, metadata=INTERNAL)
    threshold: Share = 0.5
    sampled: bool = field(default=False, metadata=UNVERSIONED)
    rate: Share | None = field(default=None, metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps and not self._takes_step:
            raise self._refusal(
                "with `steps`, the function needs a parameter called `step`, as in f(run, step)"
            )

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @property
    def _takes_step(self) -> bool:
        return any(each.name == "step" for each in self._parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **{**self.params, **kwargs})

    @cached_property
    def _signature(self) -> tuple[int, dict[str, inspect.Parameter], bool]:
        """How many of run and case it takes, its other parameters, and whether it takes any keyword."""
        every = [each for each in self._parameters if not (self.steps and each.name == "step")]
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
        return [*self._signature[1], "threshold", "name", "when", "sampled", "rate", "scope", "steps"]

    @property
    def missing_parameters(self) -> list[str]:
        extra = self._signature[1]
        return [
            name for name, each in extra.items() if each.default is each.empty and name not in self.params
        ]

    def bind(self, **params: Any) -> Self:
        """A copy with these parameters of the function, or with another `threshold`, `name`, `when`...."""
        _, extra, takes_any = self._signature
        for name in params:
            if name not in self.parameter_names and not takes_any:
                raise self._refusal(unknown_name("parameter", name, self.parameter_names))
        own = {name: value for name, value in params.items() if name in _COMMON and name not in extra}
        if takes_any:
            # A function with **params gets a `scope`, `steps` or `rate` that can mean nothing to us.
            if own.get("scope") != "conversation":
                own.pop("scope", None)
            if not self._takes_step:
                own.pop("steps", None)
            if not own.get("sampled", self.sampled):
                own.pop("rate", None)
        passed_on = {name: value for name, value in params.items() if name not in own}
        return replace(self, params={**self.params, **passed_on}, **own)

    @cached_property
    def version(self) -> str:
        return digest(self._parameter_digest, self.source, sorted(self.params.items()))

    def _calls(self, run: Run, case: Case | None) -> list[Callable[[], Any]]:
        """One for each step that is judged, or else one for the whole."""
        leading = (self._subject(run), case)[: self._signature[0]]
        if not self.steps:
            return [partial(self, *leading)]
        steps = run.known_steps()
        return [self._call_on(steps[position], leading) for position in self._positions(run)]

    def _call_on(self, step: Step, leading: Sequence[Any]) -> Callable[[], Any]:
        """`step` may stand anywhere among the parameters. The others are run and case, in that order."""
        place, parameter = next(each for each in enumerate(self._parameters) if each[1].name == "step")
        if parameter.kind in _POSITIONAL and place <= len(leading):
            return partial(self, *leading[:place], step, *leading[place:])
        return partial(self, *leading, step=step)

    def _concluded(self, run: Run, returned: Sequence[Any]) -> EvalResult:
        results = [read_returned(each, self.name, self.threshold) for each in returned]
        if self.steps and any(result.outcome == "classified" for result in results):
            raise TypeError("returned a category; an evaluator of steps must pass or fail each step")
        return self._of_steps(run, results) if self.steps else results[0]

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        try:
            result = self._concluded(run, [_awaited(call()) for call in self._calls(run, case)])
        except (Exception, SystemExit) as error:
            result = crashed(self.name, error)
        return self.stamped(result, run, case)

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        if not inspect.iscoroutinefunction(self.function):
            return await asyncio.wrap_future(in_thread(partial(self.evaluate, run, case)))
        try:
            result = self._concluded(run, [await call() for call in self._calls(run, case)])
        except (Exception, SystemExit) as error:
            result = crashed(self.name, error)
        return self.stamped(result, run, case)


# By kind. One may take the name of a preset, such as `tone`, which suites have long been free to use.
registered: dict[str, FunctionEvaluator] = {}


def _awaited(returned: Any) -> Any:
    # On a thread of its own, because this one may be running a loop already.
    return in_thread(partial(asyncio.run, returned)).result() if inspect.iscoroutine(returned) else returned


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
    scope: Scope = ...,
    steps: Mapping[str, Any] | StepKind | None = ...,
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
    scope: Scope = ...,
    steps: Mapping[str, Any] | StepKind | None = ...,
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
    scope: Scope = "run",
    steps: Mapping[str, Any] | StepKind | None = None,
) -> FunctionEvaluator | Callable[[Function], FunctionEvaluator]:
    """Make `function(run, case, **params)`, sync or async, an evaluator that configuration files can name.

    It returns a bool, a number from 0 to 1 (a pass at `threshold`), a category as text, any of these with a
    reason as a pair, a mapping with `score`, `passed` or `category`, or an EvalResult.
    With `sampled`, it gets the sample of live runs that judges get.
    `version` stands for the function's code and values, where those are no guide.
    With `scope="conversation"` it gets a Conversation. With `steps` it is called for each, as `step`.
    """

    def decorate(function: Function) -> FunctionEvaluator:
        if not callable(function):
            raise InputError("@evaluator takes a function; to name it, write @evaluator(name=...)")
        kind = name or getattr(function, "__name__", type(function).__name__)
        source = code_digest(function) if version is None else str(version)
        made = FunctionEvaluator(
            kind=kind,
            function=function,
            source=source,
            threshold=threshold,
            sampled=sampled,
            scope=scope,
            steps=cast(StepChoice, steps),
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
