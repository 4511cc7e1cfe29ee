"""Judge AI agent runs from their OpenTelemetry traces.

The names here, and those of `agentlens_otel.dialects`, are the public API. They load when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentlens_otel.datasets import Example, read_dataset, write_dataset
    from agentlens_otel.evaluators import (
        AnswerRelevance,
        Conciseness,
        Contains,
        ContextRelevance,
        CostBudget,
        Evaluator,
        ExactMatch,
        Faithfulness,
        GroundedNumbers,
        HasAnswer,
        JsonSchema,
        LastToolSucceeded,
        LatencyBudget,
        LLMChecklist,
        LLMClassify,
        LLMClient,
        LLMCriteria,
        LLMPanel,
        LLMPassFail,
        LLMReference,
        LLMRequest,
        LLMResponse,
        LLMRubric,
        MaxRepeats,
        MaxSteps,
        MockExhaustedError,
        MockLLM,
        MockNoMatchError,
        NoError,
        NoGivingUp,
        NoPii,
        PairwiseJudge,
        PairwiseResult,
        PolicyAdherence,
        Regex,
        Resolution,
        Safety,
        TaskCompletion,
        Tone,
        ToolSequence,
        ToolUse,
        Usage,
        UserFrustration,
        evaluator,
    )
    from agentlens_otel.model import (
        Case,
        Conversation,
        EvalResult,
        Message,
        Run,
        Step,
        ToolCall,
        ToolDefinition,
    )
    from agentlens_otel.offline.api import acompare, aevaluate, compare, evaluate
    from agentlens_otel.offline.evaluation import Evaluation
    from agentlens_otel.offline.gate import Comparison
    from agentlens_otel.processor.log_processor import JudgeLogProcessor
    from agentlens_otel.processor.processor import JudgeSpanProcessor
    from agentlens_otel.processor.watch import watch
    from agentlens_otel.reading.api import OpenStore, open_store
    from agentlens_otel.store.cache import JudgeCache

__all__ = [
    "AnswerRelevance",
    "Case",
    "Comparison",
    "Conciseness",
    "Contains",
    "ContextRelevance",
    "Conversation",
    "CostBudget",
    "EvalResult",
    "Evaluation",
    "Evaluator",
    "ExactMatch",
    "Example",
    "Faithfulness",
    "GroundedNumbers",
    "HasAnswer",
    "JsonSchema",
    "JudgeCache",
    "JudgeLogProcessor",
    "JudgeSpanProcessor",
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
    "Message",
    "MockExhaustedError",
    "MockLLM",
    "MockNoMatchError",
    "NoError",
    "NoGivingUp",
    "NoPii",
    "OpenStore",
    "PairwiseJudge",
    "PairwiseResult",
    "PolicyAdherence",
    "Regex",
    "Resolution",
    "Run",
    "Safety",
    "Step",
    "TaskCompletion",
    "Tone",
    "ToolCall",
    "ToolDefinition",
    "ToolSequence",
    "ToolUse",
    "Usage",
    "UserFrustration",
    "acompare",
    "aevaluate",
    "compare",
    "evaluate",
    "evaluator",
    "open_store",
    "read_dataset",
    "watch",
    "write_dataset",
]

# Every other name is an evaluator or belongs with them.
_HOMES = {
    "processor.log_processor": ["JudgeLogProcessor"],
    "processor.processor": ["JudgeSpanProcessor"],
    "processor.watch": ["watch"],
    "model": ["Case", "Conversation", "Step", "ToolDefinition", "EvalResult", "Message", "Run", "ToolCall"],
    "offline.api": ["evaluate", "aevaluate", "compare", "acompare"],
    "datasets": ["Example", "read_dataset", "write_dataset"],
    "offline.evaluation": ["Evaluation"],
    "offline.gate": ["Comparison"],
    "reading.api": ["OpenStore", "open_store"],
    "store.cache": ["JudgeCache"],
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names), "evaluators")
    return getattr(import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return __all__
