"""Having a chat model say why a decision model failed a run. It is no part of a verdict or a version."""

import asyncio
from dataclasses import replace

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.judges.blaming import blame_question, blamed_step
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.panel import LLMPanel
from agentlens_otel.evaluators.llm.asking import Asker
from agentlens_otel.evaluators.llm.caching import CacheAccess
from agentlens_otel.evaluators.llm.endpoint import chat_endpoint
from agentlens_otel.model import EvalResult, Run
from agentlens_otel.store.cache import JudgeCache

_LABEL = "explain"


class UnexplainedError(Exception):
    """The chat model gave no explanation. The message is the type of its error."""


class Explainer:
    """Adds a reason, and the step at fault, to a failure. Its methods raise as `Judge.attempt` does."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker

    @property
    def model_name(self) -> str | None:
        return self._asker.endpoint.model

    @property
    def is_priced(self) -> bool:
        return self._asker.endpoint.facts.price is not None

    async def explain(self, judge: Judge, masked: Run, failed: EvalResult) -> EvalResult:
        """The verdict stays, even if the chat model finds no fault. Raises UnexplainedError too."""
        answer = await self._asker.ask(_asked(judge).explanation_question(masked, failed))
        if not (answer.verdict and answer.verdict.reasoning):
            raise UnexplainedError((answer.error or {}).get("error_type", "empty_reply"))
        text, found_fault = answer.verdict.reasoning, answer.verdict.value == "fail"
        explanation = {"model": answer.model, "text": text, "found_fault": found_fault}
        details = {**failed.details, "explanation": explanation | {"judge_reason": failed.reason}}
        if not found_fault:
            return replace(failed, reason=f"{failed.reason}; a chat model found no fault", details=details)
        return replace(failed, reason=f"{text} ({failed.reason})", details=details | {"reasoning": text})

    async def blame(self, judge: Judge, masked: Run, explained: EvalResult) -> str | None:
        question, offered = blame_question(masked, _asked(judge).wording, explained.details["reasoning"])
        return blamed_step(await self._asker.ask(question), offered) if offered else None


def _asked(judge: Judge) -> ModelJudge:
    inner = judge.first_member if isinstance(judge, LLMPanel) else judge
    assert isinstance(inner, ModelJudge)
    return inner


def build_explainer(config: Config, cache: JudgeCache) -> Explainer | None:
    """None unless the configuration asks for explanations. Raises InputError."""
    if not config.explain:
        return None
    endpoint = chat_endpoint(config.judge, config.explain.model, "explain.model")
    if endpoint is None:
        raise InputError(
            "explain: judge.model is not a chat model, so name one, as in explain: {model: NAME}"
        )
    return Explainer(Asker(endpoint, CacheAccess(None, cache), _LABEL, 1, asyncio.sleep))
