"""The built-in evaluators, by the names that configuration files use."""

from agentlens_otel.evaluators.checks.answer import Contains, ExactMatch, JsonSchema, Regex
from agentlens_otel.evaluators.checks.budgets import CostBudget, LatencyBudget, MaxSteps
from agentlens_otel.evaluators.checks.conduct import MaxRepeats, NoError, ToolSequence
from agentlens_otel.evaluators.checks.giving_up import NoGivingUp
from agentlens_otel.evaluators.checks.grounded_numbers import GroundedNumbers
from agentlens_otel.evaluators.checks.outcome import HasAnswer, LastToolSucceeded
from agentlens_otel.evaluators.checks.pii import NoPii
from agentlens_otel.evaluators.definition import DefinedEvaluator
from agentlens_otel.evaluators.judges.classify import LLMClassify
from agentlens_otel.evaluators.judges.itemised import LLMChecklist, LLMCriteria
from agentlens_otel.evaluators.judges.overall import LLMPassFail, LLMRubric, Preset
from agentlens_otel.evaluators.judges.panel import LLMPanel

PRESETS = {each.kind: each for each in Preset.__subclasses__()}
_OTHERS: list[type[DefinedEvaluator]] = [
    *(Contains, ExactMatch, JsonSchema, Regex, GroundedNumbers),
    *(HasAnswer, LastToolSucceeded, NoGivingUp, NoPii),
    *(CostBudget, LatencyBudget, MaxSteps, MaxRepeats, NoError, ToolSequence),
    *(LLMChecklist, LLMClassify, LLMCriteria, LLMPanel, LLMPassFail, LLMRubric),
]
BUILT_IN: dict[str, type[DefinedEvaluator]] = {each.kind: each for each in _OTHERS} | PRESETS
