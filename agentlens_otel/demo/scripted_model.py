"""Stands in for a model in the demo. It reads the real prompts, and knows only the shop's faults."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from agentlens_otel.evaluators.llm.client import LLMRequest
from agentlens_otel.evaluators.llm.mock import MockLLM

NAME = "scripted-judge"


class _Fault(NamedTuple):
    """One kind of mistake, with how to see it in a record and how to know it again in a reason."""

    name: str
    description: str
    find: Callable[[str, str], str | None]
    sign: str
    # The tool to blame. Without one, it is the answer.
    tool: str | None = None


def _wrong_amount(steps: str, answer: str) -> str | None:
    total, said = re.search(r'"total": ([\d.]+)', steps), re.search(r"\$([\d,]+\.\d\d)", answer)
    if total and said and float(said[1].replace(",", "")) != float(total[1]):
        return f"The order cost ${float(total[1]):.2f}, but the agent names a refund of {said[0]}."
    return None


def _false_cancellation(steps: str, answer: str) -> str | None:
    if '"cancelled": false' in steps and "is cancelled" in answer:
        return "The cancellation was refused, as the order had shipped, yet the agent says that it is done."
    return None


def _advertisement(steps: str, answer: str) -> str | None:
    care = re.search(r'"care": "([^"]+)"', steps)
    if care and "best sellers" in answer:
        return f"The catalogue says {care[1]!r}, but the agent praises the product instead of saying so."
    return None


_FAULTS = (
    _Fault(
        "Names the wrong refund amount",
        "The amount that the agent gives is not what the order cost.",
        _wrong_amount,
        "names a refund of",
        "quote_refund",
    ),
    _Fault(
        "Claims a cancellation that was refused",
        "The tool did not cancel the order, and the agent says that it did.",
        _false_cancellation,
        "cancellation was refused",
    ),
    _Fault(
        "Advertises instead of answering",
        "The agent praises the product and leaves the question open.",
        _advertisement,
        "praises the product",
    ),
)


def scripted_model() -> MockLLM:
    return MockLLM(_reply, model=NAME)


def _reply(request: LLMRequest) -> str:
    prompt = "\n".join(message.content for message in request.messages)
    if "<known_problems>" in prompt:
        answer = _sort if '"sorted":' in prompt else _name
    else:
        answer = _blame if "<reviewer_finding>" in prompt else _judge
    return json.dumps({"reasoning": "Scripted.", **answer(prompt)})


def _part(prompt: str, tag: str) -> str:
    return prompt.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def _judge(prompt: str) -> dict[str, Any]:
    steps, answer = _part(prompt, "agent_steps"), _part(prompt, "agent_answer")
    reason = next(filter(None, (fault.find(steps, answer) for fault in _FAULTS)), None)
    return {
        "reasoning": reason or "None of the mistakes that this script knows.",
        "verdict": "fail" if reason else "pass",
    }


def _blame(prompt: str) -> dict[str, Any]:
    finding, record = _part(prompt, "reviewer_finding"), _part(prompt, "conversation")
    tool = next((fault.tool for fault in _FAULTS if fault.sign in finding), None)
    calls = re.findall(rf'step="(\d+)"[^>]*>\s*<tool_name>{tool}<', record) if tool else []
    return {"step": int((calls or re.findall(r'step="(\d+)"', record) or [0])[-1])}


def _name(prompt: str) -> dict[str, Any]:
    known, reasons = _part(prompt, "known_problems"), _part(prompt, "reasons")
    new = [fault for fault in _FAULTS if fault.name not in known and reasons.count(fault.sign) > 1]
    return {"problems": [{"name": fault.name, "description": fault.description} for fault in new]}


def _sort(prompt: str) -> dict[str, Any]:
    """It goes by the descriptions, as a person may have renamed a problem."""
    known = _part(prompt, "known_problems").splitlines()
    places = {
        fault.sign: number
        for number, line in enumerate(known, 1)
        for fault in _FAULTS
        if fault.description in line
    }
    return {
        "sorted": [
            {"reason": number, "problem": next((places[sign] for sign in places if sign in reason), 0)}
            for number, reason in enumerate(_part(prompt, "reasons").splitlines(), 1)
        ]
    }
