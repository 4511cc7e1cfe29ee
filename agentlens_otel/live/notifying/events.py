"""What there is to tell. Events are found in the store, so any process can tell what another caused."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from agentlens_otel.config.notify import EventKind, NotifySettings
from agentlens_otel.emit.monitor import Monitor, Trouble
from agentlens_otel.live.policy import Policy
from agentlens_otel.model import Run
from agentlens_otel.reporting.alarms import Alarm, current_alarms
from agentlens_otel.store.jobs import Lane
from agentlens_otel.store.ledger import DAY
from agentlens_otel.store.notifications import REMEMBERED_SECONDS, past_failures
from agentlens_otel.store.problems import Problem
from agentlens_otel.store.rates import verdict_totals
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import ALL_TIME, HOUR
from agentlens_otel.text import inert
from agentlens_otel.trust.intervals import Interval
from agentlens_otel.trust.rates import judge_rate

STALLED_SECONDS = 300
_FEWEST_FAILURES = 3
_SPENT_SHARE = 0.95


class News(NamedTuple):
    """What a message says. `page` is a path among the pages, and `command` shows the same without them."""

    title: str
    text: str
    page: str
    command: str
    level: Literal["info", "warning", "failure"] = "warning"
    # Of a run whose words it may hold, so that `forget` reaches it in the outbox.
    trace_id: str = ""


class Event(NamedTuple):
    """`key` is equal in every process. `news` is asked for only if the event is to be told."""

    kind: EventKind
    key: str
    news: Callable[[], News]


def event_key(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def rate_text(rate: Interval) -> str:
    return f"{rate.estimate:.1%} (95% interval {rate.low:.1%} to {rate.high:.1%})"


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%H:%M} UTC"


@dataclass(frozen=True, slots=True)
class Events:
    """Finds the events that hold now for one destination, whether it has been told of them or not."""

    store: Store
    policy: Policy
    monitor: Monitor
    destination: str
    settings: NotifySettings
    # When the destination was added.
    started: float
    now: float

    def alarms(self) -> Iterator[Event]:
        for alarm in current_alarms(self.store.db):
            if alarm.state == "raised" and self.now - (alarm.raised_at or 0) < REMEMBERED_SECONDS - DAY:
                key = event_key("alarm", alarm.evaluator, alarm.version, alarm.service, alarm.raised_at)
                yield Event("alarm", key, partial(self._alarm, alarm))

    def _alarm(self, alarm: Alarm) -> News:
        subject = inert(alarm.evaluator) + (f" on {inert(alarm.service)}" if alarm.service else "")
        hour, floor = int(self.now // HOUR), alarm.floor or 0
        passed, failed, _ = verdict_totals(
            self.store.db, alarm.evaluator, alarm.version, range(hour - 1, hour + 1), alarm.service
        )
        text, rate = (
            f"The pass rate of {subject} fell below its floor of {floor:.1%}.",
            judge_rate(passed, failed),
        )
        # The drop may be much shorter than these hours, and their rate would then hide it.
        if rate and rate.estimate < floor:
            text += (
                f" Since {_time((hour - 1) * HOUR)} it is {rate_text(rate)}, "
                f"from {passed.runs + failed.runs:,} verdicts."
            )
        filters = {"evaluator": alarm.evaluator, "version": alarm.version, "service": alarm.service}
        page = f"/?{urlencode({name: value for name, value in filters.items() if value})}"
        return News(f"Pass rate fell: {subject}", text, page, "alarm", "failure")

    def problems(self) -> Iterator[Event]:
        since, past = max(self.started, self.now - DAY), past_failures(self.store.db)
        for problem in self.store.problems.opened_since(since):
            live_since = max(since - HOUR, past.get(problem.evaluator, 0))
            # A model names a problem long after its first failure. A pattern is there from the first.
            is_new = problem.kind == "named" or (problem.first_seen or 0) > live_since
            if (problem.last_seen or 0) > live_since and (is_new or problem.reopened_at):
                key = event_key("problem", problem.id, problem.reopened_at or problem.created)
                yield Event("problem", key, partial(self._problem, problem))

    def _problem(self, problem: Problem) -> News:
        evaluator, trace_id, name = inert(problem.evaluator), "", ""
        if self.settings.content and (
            examples := self.store.problems.examples(problem.id, problem.evaluator, ALL_TIME, {}, 1)
        ):
            [((trace_id, _), _)] = examples
            # The rules for redaction may have changed since it was named.
            name = f': "{inert(self.policy.evaluators.redactor.text(problem.name), 200)}"'
        title, text = (
            ("A problem is back", f"A problem that was marked as resolved fails {evaluator} again")
            if problem.reopened_at
            else ("New problem", f"Runs fail {evaluator} in a new way")
        )
        return News(
            f"{title}: {evaluator}",
            f"{text}{name}. It is problem {problem.id}, last seen at {_time(problem.last_seen or self.now)}.",
            f"/problems#problem-{problem.id}",
            "problems",
            trace_id=trace_id,
        )

    def stalls(self) -> Iterator[Event]:
        troubles = {work: each for work, each in self.monitor.troubles().items() if self._is_stalled(each)}
        for name, judge in self.policy.evaluators.judges.items():
            if not judge.model_name:
                lane, long_ago = Lane(name, judge.version), self.now - STALLED_SECONDS
                for job in self.store.jobs.in_lane(lane, 1, created_by=long_ago):
                    troubles["judge", name] = Trouble("no judge model is set", job.created, self.now)
        for (stage, name), trouble in troubles.items():
            if name != self.destination:
                yield Event("stalled", event_key(stage, name), partial(_stall, stage, name, trouble))

    def _is_stalled(self, trouble: Trouble) -> bool:
        is_lasting = trouble.failures >= _FEWEST_FAILURES and trouble.last - trouble.since >= STALLED_SECONDS
        # If it has not been tried again for long, another process may have done the work.
        return (is_lasting or trouble.needs_person) and self.now - trouble.last < 2 * STALLED_SECONDS

    def budget(self) -> Iterator[Event]:
        """Sampling fewer runs to make the money last is no event. Having too little left to judge one is."""
        limit, day = self.policy.config.sampling.budget_usd_per_day, self.now // DAY
        if not limit or not self.store.health.tallies(day * DAY).get("runs.over_budget"):
            return
        spent, least = self.store.ledger.balance(self.now).spent_today, Run(input="request", output="answer")
        judges = self.policy.evaluators.judges.values()
        one_run = sum(each.most_cost(least) for each in judges if each.model_name and not each.runs_user_code)
        if spent >= limit * _SPENT_SHARE or limit - spent < one_run:
            text = (
                f"Judges have spent ${spent:.4g} of today's ${limit:g}, so few runs or none are "
                "judged until midnight UTC. Checks go on; sampling.budget_usd_per_day sets the amount."
            )
            yield Event(
                "budget",
                event_key("budget", day, limit),
                partial(News, "The budget is spent", text, "/status", "report"),
            )


def _stall(stage: str, name: str, trouble: Trouble) -> News:
    since = f"since {_time(trouble.since)}"
    if stage == "judge":
        text = f"{inert(name)} has given no verdict {since}: {inert(trouble.cause)}. Checks go on."
        return News(f"Judging has stalled: {inert(name)}", text, "/status", "ui", "failure")
    return News(
        f"Export has stalled: {name}",
        f"Every export of {name} has failed {since}.",
        "/status",
        "ui",
        "failure",
    )
