"""Putting questions to a decision model: those on one input share a call, and each is cached by itself."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from agentlens_otel.evaluators.background import background, on_loop
from agentlens_otel.evaluators.llm.accounting import paid_for, spending_on
from agentlens_otel.evaluators.llm.asking import (
    CAUTIOUS_BYTES_PER_TOKEN,
    SMALLEST_PROMPT_BYTES,
    USUAL_BYTES_PER_TOKEN,
    Answer,
    BaseAsker,
    most_tokens,
    unreadable,
)
from agentlens_otel.evaluators.llm.decisions import Probabilities, TypedQuestion
from agentlens_otel.evaluators.llm.failures import CallFailedError, PromptTooLongError
from agentlens_otel.evaluators.llm.replies import ParsedReply, UnreadableReplyError
from agentlens_otel.model import Run, Spending
from agentlens_otel.store.cache import JudgeCache

# Ollama takes no more. litellm's own limit is 128.
_QUESTIONS_A_CALL = 64
_QUESTION_ALLOWANCE_BYTES = 8000
_ANSWER_TOKENS = 20


@dataclass(frozen=True, slots=True)
class Questionnaire:
    """Questions about one input. The value of its verdict has the probabilities for each, in order."""

    # The input, shortened to at most this many bytes if that can be done.
    render: Callable[[int], str]
    questions: Sequence[TypedQuestion]
    about: Sequence[Run]


class _Item(NamedTuple):
    """A question, with the input as it is sent with that question, and its key in the cache."""

    question: TypedQuestion
    input: str
    key: str


class _Found(NamedTuple):
    probabilities: Probabilities
    model: str | None
    # The input that the model was really sent.
    input: str


def _size(text: str) -> int:
    return len(text.encode())


def _bytes(call: Sequence[_Item]) -> int:
    return _size(call[0].input) + sum(_size(item.question.text) for item in call)


def _prompt(items: Sequence[_Item]) -> str:
    inputs = dict.fromkeys(item.input for item in items)
    questions = ("\n".join(item.question.text for item in items if item.input == text) for text in inputs)
    return "\n\n".join(map("{}\n\n========== questions ==========\n\n{}".format, inputs, questions))


@dataclass(frozen=True, slots=True)
class Decider(BaseAsker[Questionnaire]):
    """Asks a decision model. Nobody else checks the length, and some servers cut the input in silence."""

    @property
    def _window(self) -> int:
        """In bytes, for the input and one question."""
        return int(self.endpoint.context_tokens * CAUTIOUS_BYTES_PER_TOKEN)

    def _items(self, asked: Questionnaire) -> list[_Item]:
        # The room does not depend on the other questions, so that adding one leaves the rest in the cache.
        allowance, render = min(self._window // 4, _QUESTION_ALLOWANCE_BYTES), cache(asked.render)
        output, items = "\n".join(run.output or "" for run in asked.about), []
        for question in asked.questions:
            text = render(self._window - max(allowance, _size(question.text)))
            key = JudgeCache.key(self.endpoint.identity, f"{text}\n{question.text}", output)
            items.append(_Item(question, text, key))
        return items

    def _calls(self, items: Sequence[_Item]) -> Iterator[list[_Item]]:
        """As few as the limits on one request allow."""
        limit, call = self.endpoint.request_tokens * CAUTIOUS_BYTES_PER_TOKEN, list[_Item]()
        for item in sorted({each.key: each for each in items}.values(), key=lambda each: len(each.input)):
            if call and (
                item.input != call[0].input or len(call) == _QUESTIONS_A_CALL or _bytes([*call, item]) > limit
            ):
                yield call
                call = []
            call.append(item)
        if call:
            yield call

    def _due_calls(self, asked: Questionnaire) -> Iterator[list[_Item]]:
        items = self._items(asked)
        cached = self.cache.use(lambda cache: {item.key for item in items if item.key in cache}) or ()
        return self._calls([item for item in items if item.key not in cached])

    def _most_usd(self, call: Sequence[_Item]) -> float:
        return self.endpoint.facts.cost(most_tokens(_bytes(call)), _ANSWER_TOKENS * len(call)) or 0.0

    def _likely(self, call: Sequence[_Item]) -> Spending:
        tokens = _bytes(call) // USUAL_BYTES_PER_TOKEN, 0
        return Spending(1, *tokens, self.endpoint.facts.cost(*tokens), cached=False)

    def prompt(self, question: Questionnaire) -> str:
        return _prompt(self._items(question))

    def most_cost(self, question: Questionnaire) -> float:
        return sum(map(self._most_usd, self._due_calls(question)))

    def estimate(self, question: Questionnaire) -> Spending:
        return sum(map(self._likely, self._due_calls(question)), Spending())

    async def ask(self, question: Questionnaire) -> Answer:
        items = self._items(question)
        work = partial(self._recall_or_call, question, items)
        return await on_loop(
            background().loop, self._once([each.key for each in items], question.about, work)
        )

    async def _recall_or_call(self, asked: Questionnaire, items: Sequence[_Item]) -> Answer:
        kept = await self._cache(lambda cache: {item.key: cache.get(item.key, asked.about) for item in items})
        found, spent = dict[str, _Found](), Spending()
        for item in items:
            if entry := (kept or {}).get(item.key):
                with suppress(UnreadableReplyError, ValueError, KeyError, TypeError):
                    sent = asked.render(entry["room"]) if entry.get("room") else item.input
                    probabilities = item.question.read(json.loads(entry["reply"]))
                    found[item.key] = _Found(probabilities, entry.get("model"), sent)
        for call in self._calls([item for item in items if item.key not in found]):
            answer = await self._call(asked, call, found)
            spent += answer.spending
            if answer.error:
                return replace(answer, spending=spent)
        prompt = _prompt([item._replace(input=found[item.key].input) for item in items])
        verdict = ParsedReply([found[item.key].probabilities for item in items], "")
        return Answer(prompt, found[items[0].key].model, spent, verdict)

    async def _call(self, asked: Questionnaire, call: Sequence[_Item], found: dict[str, _Found]) -> Answer:
        """Adds to `found` what was answered. The answer that it gives has only the spending and any error."""
        model, spent, room = self.endpoint.model, Spending(cached=False), None
        if any(_bytes([item]) > self._window for item in call):
            message = (
                f"even shortened, the run and the criteria do not fit the {self.endpoint.context_tokens:,} "
                f"tokens that {model} is taken to read; shorten the criteria, or set judge.context_tokens"
            )
            return Answer(
                _prompt(call), model, spent, error={"error_type": "context_window", "message": message}
            )
        questions = [{"name": f"q{number}", **item.question.to_json()} for number, item in enumerate(call, 1)]
        while True:
            text = call[0].input
            send = partial(self.endpoint.decide, text, questions, self._likely(call).input_tokens)
            try:
                response = await paid_for(send, model or "", self._most_usd(call))
                break
            except CallFailedError as failure:
                spent += Spending(calls=1)
                room = _size(text) // 2
                can_halve = isinstance(failure, PromptTooLongError) and room >= SMALLEST_PROMPT_BYTES
                if not (can_halve and len(shorter := asked.render(room)) < len(text)):
                    error = {"error_type": failure.error_type, "message": str(failure)}
                    return Answer(_prompt(call), model, spent, error=error)
                call = [item._replace(input=shorter) for item in call]
        self.outage.end()
        answers = {each.get("name"): each for each in json.loads(response.content or "[]")}
        entries, outcome = {}, Answer(_prompt(call), response.model, spent + spending_on(response))
        for item, question in zip(call, questions, strict=True):
            answer = answers.get(question["name"])
            try:
                found[item.key] = _Found(item.question.read(answer), response.model, text)
                entries[item.key] = {"reply": json.dumps(answer), "model": response.model, "room": room}
            except UnreadableReplyError as failure:
                # It is not asked again: it has no wording to mend, and would answer the same.
                outcome = replace(outcome, error=unreadable(failure, response))
        await self._cache(partial(self._keep, entries, asked.about))
        return outcome

    def _keep(self, entries: Mapping[str, Any], about: Sequence[Run], cache: JudgeCache) -> None:
        for key, entry in entries.items():
            cache.put(key, entry, evaluator=self.evaluator, model=self.endpoint.model or "", about=about)
