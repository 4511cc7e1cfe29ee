"""Checks of what the agent did."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from pydantic import PositiveInt

from agentlens_otel.evaluators.checks.check import CUT, Check, Finding, blaming, failed_step, quoted
from agentlens_otel.evaluators.definition import OneOrMore
from agentlens_otel.model import Case, Run, Step
from agentlens_otel.text import as_text, one_line, storable


@dataclass(frozen=True)
class NoError(Check):
    """The run did not fail. With `include_spans`, nor did any step, even one that it recovered from."""

    kind = "no_error"
    include_spans: bool = True

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if run.error:
            return Finding(False, f"the run failed: {one_line(storable(run.error), 200)}")
        if self.include_spans:
            # A dataset row has no spans, and says which of its tool calls failed.
            errors = run.span_errors or (not run.spans and [f"tool {c.name}" for c in run.tools if c.error])
            if errors:
                more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
                reason = f"a step failed: {one_line(storable(errors[0]), 200)}{more}"
                named = (i for i, call in enumerate(run.tools) if call.error and call.name in errors[0])
                return Finding(False, reason, details=next((blaming(run, index) for index in named), None))
        return Finding(True, "no error")

    def _step_at_fault(self, run: Run, details: Mapping[str, Any]) -> Step | None:
        return super()._step_at_fault(run, details) or failed_step(run)


@dataclass(frozen=True)
class MaxRepeats(Check):
    """No tool is called more than `limit` times with the same arguments."""

    kind = "max_repeats"
    limit: PositiveInt = 3

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        calls = run.tools
        if len(calls) > self.limit:
            by_name = Counter(call.name for call in calls)
            suspects = {index: call for index, call in enumerate(calls) if by_name[call.name] > self.limit}
            recorded = {
                index: (call.name, _comparable(call.arguments))
                for index, call in suspects.items()
                if call.arguments is not None
            }
            for (name, arguments), count in Counter(recorded.values()).most_common(1):
                # Arguments that were cut short may differ in the part that is lost.
                if count > self.limit and run.cut:
                    return CUT
                if count > self.limit:
                    reason = (
                        f"{name} was called {count} times with {quoted(arguments)}; the limit is {self.limit}"
                    )
                    same = [index for index, each in recorded.items() if each == (name, arguments)]
                    details = blaming(run, same[self.limit]) | {"repeats": count}
                    return Finding(False, storable(reason), details=details)
            if len(suspects) - len(recorded) > self.limit:
                return Finding(None, "the tools' arguments were not recorded")
        return Finding(True, f"no call was made more than {self.limit} times")


def _comparable(arguments: Any) -> str:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return as_text(arguments)


@dataclass(frozen=True)
class ToolSequence(Check):
    """The agent called these tools: in this order, exactly so (`strict`), or in any order (`subset`)."""

    kind = "tool_sequence"
    tools: Annotated[list[str] | None, OneOrMore] = None
    _: KW_ONLY
    mode: Literal["ordered", "strict", "subset"] = "ordered"
    allow_extra: bool = True
    forbidden: Annotated[list[str] | None, OneOrMore] = None

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        expected = self.tools
        if expected is None and case and isinstance(case.expected, Mapping):
            listed = case.expected.get("tools")
            expected = [listed] if isinstance(listed, str) else listed
        if expected is None and not self.forbidden:
            return Finding(
                None, "no tools are expected: set `tools`, or `tools` in the case's expected value"
            )
        called = [call.name for call in run.tools]
        if banned := [name for name in self.forbidden or () if name in called]:
            details = blaming(run, min(map(called.index, banned)))
            return Finding(False, f"called the forbidden {_listed(banned)}", details=details)
        if expected is None:
            return Finding(True, "called no forbidden tool")
        if self.mode == "subset":
            matched = (Counter(expected) & Counter(called)).total()
        else:
            matched = _longest_common_subsequence(expected, called)
        if self.mode == "strict":
            wanted = max(len(expected), len(called))
        else:
            wanted = len(expected) + (0 if self.allow_extra else sum(name not in expected for name in called))
        reason = f"expected {_listed(expected)} ({self.mode}), called {_listed(called)}"
        return Finding(matched == wanted, reason, matched / wanted if wanted else 1.0)


def _listed(names: Sequence[str]) -> str:
    return one_line(storable(", ".join(names)), 200) or "no tool"


def _longest_common_subsequence(first: Sequence[str], second: Sequence[str]) -> int:
    above = [0] * (len(second) + 1)
    for one in first:
        row = [0]
        for column, other in enumerate(second):
            row.append(above[column] + 1 if one == other else max(row[-1], above[column + 1]))
        above = row
    return above[-1]
