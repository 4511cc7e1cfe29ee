"""What a program may ask of a store, and with which parameters. OpenAPI and MCP publish this list."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from agentlens_otel.reading.filters import CHOICES
from agentlens_otel.reading.results import LARGEST_PAGE

USUAL_PAGE = 100
PROBLEM_STATES = ("open", "muted", "resolved")


@dataclass(frozen=True, slots=True)
class Parameter:
    """Its value is text, or with `most` a whole number from 1 up to that."""

    description: str
    choices: Collection[str] | None = None
    most: int | None = None

    @property
    def schema(self) -> dict[str, Any]:
        if self.most:
            return {"type": "integer", "minimum": 1, "maximum": self.most}
        return {"type": "string"} | ({"enum": list(self.choices)} if self.choices else {})


@dataclass(frozen=True, slots=True)
class Question:
    """One thing to ask. `subject` is the parameter that must be given, which HTTP takes in the path."""

    description: str
    parameters: Mapping[str, Parameter]
    subject: str | None = None
    # Whether the name of any dimension is a parameter too.
    takes_dimensions: bool = False

    @property
    def is_list(self) -> bool:
        return "cursor" in self.parameters


_PAGE = {
    "limit": Parameter("At most this many items.", most=LARGEST_PAGE),
    "cursor": Parameter("The `next` of the page before, to get the items that follow it."),
}
_TIME = {
    "since": Parameter("Only runs since then: an age (24h, 7d) or an ISO date or time. UTC unless it says."),
    "until": Parameter("Only runs before then."),
    "from": Parameter("As `since`, or milliseconds since 1970."),
    "to": Parameter("As `until`, or milliseconds since 1970."),
}
_WHOSE = {
    "evaluator": Parameter("Only this check or judge."),
    "service": Parameter("Only this service's runs."),
}
_SLICE = {"agent": Parameter("Only this agent's runs."), "release": Parameter("Only this release's runs.")}
_VERSION = {"version": Parameter("Only this version of the evaluator.")}

QUESTIONS = {
    "problems": Question(
        "The kinds of failure, the commonest first, each with its share of runs and example trace ids.",
        {
            **_TIME,
            **_WHOSE,
            **_SLICE,
            "state": Parameter("Only problems in this state.", (*PROBLEM_STATES, "any")),
            **_PAGE,
        },
        takes_dimensions=True,
    ),
    "results": Question(
        "What checks and judges said of single runs and conversations, and why, the last one stored first. "
        "Only sampled and failed runs are stored, so take rates from `report`, never from counting these.",
        {
            **_TIME,
            **_WHOSE,
            **_VERSION,
            **_SLICE,
            "outcome": Parameter("Only results with this outcome.", CHOICES["outcome"]),
            "problem": Parameter("Only the failures of the problem with this id."),
            "used_tool": Parameter("Only runs that called this tool."),
            "used_model": Parameter("Only runs that called this model."),
            "in_category": Parameter("Only runs that a classifier put in a category, as in topic:billing."),
            "q": Parameter('Only runs that hold all these words and "quoted phrases".'),
            "feedback": Parameter("Only runs with this feedback from their user.", CHOICES["feedback"]),
            "state": Parameter("Only runs that people have marked so in the inbox.", CHOICES["state"]),
            **_PAGE,
        },
        takes_dimensions=True,
    ),
    "runs": Question(
        "The stored runs of one trace: the request, each step, the answer, results and feedback.",
        {"trace_id": Parameter("The trace's id."), **_PAGE},
        subject="trace_id",
    ),
    "conversation": Question(
        "One conversation: its stored turns in order, and the results on the whole.",
        {
            "session_id": Parameter("The conversation's id."),
            "service": Parameter("Whose, if several services use the id. Else the one that used it last."),
        },
        subject="session_id",
    ),
    "report": Question(
        "Each evaluator version's pass rate with its 95% interval, corrected for sampling and judge error.",
        {
            **_TIME,
            **_WHOSE,
            **_VERSION,
            "by": Parameter("Also compare the values of release, agent, tool, model or another dimension."),
            **_PAGE,
        },
    ),
    "changes": Question(
        "What got worse or better, and where, the strongest finding first. Give `from` and `to` to compare "
        "two releases, `since` to compare two periods, or neither for the last two releases.",
        {
            "from": Parameter("The earlier release."),
            "to": Parameter("The later release."),
            "by": Parameter("The dimension that `from` and `to` are values of, if not release."),
            "since": Parameter("Compare the runs since then (24h, 7d, a date) with as long a time before."),
            **_WHOSE,
            **_SLICE,
        },
        takes_dimensions=True,
    ),
}
