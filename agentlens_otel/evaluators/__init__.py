"""Checks and judges. Importing this loads neither litellm nor jsonschema."""

from agentlens_otel.evaluators.base import Evaluator, Judge, JudgeBusyError, JudgeSetupError
from agentlens_otel.evaluators.building import (
    bind_all,
    build_evaluator,
    build_evaluators,
    default_checks,
    default_judges,
    import_modules,
)
from agentlens_otel.evaluators.checks.answer import Contains, ExactMatch, JsonSchema, Regex
from agentlens_otel.evaluators.checks.budgets import CostBudget, LatencyBudget, MaxSteps
from agentlens_otel.evaluators.checks.conduct import MaxRepeats, NoError, ToolSequence
from agentlens_otel.evaluators.checks.giving_up import NoGivingUp
from agentlens_otel.evaluators.checks.grounded_numbers import GroundedNumbers
from agentlens_otel.evaluators.checks.outcome import HasAnswer, LastToolSucceeded
from agentlens_otel.evaluators.checks.pii import NoPii
from agentlens_otel.evaluators.custom import evaluator
from agentlens_otel.evaluators.judges.classify import LLMClassify
from agentlens_otel.evaluators.judges.itemised import LLMChecklist, LLMCriteria
from agentlens_otel.evaluators.judges.overall import (
    AnswerRelevance,
    Conciseness,
    ContextRelevance,
    Faithfulness,
    LLMPassFail,
    LLMReference,
    LLMRubric,
    PolicyAdherence,
    Resolution,
    Safety,
    TaskCompletion,
    Tone,
    ToolUse,
    UserFrustration,
)
from agentlens_otel.evaluators.judges.pairwise import PairwiseJudge, PairwiseResult
from agentlens_otel.evaluators.judges.panel import LLMPanel
from agentlens_otel.evaluators.llm.client import LLMClient, LLMRequest, LLMResponse, Usage
from agentlens_otel.evaluators.llm.mock import MockExhaustedError, MockLLM, MockNoMatchError

__all__ = [
    "AnswerRelevance",
    "Conciseness",
    "Contains",
    "ContextRelevance",
    "CostBudget",
    "Evaluator",
    "ExactMatch",
    "Faithfulness",
    "GroundedNumbers",
    "HasAnswer",
    "JsonSchema",
    "Judge",
    "JudgeBusyError",
    "JudgeSetupError",
    "LLMChecklist",
    "LLMClassify",
    "LLMClient",
    "LLMCriteria",
    "LLMPanel",
    "LLMPassFail",
    "LLMReference",
    "LLMRequest",
    "LLMResponse",
    "LLMRubric",
    "LastToolSucceeded",
    "LatencyBudget",
    "MaxRepeats",
    "MaxSteps",
    "MockExhaustedError",
    "MockLLM",
    "MockNoMatchError",
    "NoError",
    "NoGivingUp",
    "NoPii",
    "PairwiseJudge",
    "PairwiseResult",
    "PolicyAdherence",
    "Regex",
    "Resolution",
    "Safety",
    "TaskCompletion",
    "Tone",
    "ToolSequence",
    "ToolUse",
    "Usage",
    "UserFrustration",
    "bind_all",
    "build_evaluator",
    "build_evaluators",
    "default_checks",
    "default_judges",
    "evaluator",
    "import_modules",
]
