"""Turning files and cases into trials, so that everything wrong is found before a judge is paid."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentlens_otel.config import Config
from agentlens_otel.datasets import Example, read_dataset, read_example, refuse_repeated_ids
from agentlens_otel.dialects import Reader
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import build_evaluator, build_evaluators, import_modules
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.model import Case, Run
from agentlens_otel.offline.conversations import group_turns
from agentlens_otel.offline.suites import SUITE_SUFFIXES, read_suite
from agentlens_otel.offline.traced import traced_examples
from agentlens_otel.otlp.files import Progress, is_trace_file

if TYPE_CHECKING:
    from agentlens_otel.offline.agent import Agent

Item = str | os.PathLike[str] | Example | Run | Case | Mapping[str, Any]
Source = Item | Iterable[Item]
_AGENT_CONCURRENCY = 8


@dataclass(frozen=True, slots=True)
class PlannedCase:
    """An example to judge, after `agent` has answered it if there is one."""

    example: Example
    evaluators: Sequence[Evaluator]
    agent: "Agent | None" = None


@dataclass(frozen=True, slots=True)
class AgentOptions:
    """Each that is given overrides a suite's own setting."""

    agent: str | Callable[..., Any] | None = None
    model: str | None = None
    concurrency: int | None = None
    timeout: float | None = None
    repetitions: int | None = None

    def __post_init__(self) -> None:
        for name in ("concurrency", "timeout", "repetitions"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} must be above 0, got {value}")


class Planner:
    """`bind` gives judges their settings and cache. `specs` replace the configuration's evaluators."""

    def __init__(
        self,
        config: Config,
        specs: Sequence[Any] | None,
        bind: Callable[[Sequence[Evaluator]], list[Evaluator]],
        progress: Progress,
    ) -> None:
        self._config, self._bind, self._progress = config, bind, progress
        self._specs = [specs] if isinstance(specs, str | Mapping | Evaluator) else specs
        self._notes: list[str] = []
        self._searched: list[str] = []
        # An installed command, unlike `python -m`, does not look for modules in the current folder.
        self._search(Path.cwd())

    def _search(self, folder: Path) -> None:
        """Until `close`, since an agent may import its neighbours only when it runs."""
        self._searched.append(str(folder.absolute()))
        sys.path.insert(0, self._searched[-1])

    def close(self) -> None:
        while self._searched:
            sys.path.remove(self._searched.pop())

    @cached_property
    def _configured(self) -> list[Evaluator]:
        if self._specs is None:
            return self._bind(build_evaluators(self._config, None))
        import_modules(self._config.imports)
        return self._bind([build_evaluator(spec) for spec in self._specs])

    def notes(self, trials: Sequence[PlannedCase]) -> list[str]:
        """It goes by the trials that ran, since a comparison gives a baseline the candidate's evaluators."""
        config = self._config
        is_default = self._specs is None and config.evaluators is None and not config.judge.resolve_model()
        if is_default and any(trial.evaluators is self._configured for trial in trials):
            return [*self._notes, "only the default checks ran; set judge.model to turn the judges on."]
        return self._notes

    def plan(self, source: Source, options: AgentOptions) -> list[PlannedCase]:
        items = [source] if isinstance(source, str | os.PathLike | Example | Run | Case | Mapping) else source
        required = () if options.agent else ("output",)
        examples: list[Example] = []
        suite_trials: list[PlannedCase] = []
        trace_files = []
        for number, item in enumerate(items, 1):
            if not isinstance(item, str | os.PathLike):
                examples.append(_given_example(item, number, required))
            elif not (path := Path(item)).exists() and item != "-":
                raise InputError(f"no such file: {path}")
            elif path.suffix.lower() in SUITE_SUFFIXES:
                suite_trials += self._suite(path, options)
            elif is_trace_file(path):
                trace_files.append(str(path))
            else:
                examples += self._dataset(path, required)
        trials = self._trials([*examples, *self._traced(trace_files)], options) + suite_trials
        if not trials:
            raise InputError("there are no cases to evaluate")
        if (options.model or options.timeout or options.repetitions) and not any(t.agent for t in trials):
            raise InputError("model, timeout and repetitions are an agent's, and none is given")
        refuse_repeated_ids(trial.example for trial in trials if trial.example.case.id)
        return trials

    def _dataset(self, path: Path, required: Sequence[str]) -> list[Example]:
        examples = read_dataset(path, required=required)
        if unused := sorted({str(key) for example in examples for key in example.extra} - {"note", "human"}):
            self._notes.append(f"{path}: no evaluator reads the column {', '.join(unused[:10])}.")
        return examples

    def _traced(self, paths: Sequence[str]) -> list[Example]:
        if not paths:
            return []
        examples = traced_examples(paths, Reader(self._config.fields), self._progress)
        if not examples:
            raise InputError(f"no agent runs in {', '.join(paths)}: no span there is a GenAI span")
        return examples

    def _trials(self, examples: Sequence[Example], options: AgentOptions) -> list[PlannedCase]:
        if not options.agent or not examples:
            return [PlannedCase(example, self._configured) for example in examples]
        if blank := next((example for example in examples if example.case.input is None), None):
            raise InputError(f"{blank.where or blank.run.trace_id}: there is no input to give the agent")
        return _with_agent([PlannedCase(each, self._configured) for each in _once_each(examples)], options)

    def _suite(self, path: Path, options: AgentOptions) -> list[PlannedCase]:
        suite = read_suite(path)
        settings, trials, problems = suite.settings, [], []
        options = AgentOptions(
            options.agent or settings.agent,
            options.model or settings.model,
            options.concurrency or settings.concurrency,
            options.timeout or settings.timeout_s,
            options.repetitions or settings.repetitions,
        )
        try:
            for module in (*self._config.imports, *settings.imports):
                _import(module, path.parent)
            defaults = [build_evaluator(spec) for spec in settings.defaults.evaluators]
        except InputError as problem:
            raise InputError(f"{path}: {problem}") from None
        for example, specs in suite.cases:
            try:
                own = [build_evaluator(spec) for spec in specs]
                kept = [each for each in defaults if all(each.name != other.name for other in own)]
                trials.append(PlannedCase(example, self._bind([*kept, *own])))
            except InputError as problem:
                problems.append(f"{example.where}: {problem}")
        if problems:
            raise InputError("\n".join(problems))
        self._search(path.parent)
        if isinstance(options.agent, str):
            _refuse_namesake(options.agent.partition(":")[0], path.parent)
        return _with_agent(
            [PlannedCase(t.example, t.evaluators or self._configured) for t in trials], options
        )


def _import(module: str, folder: Path) -> None:
    _refuse_namesake(module, folder)
    import_modules([module], folder)


def _refuse_namesake(module: str, folder: Path) -> None:
    """Two checkouts hold modules of one name, and Python would quietly run the first for both."""
    top = module.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__file__", None)
    for beside in (folder / f"{top}.py", folder / top / "__init__.py"):
        if loaded and beside.exists() and beside.resolve() != Path(loaded).resolve():
            raise InputError(
                f"{beside}: another module named {top} is already loaded, from {loaded}; "
                "run each suite by itself with `eval --json`, and compare the two outputs"
            )


def _with_agent(trials: Sequence[PlannedCase], options: AgentOptions) -> list[PlannedCase]:
    from agentlens_otel.offline.agent import Agent, import_agent

    assert options.agent is not None
    function = import_agent(options.agent) if isinstance(options.agent, str) else options.agent
    concurrency = options.concurrency or _AGENT_CONCURRENCY
    agent = Agent(function, model=options.model, timeout=options.timeout, concurrency=concurrency)
    times = options.repetitions or 1
    return [
        PlannedCase(
            replace(trial.example, repetition=(trial.example.repetition - 1) * times + number),
            trial.evaluators,
            agent,
        )
        for trial in trials
        for number in range(1, times + 1)
    ]


def _once_each(examples: Sequence[Example]) -> list[Example]:
    """Without earlier repetitions. A conversation stays whole, though others may share some of its cases."""
    kept = {
        place
        for places in group_turns(examples)
        if any(examples[place].repetition == 1 for place in places)
        for place in places
    }
    return [examples[place] for place in sorted(kept)]


def _given_example(item: Item, number: int, required: Sequence[str]) -> Example:
    where = f"case {number}"
    if isinstance(item, Example):
        return item
    if isinstance(item, Run):
        return Example(Case("", item.input), item, where=where)
    if isinstance(item, Case):
        if required:
            raise InputError(f"{where}: a Case has no output; give an agent to answer it")
        return Example(item, Run(item.input), where=where)
    return read_example(item, where, required)
