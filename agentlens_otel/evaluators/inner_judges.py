"""Judges that the user's own evaluator calls. They get the configuration's settings and masked runs too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from agentlens_otel.config import JudgeSettings
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.model import Case, Run
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.cache import JudgeCache

J = TypeVar("J", bound=Judge)

_MAX_REMEMBERED = 64


class InnerJudges:
    """Prepares the judges that are called while it is `in_force`."""

    def __init__(self, settings: JudgeSettings, cache: Callable[[], JudgeCache], redactor: Redactor) -> None:
        self._settings = settings
        self._cache = cache
        self._redactor = redactor
        # By the original's id, which keeping the original makes safe. A judge learns its model's quirks.
        self._bound: dict[int, tuple[Judge, Judge]] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def prepared(self, judge: J, run: Run, case: Case | None) -> tuple[J, Run, Case | None]:
        masked_run, masked_case = self._redactor.run_and_case(run, case or Case())
        if not judge.is_bound:
            if len(self._bound) > _MAX_REMEMBERED:
                self._bound = {}
            known = self._bound.get(id(judge)) or (judge, judge.bind(self._settings, self._cache()))
            self._bound[id(judge)] = known
            judge = cast(J, known[1])
        return judge, masked_run, case and masked_case


_current: ContextVar[InnerJudges | None] = ContextVar("agentlens_inner_judges", default=None)


def as_inner_judge(judge: J, run: Run, case: Case | None) -> tuple[J, Run, Case | None]:
    """Unchanged, unless the caller is a user's evaluator that we are running."""
    inner = _current.get()
    return inner.prepared(judge, run, case) if inner else (judge, run, case)
