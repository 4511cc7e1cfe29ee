"""The check for made-up amounts and ids."""

import re
from dataclasses import dataclass
from itertools import islice

from agentlens_otel.evaluators.checks.amounts import Ledger, amounts_in
from agentlens_otel.evaluators.checks.check import Check, Finding
from agentlens_otel.evaluators.checks.identifiers import ids_in, not_given
from agentlens_otel.model import Case, Run
from agentlens_otel.text import as_text

_DIGIT = re.compile(r"\d")
# Numbers in program code, shell variables and inline files are not claims about the world.
_CODE = re.compile(
    r"```(?!json|text)[a-z+#]+\n[^`]*(?:`(?!``)[^`]*)*```"
    r"|`[^`\n]{0,200}\$\d\b(?![.,]\d)[^`\n]{0,200}`|;base64,\S+"
)
# Each is looked for in all that the agent was given.
_MAX_CLAIMS = 200


@dataclass(frozen=True)
class GroundedNumbers(Check):
    """Each money amount and id in the answer occurs, by value, in what the agent was given.

    An amount may also be a simple sum, difference, multiple or percentage of given amounts.
    """

    kind = "grounded_numbers"

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if not (answer := run.output):
            return Finding(None, "no answer was recorded")
        if run.cut:
            return Finding(None, "an attribute limit cut the run's content")
        if not _DIGIT.search(answer):
            return Finding(True, "the answer has no amounts or ids")
        answer = _CODE.sub(" ", answer)
        amounts = list(islice(amounts_in(answer), _MAX_CLAIMS))
        bounds = [0, *(edge for amount in amounts for edge in (amount.start, amount.end)), len(answer)]
        rest = " ¤ ".join(answer[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
        amounts = list({amount.readings: amount for amount in amounts}.values())
        ids = list(dict.fromkeys(ids_in(rest)))[:_MAX_CLAIMS]
        if not (claims := len(amounts) + len(ids)):
            return Finding(True, "the answer has no amounts or ids")
        given = _given(run)
        unfounded = [amount.text for amount in Ledger(given, run.input or "", answer).unexplained(amounts)]
        unfounded += not_given(ids, given)
        if not unfounded:
            return Finding(True, f"every amount and id ({claims}) follows from what the agent was given")
        if not given or run.incomplete or any(call.result is None and not call.error for call in run.tools):
            return Finding(None, "part of what the agent was given was not recorded")
        reason = f"not in anything the agent was given: {', '.join(each[:60] for each in unfounded[:10])}"
        return Finding(False, reason, details={"ungrounded": unfounded})


def _given(run: Run) -> str:
    """Not the tools' arguments: those are the agent's own words."""
    results = [as_text(call.result) for call in run.tools if call.result is not None]
    texts = [run.input, *results, *run.context, run.system, *(turn.content for turn in run.history)]
    return "\n".join(filter(None, texts))
