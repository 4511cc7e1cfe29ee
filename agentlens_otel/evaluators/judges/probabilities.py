"""From a decision model's probabilities to a verdict, and to words that a person can read."""

from collections.abc import Collection
from typing import Any, NamedTuple

from agentlens_otel.evaluators.llm.decisions import Probabilities
from agentlens_otel.evaluators.llm.replies import ParsedReply
from agentlens_otel.evaluators.scale import TOLERANCE, Scale
from agentlens_otel.text import likelihood

USUAL_MIN_PROBABILITY = 0.5


class Decided(NamedTuple):
    """What the probabilities for one question come to."""

    # As a chat model would have replied. Its reasoning only says how likely that is.
    reply: ParsedReply
    # From 0 to 1: the mean of the scores that the answers would have, each by its probability.
    score: float | None
    details: dict[str, Any]


def _details(
    found: Probabilities, passing: float | None = None, needed: float | None = None
) -> dict[str, Any]:
    details = {"pass_probability": passing, "min_probability": needed}
    given = {name: value for name, value in details.items() if value is not None}
    return {"probabilities": {str(answer): chance for answer, chance in found.items()}, **given}


def _against(passing: float, needed: float, what: str) -> str:
    return f"{likelihood(passing)} likely {what} (a pass needs {likelihood(needed)})"


def _share(found: Probabilities, answers: Collection[Any]) -> float:
    """Out of the sum, which rounding may have moved off 1."""
    return round(sum(found[each] for each in answers) / sum(found.values()), 10)


def pass_or_fail(found: Probabilities, needed: float) -> Decided:
    passing = found["pass"]
    reply = ParsedReply("pass" if passing >= needed else "fail", _against(passing, needed, "to be met"))
    return Decided(reply, passing, _details(found, passing, needed))


def grade(found: Probabilities, needed: float, scale: Scale) -> Decided:
    """The highest grade that the run reaches with the needed probability.

    By the mean grade, a run that is all but sure to deserve a 4 would fail at 4 for a slight chance of a 3.
    """
    at_least = {each: _share(found, [other for other in found if other >= each]) for each in found}
    reached = max(each for each, chance in at_least.items() if chance >= needed - TOLERANCE)
    lowest_pass = min(each for each in found if scale.passes(each))
    what = f"to deserve {lowest_pass}" + (" or more" if lowest_pass < scale.top else "")
    mean = sum(each * _share(found, [each]) for each in found)
    reply = ParsedReply(reached, _against(at_least[lowest_pass], needed, what))
    score = min(1.0, max(0.0, round(scale.score(mean), 8)))
    return Decided(reply, score, _details(found, at_least[lowest_pass], needed))


def choice(found: Probabilities, among: Collection[Any] | None = None) -> Decided:
    """The likeliest. The first wins a tie."""
    chosen = max((each for each in found if among is None or each in among), key=found.__getitem__)
    return Decided(ParsedReply(chosen, f"{likelihood(found[chosen])} likely"), None, _details(found))


def category(found: Probabilities, needed: float | None, failing: Collection[str], other: str) -> Decided:
    """The likeliest. A pass must be as likely as `needed`; or where nothing fails, the category must."""
    likeliest = choice(found)
    if not failing:
        name = likeliest.reply.value
        if needed is None or found[name] >= needed or name == other:
            return likeliest
        said = f"no category is {likelihood(needed)} likely; {name} is {likeliest.reply.reasoning}"
        return likeliest._replace(reply=ParsedReply(other, said))
    good = [name for name in found if name not in failing]
    passing = _share(found, good)
    if needed is not None:
        likeliest = choice(found, good if good and passing >= needed - TOLERANCE else failing)
    return Decided(likeliest.reply, passing, _details(found, passing, needed))
