"""The typed questions that a decision model takes, and reading the probabilities that it answers with."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agentlens_otel.evaluators.llm.replies import UnreadableReplyError
from agentlens_otel.text import one_line

# The probability of each answer that was on offer: "pass" and "fail", the grades, or the choices.
Probabilities = Mapping[Any, float]

# Some models round each probability to a hundredth.
_ROUNDING = 0.005


@dataclass(frozen=True, slots=True)
class TypedQuestion:
    """One question. `options` has each grade, from the lowest, or each choice, with what it means."""

    type: Literal["predicate", "score", "choice"]
    instructions: str
    options: Mapping[Any, str]

    def to_json(self) -> dict[str, Any]:
        """As litellm takes it, but for its name."""
        question: dict[str, Any] = {"type": self.type, "instructions": self.instructions}
        if self.type != "predicate":
            field, key = ("levels", "label") if self.type == "score" else ("choices", "value")
            question[field] = [
                {key: str(option), **({"description": meaning} if meaning else {})}
                for option, meaning in self.options.items()
            ]
        return question

    @property
    def text(self) -> str:
        return json.dumps(self.to_json(), ensure_ascii=False)

    def read(self, answer: Mapping[str, Any] | None) -> Probabilities:
        """Raises UnreadableReplyError. litellm passes on whatever numbers the server gave."""
        if not answer or answer.get("type") == "refusal":
            raise UnreadableReplyError("is a refusal to judge this run, or leaves a question unanswered")
        if answer.get("type") != self.type:
            raise UnreadableReplyError(f"does not answer the {self.type} question that was asked")
        if self.type == "predicate":
            passing = _probability(answer.get("probability"))
            return {"pass": passing, "fail": round(1 - passing, 12)}
        # A score's levels are counted from 0.
        offered = (
            dict(enumerate(self.options)) if self.type == "score" else {key: key for key in self.options}
        )
        found = dict.fromkeys(self.options, 0.0)
        for each in answer.get("probabilities") or ():
            if each["value"] not in offered:
                raise UnreadableReplyError(f"has the answer {_shown(each['value'])}, which was not on offer")
            found[offered[each["value"]]] += _probability(each["probability"])
        total = sum(found.values())
        if abs(total - 1) > _ROUNDING * len(found) + 1e-6:
            raise UnreadableReplyError(f"has probabilities that add up to {total:.3g}, not to 1")
        if self.type == "score":
            if not 0 <= answer["score"] <= len(found) - 1:
                raise UnreadableReplyError(f"has the score {_shown(answer['score'])}, which is off the scale")
            return found
        if found.get(answer["choice"], -1) < max(found.values()):
            raise UnreadableReplyError(
                f"chooses {_shown(answer['choice'])}, which is not its likeliest answer"
            )
        # The model's own choice comes first, and so wins a tie.
        return {answer["choice"]: 0.0} | found


def _probability(given: Any) -> float:
    if not (isinstance(given, int | float) and math.isfinite(given) and 0 <= given <= 1):
        raise UnreadableReplyError(f"has the probability {_shown(given)}, which is not from 0 to 1")
    return float(given)


def _shown(value: Any) -> str:
    return one_line(json.dumps(value), 40)
