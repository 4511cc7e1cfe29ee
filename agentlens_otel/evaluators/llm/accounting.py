"""Accounting for every model call that an evaluation makes, however deep in the user's code it is made."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from agentlens_otel.evaluators.background import background
from agentlens_otel.evaluators.base import OverBudgetError
from agentlens_otel.evaluators.llm.client import LLMResponse
from agentlens_otel.evaluators.llm.failures import CallFailedError
from agentlens_otel.model import Spending


class Account(Protocol):
    """Pays for model calls."""

    @property
    def is_limited(self) -> bool:
        """Whether `set_aside` has a budget to look at, and so may wait for the store."""

    def set_aside(self, most_usd: float) -> bool:
        """False if a call that may cost this much must not be made."""

    def settle(self, model: str, most_usd: float, spent: Spending) -> None:
        """Swap what was set aside for what the call really used."""


@dataclass(slots=True)
class Calls:
    """The model calls of one evaluation."""

    account: Account | None = None
    spent: Spending = field(default_factory=Spending)
    # Why a call could not be made for now. A judge inside the user's code turns this into a result.
    obstacle: Exception | None = None


_calls: ContextVar[Calls] = ContextVar("agentlens_calls")


@contextmanager
def accounting(calls: Calls) -> Iterator[None]:
    token = _calls.set(calls)
    try:
        yield
    finally:
        _calls.reset(token)


def note_obstacle(error: Exception) -> None:
    _calls.get(Calls()).obstacle = error


def spending_on(response: LLMResponse) -> Spending:
    usage = response.usage
    return Spending(1, usage.input_tokens or 0, usage.output_tokens or 0, usage.cost_usd, cached=False)


async def paid_for(call: Callable[[], Awaitable[LLMResponse]], model: str, most_usd: float) -> LLMResponse:
    """Make a call on the evaluation's account, if it has one. Raises OverBudgetError."""
    calls, spent, thread = _calls.get(Calls()), Spending(), background().cache_thread
    account = calls.account
    if account and account.is_limited:
        fits = await asyncio.wrap_future(thread.submit(account.set_aside, most_usd))
    else:
        fits = not account or account.set_aside(most_usd)
    if not fits:
        raise OverBudgetError
    try:
        response = await call()
        spent = spending_on(response)
        return response
    except CallFailedError:
        spent = Spending(calls=1, cached=False)
        raise
    finally:
        calls.spent += spent
        if account:
            await asyncio.shield(asyncio.wrap_future(thread.submit(account.settle, model, most_usd, spent)))
