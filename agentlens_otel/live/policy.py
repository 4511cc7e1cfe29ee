"""All that a configuration decides about a run, as one value that a reload swaps whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators import bind_all, build_evaluators
from agentlens_otel.evaluators.base import Evaluator
from agentlens_otel.evaluators.evaluator_set import EvaluatorSet
from agentlens_otel.evaluators.explaining import Explainer, build_explainer
from agentlens_otel.evaluators.llm.endpoint import Endpoint, chat_endpoint
from agentlens_otel.model import Run
from agentlens_otel.reporting.watching import Alarms
from agentlens_otel.review.spot_check import SpotCheck
from agentlens_otel.sampling.affording import JobCost
from agentlens_otel.sampling.budget import Budget
from agentlens_otel.sampling.choices import Candidate
from agentlens_otel.sampling.sampler import Sampler
from agentlens_otel.store.store import Store


@dataclass(frozen=True, slots=True)
class Policy:
    """Which evaluators run, which runs are sampled, what is masked, and what follows from a verdict."""

    config: Config
    evaluators: EvaluatorSet
    sampler: Sampler
    alarms: Alarms
    spot_check: SpotCheck
    explainer: Explainer | None
    # The chat model that names and sorts problems.
    problem_model: Endpoint | None
    # Its runs count under their own time, and are judged outside the budget and the queue's limit.
    is_import: bool = False

    @property
    def budget(self) -> Budget | None:
        """What pays for its model calls."""
        return None if self.is_import else self.sampler.budget


def build_policy(
    config: Config, store: Store, given: Sequence[Evaluator] | None = None, *, is_import: bool = False
) -> Policy:
    """`given` replace the configuration's evaluators. Raises InputError."""
    bound = (
        build_evaluators(config, store.cache) if given is None else bind_all(given, config.judge, store.cache)
    )
    evaluators = EvaluatorSet(bound, config, lambda: store.cache)
    rates = {
        name: judge.rate
        for name, judge in evaluators.judges.items()
        if judge.rate is not None and config.sampling.allows_own_rates
        # An import has one rate for all the judges, except those that are turned off.
        if not (is_import and judge.rate)
    }
    sampler = Sampler(config.sampling, store.ledger, partial(job_costs, evaluators), rates)
    explainer = (
        build_explainer(config, store.cache)
        if any(each.decides for each in evaluators.judges.values())
        else None
    )
    if sampler.budget.is_limited:
        _require_prices(evaluators)
        if explainer and not explainer.is_priced:
            raise InputError(
                f"sampling.budget_usd_per_day needs the price of {explainer.model_name}, which explains "
                "failures: make it judge.model and set judge.price, or name a model that litellm lists"
            )
    alarms, spot_check = Alarms(store.db, config, rates), SpotCheck(store.db, config)
    return Policy(
        config, evaluators, sampler, alarms, spot_check, explainer, _problem_model(config), is_import
    )


def _problem_model(config: Config) -> Endpoint | None:
    """Where judge.model is a decision model, the one that explains its failures sorts them too."""
    if not config.problems:
        return None
    endpoint = chat_endpoint(config.judge, config.problems.model, "problems.model", config.problems.client)
    if endpoint is None and config.explain:
        return chat_endpoint(config.judge, config.explain.model, "explain.model")
    return endpoint


def job_costs(evaluators: EvaluatorSet, candidate: Candidate) -> list[JobCost]:
    run = evaluators.redactor.run(candidate.run)
    judges = (evaluators.judges[name] for name in candidate.judges)
    return [JobCost(judge.estimate(run)["cost_usd"] or 0.0, judge.most_cost(run)) for judge in judges]


def _require_prices(evaluators: EvaluatorSet) -> None:
    """The user's own code may call any model, so its calls are priced as they are made."""
    probe = Run(input="request", output="answer")
    for judge in evaluators.judges.values():
        if judge.runs_user_code or not judge.model_name:
            continue
        if judge.uncached().estimate(probe)["cost_usd"] is None:
            raise InputError(
                f"sampling.budget_usd_per_day needs the price of {judge.model_name}: "
                "set judge.price: {input: ..., output: ...}, in USD a million tokens"
            )
