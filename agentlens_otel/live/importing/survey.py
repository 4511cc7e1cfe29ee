"""A first look at the files: what they hold, at what rate to sample it, and what that will cost."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from agentlens_otel.calibration.asking import Cost, cost_of, total
from agentlens_otel.config import Config
from agentlens_otel.evaluators.evaluator_set import Checked
from agentlens_otel.evaluators.llm.accounting import Account
from agentlens_otel.live.deciding import own_time
from agentlens_otel.live.importing.history import History, Status
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import Conversation
from agentlens_otel.otlp.files import Progress
from agentlens_otel.sampling.choices import Candidate
from agentlens_otel.sampling.queue_room import QueueRoom
from agentlens_otel.sampling.randomness import uniform
from agentlens_otel.store.conversations import first_part, thread_of
from agentlens_otel.store.windows import Window

# Enough for a rate within about three points.
USUAL_SAMPLE = 1000
# Clocks differ by this much without anything being wrong.
_CLOCK_SECONDS = 3600


@dataclass(slots=True)
class Survey:
    """What the files hold. It keeps a few bytes for each trace and conversation, and no content."""

    statuses: Counter[Status] = field(default_factory=Counter)
    # The times of the first and last runs that are not too old.
    first: float = math.inf
    last: float = 0
    # Of the new runs.
    without_service: int = 0
    from_the_future: int = 0
    # For each conversation with an id, the place of the trace that has its last turn.
    last_turns: dict[str, int] = field(default_factory=dict)
    # For each trace, the lowest rate at which one of its new runs, or their conversations, is sampled.
    sampled_from: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def window(self) -> Window | None:
        return Window(self.first, math.nextafter(self.last, math.inf)) if self.last else None


def survey(
    history: History, config: Config, now: float, progress: Progress, *, conversations: bool
) -> Survey:
    found, salt = Survey(sampled_from=array("d", [1.0]) * history.traces), config.sampling.salt
    for last_place, batch in history.batches():
        for (place, run), status in zip(batch, history.statuses([run for _, run in batch]), strict=True):
            found.statuses[status] += 1
            if status == "too_old":
                continue
            at = min(own_time(run), now)
            found.first, found.last = min(found.first, at), max(found.last, at)
            if conversations and run.session_id:
                found.last_turns[thread_of(run)] = place
            if status == "new":
                found.without_service += not run.service
                found.from_the_future += own_time(run) > now + _CLOCK_SECONDS
                numbers = [found.sampled_from[place], uniform(salt, run.trace_id or "", run.span_id or "")]
                numbers += [uniform(salt, first_part(thread_of(run)), "")] if conversations else []
                found.sampled_from[place] = min(numbers)
        progress(last_place + 1, history.traces)
    return found


def usual_rate(config: Config, found: Survey) -> float:
    """It does not depend on what is imported already, so an import that is resumed keeps its rate."""
    sampling = config.sampling
    if sampling.rate is not None and not _samples_only_by_rules(config):
        return sampling.rate
    runs = found.statuses.total() - found.statuses["too_old"]
    return 1.0 if runs <= USUAL_SAMPLE else float(f"{USUAL_SAMPLE / runs:.2g}")


def at_fixed_rate(config: Config, rate: float) -> Config:
    """With no budget. What the configuration keeps from the judges by a rate of 0 is still kept from them."""
    sampling = config.sampling
    rules = [rule.model_copy(update={"rate": rule.rate and rate}) for rule in sampling.rules]
    others = 0 if _samples_only_by_rules(config) else rate
    fixed = {"rate": others, "rules": rules, "budget_usd_per_day": None, "min_rate": 0}
    return config.model_copy(update={"sampling": sampling.model_copy(update=fixed)})


def _samples_only_by_rules(config: Config) -> bool:
    return config.sampling.rate == 0 and any(rule.rate for rule in config.sampling.rules)


def forecast(history: History, found: Survey, policy: Policy, rate: float, now: float) -> Cost:
    """Of the verdicts on the new runs. `policy` has none of the user's own checks, which may call models."""
    if not policy.evaluators.judges:
        return Cost()
    return total(_costs(history, found, policy, rate, now))


def _costs(history: History, found: Survey, policy: Policy, rate: float, now: float) -> Iterator[Cost]:
    evaluators, places = (
        policy.evaluators,
        [at for at, least in enumerate(found.sampled_from) if least < rate],
    )
    turns: defaultdict[str, list[tuple[Checked, Candidate]]] = defaultdict(list)
    for last_place, batch in history.batches(places):
        runs = [run for _, run in batch]
        new = [run for run, status in zip(runs, history.statuses(runs), strict=True) if status == "new"]
        for one in evaluators.check(new, _no_account, lambda: None):
            candidate = Candidate(one.run, one.check_failed, [judge.name for judge in one.judges])
            yield from _cost(policy, candidate, now)
            if evaluators.judges_conversations:
                turns[thread_of(one.run)].append((one, candidate))
        for thread in ended(turns, found.last_turns, math.inf if last_place == places[-1] else last_place):
            yield from _cost(policy, _conversation(policy, thread, turns.pop(thread), now), now)


def ended(threads: Iterable[str], last_turns: Mapping[str, int], place: float) -> list[str]:
    """Those of these conversations that have no turn after the trace at this place."""
    return [thread for thread in threads if last_turns.get(thread, 0) <= place]


def _conversation(
    policy: Policy, thread: str, turns: Sequence[tuple[Checked, Candidate]], now: float
) -> Candidate:
    whole = Conversation.of(one.run for one, _ in turns)
    check_failed = any(one.check_failed for one, _ in turns)
    judges = policy.evaluators.select_for_conversation(whole, check_failed=check_failed).judges
    choices, _ = policy.sampler.sample([candidate for _, candidate in turns], now, QueueRoom())
    wanted = max(choice.wanted for choice in choices)
    return Candidate(whole, check_failed, [judge.name for judge in judges], first_part(thread), wanted)


def _cost(policy: Policy, candidate: Candidate, now: float) -> Iterator[Cost]:
    [choice], _ = policy.sampler.sample([candidate], now, QueueRoom())
    names = [name for each in choice.samples.values() if each.decision == "sampled" for name in each.judges]
    if names:
        masked = policy.evaluators.redactor.run(candidate.run)
        yield from (cost_of(policy.evaluators.judges[name].estimate(masked)) for name in names)


def _no_account(name: str) -> Account:
    raise AssertionError(f"{name} is the user's own check")
