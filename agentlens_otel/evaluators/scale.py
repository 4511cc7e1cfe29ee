"""The scale of a graded judge. It travels in each result, which may outlive the judge's definition."""

from typing import Any, NamedTuple, Self

from agentlens_otel.model import EvalResult

# Means of scores land a rounding error under the mark that they equal.
TOLERANCE = 1e-9


class Scale(NamedTuple):
    """Grades run from 1 to `top`."""

    top: int
    min_score: float
    # Where a person's grade passes, if the judge's own mark makes up for its being too kind or too harsh.
    human_min_score: float | None = None

    @classmethod
    def up_to(cls, top: int, min_score: float | None = None, human_min_score: float | None = None) -> Self:
        """The usual pass mark is 4 of 5, or 8 of 10."""
        return cls(top, 0.8 * top if min_score is None else min_score, human_min_score)

    @property
    def for_people(self) -> Self:
        return type(self)(self.top, self.human_min_score or self.min_score)

    def score(self, grade: float) -> float:
        return (grade - 1) / (self.top - 1)

    def grade(self, score: float) -> float:
        return 1 + score * (self.top - 1)

    def passes(self, grade: float) -> bool:
        return grade >= self.min_score - TOLERANCE

    def headline(self, grade: float) -> str:
        return (
            f"judge score {grade:.3g}/{self.top} ({'>=' if self.passes(grade) else '<'} {self.min_score:g})"
        )

    def details(self, grade: float) -> dict[str, Any]:
        people = {"human_min_score": self.human_min_score} if self.human_min_score else {}
        return {"raw_score": grade, "scale": [1, self.top], "min_score": self.min_score, **people}


def scale_of(result: EvalResult) -> Scale | None:
    details = result.details
    if "scale" not in details:
        return None
    return Scale.up_to(details["scale"][1], details.get("min_score"), details.get("human_min_score"))
