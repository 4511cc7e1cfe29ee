"""The one path from a question to an answer: cache, calls in flight, the model, and asking again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from agentlens_otel.evaluators.background import background, on_loop
from agentlens_otel.evaluators.base import JudgeBusyError, JudgeSetupError, OverBudgetError
from agentlens_otel.evaluators.llm.accounting import note_obstacle, paid_for, spending_on
from agentlens_otel.evaluators.llm.caching import CacheAccess
from agentlens_otel.evaluators.llm.client import LLMRequest, LLMResponse
from agentlens_otel.evaluators.llm.endpoint import Endpoint
from agentlens_otel.evaluators.llm.failures import CallFailedError, PromptTooLongError
from agentlens_otel.evaluators.llm.outage import Outage
from agentlens_otel.evaluators.llm.replies import Form, ParsedReply, UnreadableReplyError
from agentlens_otel.model import OVER_BUDGET, Message, Run, Spending
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.text import storable

# Prose runs at about four bytes a token; JSON, numbers and other scripts at nearer three.
CAUTIOUS_BYTES_PER_TOKEN = 2.75
USUAL_BYTES_PER_TOKEN = 4
_FEWEST_BYTES_PER_TOKEN = 2
# For the roles and the reply's schema.
_FRAMING_TOKENS = 100
_USUAL_REPLY_TOKENS = 150
SMALLEST_PROMPT_BYTES = 4000
_RAW_REPLY_CHARACTERS = 20_000
_BUSY_WAITS = (1.0, 2.0, 4.0)
_LONGEST_WAIT = 120.0

Sleep = Callable[[float], Awaitable[object]]
T = TypeVar("T")
Q = TypeVar("Q")


@dataclass(frozen=True, slots=True)
class Question:
    """What to send to a model, the form that its reply must have, and the runs that it is about."""

    # The messages, shortened to at most this many bytes.
    render: Callable[[int], Sequence[Message]]
    form: Form
    about: Sequence[Run]


@dataclass(frozen=True, slots=True)
class Answer:
    """Either `verdict` or `error` is set. The latter holds the arguments of `EvalResult.errored`."""

    prompt: str
    model: str | None
    spending: Spending
    verdict: ParsedReply | None = None
    error: dict[str, Any] | None = None


def _text(messages: Sequence[Message]) -> str:
    return "\n\n".join(turn.content for turn in messages)


def most_tokens(size: int) -> float:
    """A prompt's tokens are not known before the call, so they are counted generously from its bytes."""
    return size / _FEWEST_BYTES_PER_TOKEN + _FRAMING_TOKENS


def unreadable(failure: UnreadableReplyError, response: LLMResponse) -> dict[str, Any]:
    """The error of an answer whose reply could not be read."""
    return {
        "error_type": "unreadable_reply",
        "message": f"the judge's reply {failure}",
        "raw_reply": storable((response.content or "")[:_RAW_REPLY_CHARACTERS]),
        "finish_reason": response.finish_reason,
    }


@dataclass(frozen=True, slots=True)
class BaseAsker(ABC, Generic[Q]):
    """What asking a chat model and a decision model share: the cache, calls in flight, and patience."""

    endpoint: Endpoint
    cache: CacheAccess
    evaluator: str
    retries: int
    sleep: Sleep
    outage: Outage = field(default_factory=Outage)

    @abstractmethod
    def prompt(self, question: Q) -> str: ...

    @abstractmethod
    def most_cost(self, question: Q) -> float: ...

    @abstractmethod
    def estimate(self, question: Q) -> Spending: ...

    @abstractmethod
    async def ask(self, question: Q) -> Answer:
        """Raises JudgeBusyError and JudgeSetupError."""

    async def ask_patiently(self, question: Q) -> Answer:
        """Wait out a busy model three times. Every failure is an answer with an error."""
        rounds_before, error = self.outage.rounds, self.outage.refusal
        if error is None or not self.estimate(question).calls:
            try:
                with self.outage.asking():
                    return await self._retrying(question)
            except JudgeSetupError as failure:
                note_obstacle(failure)
                error = {"error_type": "judge_setup", "message": str(failure)}
            except JudgeBusyError as failure:
                note_obstacle(failure)
                error = {"error_type": failure.error_type, "message": str(failure)}
                # A model that limits the rate is up, and later questions may get through.
                if failure.error_type not in ("rate_limit", OVER_BUDGET):
                    self.outage.failed(rounds_before, error)
        return Answer(self.prompt(question), self.endpoint.model, Spending(cached=False), error=error)

    async def _retrying(self, question: Q) -> Answer:
        for wait in _BUSY_WAITS:
            try:
                return await self.ask(question)
            except OverBudgetError:
                raise
            except JudgeBusyError as failure:
                asked = failure.retry_after
                await self.sleep(wait if asked is None else min(asked, _LONGEST_WAIT))
        return await self.ask(question)

    async def _once(
        self, keys: Sequence[str], about: Sequence[Run], work: Callable[[], Coroutine[Any, Any, Answer]]
    ) -> Answer:
        """Do the work, or wait for whoever is doing it for these keys of the cache."""
        if self.cache.identity is None:
            return await work()
        in_flight, flight = background().in_flight, (self.cache.identity, " ".join(keys))
        # When the first to ask is cancelled, the next in line takes over.
        while (first := in_flight.get(flight)) and not first.done():
            await asyncio.wait([first])
            if not first.cancelled():
                answer: Answer = first.result()
                # Counts the hit, and notes that the verdict is about this run too.
                await self._cache(lambda cache: [cache.get(key, about) for key in keys])
                return replace(answer, spending=Spending(cached=answer.verdict is not None))
        own = asyncio.create_task(work())
        in_flight[flight] = own
        try:
            return await own
        finally:
            if in_flight.get(flight) is own:
                del in_flight[flight]

    async def _cache(self, action: Callable[[JudgeCache], T]) -> T | None:
        if self.cache.identity is None:
            return None
        work = background().cache_thread.submit(self.cache.use, action)
        # Shielded, so that a verdict that is paid for is kept even if its caller has gone.
        return await asyncio.shield(asyncio.wrap_future(work))


@dataclass(frozen=True, slots=True)
class Asker(BaseAsker[Question]):
    """Asks a chat model, and asks again if its reply cannot be read."""

    @property
    def _room(self) -> int:
        window = self.endpoint.context_tokens
        return int((window - min(self.endpoint.max_tokens, window // 2)) * CAUTIOUS_BYTES_PER_TOKEN)

    def prompt(self, question: Question) -> str:
        return _text(question.render(self._room))

    def _key(self, question: Question, prompt: str) -> str:
        output = "\n".join(run.output or "" for run in question.about)
        return JudgeCache.key(self.endpoint.cache_identity(prompt), prompt, output)

    def _is_cached(self, question: Question, prompt: str) -> bool:
        return bool(self.cache.use(lambda cache: self._key(question, prompt) in cache))

    def _most_usd(self, prompt: str) -> float:
        return self.endpoint.facts.cost(most_tokens(len(prompt.encode())), self.endpoint.max_tokens) or 0.0

    def most_cost(self, question: Question) -> float:
        prompt = self.prompt(question)
        return 0.0 if self._is_cached(question, prompt) else self._most_usd(prompt)

    def estimate(self, question: Question) -> Spending:
        prompt = self.prompt(question)
        if self._is_cached(question, prompt):
            return Spending()
        tokens = len(prompt.encode()) // USUAL_BYTES_PER_TOKEN, _USUAL_REPLY_TOKENS
        return Spending(1, *tokens, self.endpoint.facts.cost(*tokens), cached=False)

    async def ask(self, question: Question) -> Answer:
        messages, caller = question.render(self._room), asyncio.get_running_loop()
        key = self._key(question, _text(messages))
        work = partial(self._recall_or_call, question, messages, key, caller)
        return await on_loop(background().loop, self._once([key], question.about, work))

    async def _recall_or_call(
        self, question: Question, messages: Sequence[Message], key: str, caller: asyncio.AbstractEventLoop
    ) -> Answer:
        if kept := await self._cache(lambda cache: cache.get(key, question.about)):
            with suppress(UnreadableReplyError):
                verdict = question.form.read(kept.get("reply"))
                sent = question.render(kept["room"]) if kept.get("room") else messages
                return Answer(_text(sent), kept.get("model"), Spending(), verdict)
        return await self._call(question, messages, key, caller)

    async def _call(
        self, question: Question, messages: Sequence[Message], key: str, caller: asyncio.AbstractEventLoop
    ) -> Answer:
        form, model, spent = question.form, self.endpoint.model, Spending(cached=False)
        sent, room, retries = messages, None, self.retries
        while True:
            try:
                request = LLMRequest(sent, response_format=form.response_format)
                send = partial(self.endpoint.send, request, caller)
                response = await paid_for(send, self.endpoint.model or "", self._most_usd(_text(sent)))
            except CallFailedError as failure:
                spent += Spending(calls=1)
                room = len(_text(messages).encode()) // 2
                if isinstance(failure, PromptTooLongError) and room >= SMALLEST_PROMPT_BYTES:
                    shorter = question.render(room)
                    if len(_text(shorter)) < len(_text(messages)):
                        sent = messages = shorter
                        continue
                error: dict[str, Any] = {"error_type": failure.error_type, "message": str(failure)}
                return Answer(_text(messages), model, spent, error=error)
            self.outage.end()
            model, spent = response.model, spent + spending_on(response)
            try:
                verdict = form.read(response.content, response.finish_reason)
                break
            except UnreadableReplyError as failure:
                if (retries := retries - 1) >= 0:
                    sent = _with_reminder(messages, form)
                    continue
                return Answer(_text(messages), model, spent, error=unreadable(failure, response))
        kept = {"reply": response.content, "model": model, "room": room}
        asked = self.endpoint.model or ""
        await self._cache(
            lambda cache: cache.put(key, kept, evaluator=self.evaluator, model=asked, about=question.about)
        )
        return Answer(_text(messages), model, spent, verdict)


def _with_reminder(messages: Sequence[Message], form: Form) -> list[Message]:
    """At temperature 0 the same request would get the same reply."""
    reminder = (
        f'Keep the reasoning short. Reply with one JSON object and nothing else: first "reasoning", '
        f'then "{form.key}", which is {form.offer}.'
    )
    return [*messages[:-1], Message("user", f"{messages[-1].content}\n\n{reminder}")]
