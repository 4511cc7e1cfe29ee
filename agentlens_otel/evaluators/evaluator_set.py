"""The one place where evaluators meet runs: live, offline, and when stored runs are scored again."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from agentlens_otel.config import Config
from agentlens_otel.errors import StoreError
from agentlens_otel.evaluators.base import Evaluator, Judge, JudgeBusyError, JudgeSetupError, OverBudgetError
from agentlens_otel.evaluators.checks.check import crashed
from agentlens_otel.evaluators.guard import Guard
from agentlens_otel.evaluators.inner_judges import InnerJudges
from agentlens_otel.evaluators.llm.accounting import Account, Calls, accounting
from agentlens_otel.model import OVER_BUDGET, Case, EvalResult, Run, Scope
from agentlens_otel.model.categories import category_name
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.cache import JudgeCache


@dataclass(slots=True)
class Checked:
    """A run after its checks, with the judges that apply to it."""

    run: Run
    results: list[EvalResult] = field(default_factory=list)
    judges: list[Judge] = field(default_factory=list)
    # For each judge whose own `applies_to` raised.
    judge_errors: list[EvalResult] = field(default_factory=list)
    # Those whose `when` does not hold.
    left_out: list[Evaluator] = field(default_factory=list)
    check_failed: bool = False


class EvaluatorSet:
    """Selects the evaluators for a run, guards their calls, and stamps and redacts their results.

    Checks see a run as it was. Judges see it masked, also where a user's check calls them.
    """

    def __init__(
        self, evaluators: Sequence[Evaluator], config: Config, cache: Callable[[], JudgeCache]
    ) -> None:
        """The evaluators are bound already. `cache` is opened only if a user's check calls a judge."""
        self.all = tuple(evaluators)
        self.checks = [each for each in evaluators if not isinstance(each, Judge)]
        self.judges = {each.name: each for each in evaluators if isinstance(each, Judge)}
        self._of_scope = {
            scope: [each for each in self.judges.values() if each.scope == scope]
            for scope in ("run", "conversation")
        }
        self.judges_conversations = bool(self._of_scope["conversation"])
        self.redactor = Redactor(config.redact)
        self._guard = Guard(config.limits.check_timeout)
        self._inner = InnerJudges(config.judge, cache, self.redactor)

    def check(
        self, runs: Sequence[Run], account_of: Callable[[str], Account], while_waiting: Callable[[], object]
    ) -> list[Checked]:
        """Live runs. `account_of` gives, for a check's name, who pays for the judges that it calls."""
        checked = [Checked(run) for run in runs]
        guarded: list[tuple[Checked, int, Evaluator, Calls]] = []
        # One check over all the runs keeps its code in the CPU's caches, which saves an eighth of the time.
        for check, one in product(self.checks, checked):
            if self._applies(check, one, None, one.results):
                if check.runs_user_code:
                    guarded.append((one, len(one.results), check, Calls(account_of(check.name))))
                    one.results.append(EvalResult(check.name))
                else:
                    one.results.append(self.redactor.result(check.evaluate(one.run)))
        given = self._guard.run(
            [(check.name, partial(self._call, check, one.run, calls)) for one, _, check, calls in guarded],
            while_waiting,
        )
        for (one, place, check, calls), result in zip(guarded, given, strict=True):
            one.results[place] = self._finished(check, result, one.run, None, calls)
        return [self._with_judges(one, None) for one in checked]

    async def acheck(self, run: Run, case: Case) -> Checked:
        """An offline run. An async check runs on the caller's loop, which its clients may belong to."""
        one = Checked(run)
        for check in self.checks:
            if not self._applies(check, one, case, one.results):
                continue
            if check.runs_user_code:
                one.results.append(await self._acall(check, run, case))
            else:
                one.results.append(self.redactor.result(check.evaluate(run, case)))
        return self._with_judges(one, case)

    def select_for_conversation(self, conversation: Run, *, check_failed: bool) -> Checked:
        """`check_failed` is whether a check failed on any of its turns."""
        return self._select_judges("conversation", Checked(conversation, check_failed=check_failed), None)

    async def blame(self, judge: Judge, masked: Run, failed: EvalResult, account: Account) -> str | None:
        """Raises as `attempt` does. Any other failure blames no step."""
        try:
            with self._evaluating(judge, Calls(account)):
                return await judge.blame(masked, failed)
        except (JudgeBusyError, JudgeSetupError, StoreError):
            raise
        except Exception:
            return None

    async def judge(self, judge: Judge, masked: Run, case: Case | None = None) -> EvalResult:
        """Waits out a busy model a few times. Every failure is an `error` result."""
        calls = Calls()
        try:
            with self._evaluating(judge, calls):
                result = _a_result(await judge.aevaluate(masked, case))
        except Exception as error:
            result = crashed(judge.name, error)
        return self._finished(judge, result, masked, case, calls)

    async def attempt(self, judge: Judge, masked: Run, account: Account) -> EvalResult:
        """Judge once, for a job. Raises JudgeBusyError, JudgeSetupError and StoreError, which may pass."""
        calls = Calls(account)
        try:
            with self._evaluating(judge, calls):
                result = _a_result(await judge.attempt(masked))
        except (JudgeBusyError, JudgeSetupError, StoreError):
            raise
        except Exception as error:
            result = crashed(judge.name, error)
        if calls.obstacle:
            raise calls.obstacle
        return self._finished(judge, result, masked, None, calls)

    def _applies(
        self, evaluator: Evaluator, one: Checked, case: Case | None, errors: list[EvalResult]
    ) -> bool:
        """Where it does not, the run's `left_out` or `errors` says why."""
        try:
            if evaluator.applies_to(one.run, check_failed=one.check_failed):
                return True
        except Exception as error:
            errors.append(self._finished(evaluator, crashed(evaluator.name, error), one.run, case, Calls()))
        else:
            one.left_out.append(evaluator)
        return False

    def _with_judges(self, one: Checked, case: Case | None) -> Checked:
        one.check_failed = any(result.passed is False for result in one.results)
        return self._select_judges("run", one, case)

    def _select_judges(self, scope: Scope, one: Checked, case: Case | None) -> Checked:
        if judges := self._of_scope[scope]:
            one.judges = [each for each in judges if self._applies(each, one, case, one.judge_errors)]
        return one

    @contextmanager
    def _evaluating(self, evaluator: Evaluator, calls: Calls) -> Iterator[None]:
        with accounting(calls):
            if evaluator.runs_user_code:
                with self._inner.in_force():
                    yield
            else:
                yield

    def _call(self, check: Evaluator, run: Run, calls: Calls) -> EvalResult:
        try:
            with self._evaluating(check, calls):
                return _a_result(check.evaluate(run))
        except BaseException as error:
            return crashed(check.name, error)

    async def _acall(self, check: Evaluator, run: Run, case: Case) -> EvalResult:
        calls = Calls()
        try:
            async with asyncio.timeout(self._guard.timeout) as limit:
                with self._evaluating(check, calls):
                    result = _a_result(await check.aevaluate(run, case))
        except (Exception, SystemExit) as error:
            result = self._guard.timed_out(check.name) if limit.expired() else crashed(check.name, error)
        return self._finished(check, result, run, case, calls)

    def _finished(
        self, evaluator: Evaluator, result: EvalResult, run: Run, case: Case | None, calls: Calls
    ) -> EvalResult:
        if isinstance(calls.obstacle, OverBudgetError):
            # Whatever the user's code made of its judge's silence, it is no verdict on the run.
            result = EvalResult.errored(evaluator.name, OVER_BUDGET, str(calls.obstacle))
        if evaluator.runs_user_code:
            result = self.redactor.result(result)
            if calls.spent.calls:
                details = {**result.details, **calls.spent.details}
                result = replace(result, details=details, cost_usd=calls.spent.cost_usd)
        return evaluator.stamped(result, run, case)


def _a_result(returned: object) -> EvalResult:
    if not isinstance(returned, EvalResult):
        raise TypeError(f"evaluate() must return an EvalResult, not {type(returned).__name__}")
    return replace(returned, category=category_name(returned.category)) if returned.category else returned
