"""`eval` and `compare` from Python."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from agentlens_otel.config import Config, load_config, parse_config
from agentlens_otel.evaluators import PairwiseJudge
from agentlens_otel.evaluators.background import in_thread
from agentlens_otel.offline.batch import Batch
from agentlens_otel.offline.comparing import compare_sources
from agentlens_otel.offline.evaluation import Evaluation
from agentlens_otel.offline.gate import Comparison, GateRules
from agentlens_otel.offline.plan import AgentOptions, Source

T = TypeVar("T")
Settings = Config | Mapping[str, Any] | str | os.PathLike[str] | None


class _EvaluateOptions(TypedDict, total=False):
    config: Settings
    agent: str | Callable[..., Any] | None
    model: str | None
    concurrency: int | None
    timeout: float | None
    repetitions: int | None


class _CompareOptions(TypedDict, total=False):
    config: Settings
    pairwise: str | PairwiseJudge | None
    max_regression: float
    max_missing: float
    strict: bool


async def aevaluate(
    source: Source,
    evaluators: Sequence[Any] | None = None,
    *,
    config: Settings = None,
    agent: str | Callable[..., Any] | None = None,
    model: str | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    repetitions: int | None = None,
) -> Evaluation:
    """Evaluate trace files, datasets, suites, or cases given as mappings, `Run`s or `Case`s.

    `evaluators` are objects or specs, and replace the configuration's. `agent` answers each case first,
    with its real tools; `model`, `timeout` (seconds) and `repetitions` are the agent's.
    """
    options = AgentOptions(agent, model, concurrency, timeout, repetitions)
    with Batch(_config(config), evaluators, concurrency=concurrency) as batch:
        return await batch.run(batch.planner.plan(source, options))


def evaluate(
    source: Source, evaluators: Sequence[Any] | None = None, **options: Unpack[_EvaluateOptions]
) -> Evaluation:
    """`aevaluate`, for code that is not async."""
    return _complete(aevaluate(source, evaluators, **options))


async def acompare(
    baseline: Source | Evaluation,
    candidate: Source | Evaluation,
    evaluators: Sequence[Any] | None = None,
    *,
    config: Settings = None,
    pairwise: str | PairwiseJudge | None = None,
    max_regression: float = 0.02,
    max_missing: float = 0.05,
    strict: bool = False,
) -> Comparison:
    """Compare two versions case by case. A side is what `aevaluate` takes, or what it returns."""
    rules = GateRules(max_regression, max_missing, strict)
    with Batch(_config(config), evaluators) as batch:
        return await compare_sources(batch, baseline, candidate, rules, pairwise)


def compare(
    baseline: Source | Evaluation,
    candidate: Source | Evaluation,
    evaluators: Sequence[Any] | None = None,
    **options: Unpack[_CompareOptions],
) -> Comparison:
    """`acompare`, for code that is not async."""
    return _complete(acompare(baseline, candidate, evaluators, **options))


def _complete(work: Coroutine[Any, Any, T]) -> T:
    """Not on the judges' loop, which an agent could block. A notebook's loop may hold this thread."""
    if not _loop_is_running():
        return asyncio.run(work)
    return in_thread(lambda: asyncio.run(work)).result()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _config(given: Settings) -> Config:
    if isinstance(given, Config):
        return given
    return parse_config(given) if isinstance(given, Mapping) else load_config(given)
