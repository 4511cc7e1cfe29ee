"""Putting stored failures under problems, as far as that needs no model."""

from collections import defaultdict
from contextlib import suppress

from agentlens_otel.errors import StoreError
from agentlens_otel.model import EvalResult
from agentlens_otel.reporting.patterns import likeness, pattern_of
from agentlens_otel.store.database import Database
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.problems import Failure, Problem, Problems, problem_id
from agentlens_otel.store.store import Store
from agentlens_otel.text import one_line

_AT_ONCE = 300
# Free text would make a problem of every failure.
_MOST_PATTERNS = 100


def other_problem(problems: Problems, evaluator: str, now: float) -> Problem:
    name = problem_id(evaluator, "other")
    return problems.get(name) or Problem(
        name, evaluator, "other", "Other", "Failures that fit no problem.", created=now
    )


def group_failures(store: Store, now: float) -> bool:
    """Group the newest failures by their pattern, or leave them to a model. True if there may be more."""
    problems = store.problems
    # Looking first keeps off the write lock.
    if not problems.ungrouped(1):
        return False
    with store.db.transaction():
        problems.lock()
        failures, for_a_model = problems.ungrouped(_AT_ONCE), []
        alike: defaultdict[str, list[Failure]] = defaultdict(list)
        new: dict[str, Problem] = {}
        for failure in failures:
            # A result that was stored before steps were still names its tool.
            failure = failure._replace(
                step=failure.step or str(failure.result.details.get("tool") or "")[:128] or None
            )
            result = failure.result
            if result.lacks_reasoning and _is_being_explained(store, result):
                problems.hold_back([failure])
            elif result.passed is False and result.prompt is not None and not result.lacks_reasoning:
                for_a_model.append(failure)
            else:
                problem = _by_pattern(failure, now)
                alike[new.setdefault(problem.id, problem).id].append(failure)
        problems.leave_to_model(for_a_model)
        for name, members in sorted(alike.items()):
            found, evaluator = problems.get(name), new[name].evaluator
            if not found and problems.count_recent(evaluator, now - 30 * DAY) >= _MOST_PATTERNS:
                found = (
                    other_problem(problems, evaluator, now)
                    if new[name].kind == "pattern"
                    else _other_errors(problems, evaluator, now)
                )
            problems.assign(found or new[name], members, None, now)
    return len(failures) == _AT_ONCE


def group_every_failure(db: Database, now: float) -> None:
    """For a store that no pipeline has run on since its failures were stored, as after an upgrade.

    Where the store cannot be written, they are shown as not yet sorted.
    """
    store = Store(db)
    with suppress(StoreError):
        while group_failures(store, now):
            pass


def _is_being_explained(store: Store, result: EvalResult) -> bool:
    jobs = store.jobs.of_runs([(result.trace_id or "", result.span_id or "")])
    return any(job.kind == "explain" and job.key[2:] == (result.evaluator, result.version) for job in jobs)


def _other_errors(problems: Problems, evaluator: str, now: float) -> Problem:
    name = problem_id(evaluator, "other errors")
    return problems.get(name) or Problem(name, evaluator, "error", "Other errors", created=now)


def _by_pattern(failure: Failure, now: float) -> Problem:
    result = failure.result
    pattern = pattern_of(result.reason or "")
    if result.error:
        name = problem_id(result.evaluator, "error", result.error.type, likeness(pattern))
        description = f"{result.evaluator} gave no verdict, which says nothing about the agent."
        return Problem(name, result.evaluator, "error", pattern, description, created=now)
    if result.lacks_reasoning:
        # Its reason has only probabilities, so what it failed on is all that tells failures apart.
        missed = result.category or ", ".join(
            name for name, each in result.criteria.items() if not each.passed
        )
        name = one_line(f"Fails {result.evaluator}: {missed}" if missed else f"Fails {result.evaluator}", 160)
        description = "A decision model gives no reasons. With `explain`, a chat model looks for them."
        return Problem(
            problem_id(result.evaluator, name), result.evaluator, "pattern", name, description, created=now
        )
    tool = str(result.details.get("tool") or "")
    return Problem(
        problem_id(result.evaluator, likeness(pattern), tool),
        result.evaluator,
        "pattern",
        pattern,
        created=now,
    )
