"""The check for made-up amounts and ids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from string import digits

from agentlens_otel.evaluators.checks.amounts import Amount, amounts_in, spelled_in, stands_alone, written_out
from agentlens_otel.evaluators.checks.check import CUT, MAX_CHARS, TOO_LONG, Check, Finding
from agentlens_otel.evaluators.checks.identifiers import ids_in, not_given
from agentlens_otel.evaluators.checks.known_numbers import KnownNumbers
from agentlens_otel.evaluators.checks.sources import Sources, plain_sources, sources_of
from agentlens_otel.model import Case, Run
from agentlens_otel.text import storable

_DIGIT = re.compile(r"\d")
# Numbers in program code, shell variables and inline files are not claims about the world.
_CODE = re.compile(
    r"```(?!json|text)[a-z+#]+\n[^`]*(?:`(?!``)[^`]*)*```"
    r"|`[^`\n]{0,200}\$\d\b(?![.,]\d)[^`\n]{0,200}`|;base64,\S+"
)
# Each is looked for in all that the agent was given.
_MAX_CLAIMS = 200
# The most claims times characters of source that are compared.
_MAX_WORK = 10 * 1000 * 1000
_MAX_DIGITS = 30_000
# What the reader leaves in place of an attachment.
_ATTACHMENT = re.compile(r"\[(?:file|image|audio|video|document)\b")
_NO_CLAIMS = Finding(True, "the answer has no amounts or ids")


@dataclass(frozen=True)
class GroundedNumbers(Check):
    """Each money amount and id in the answer occurs, by value, in what the agent was given.

    An amount may also be worked out from given ones. What an agent wrote is no source.
    """

    kind = "grounded_numbers"
    blames_answer = True
    revision = 2

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if not (answer := run.output):
            return Finding(None, "no answer was recorded")
        if len(answer) > MAX_CHARS:
            return TOO_LONG
        if not _DIGIT.search(answer):
            return _NO_CLAIMS
        answer = _CODE.sub(" ", answer) if "`" in answer or ";base64," in answer else answer
        written = list(islice(amounts_in(answer), _MAX_CLAIMS))
        bounds = [0, *(edge for amount in written for edge in (amount.start, amount.end)), len(answer)]
        rest = " ¤ ".join(answer[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
        amounts = list({amount.readings: amount for amount in written}.values())
        ids = list(dict.fromkeys(ids_in(rest)))[:_MAX_CLAIMS]
        if not (claims := len(amounts) + len(ids)):
            return _NO_CLAIMS
        grounded = Finding(True, f"every amount and id ({claims}) follows from what the agent was given")
        if _are_copied(amounts, ids, run):
            return grounded
        if not (sources := sources_of(run, answer)):
            return TOO_LONG
        given = "\n".join(filter(None, sources.given))
        if claims * len(given) > _MAX_WORK:
            return Finding(
                None, f"too much to compare: {claims} amounts and ids, in {len(given):,} characters"
            )
        if sum(text.count(digit) for text in (given, *sources.written) for digit in digits) > _MAX_DIGITS:
            return Finding(None, f"too many numbers to compare (the limit is {_MAX_DIGITS:,} digits)")
        known = KnownNumbers(given, f"{run.input or ''}\n{answer}")
        amounts, ids = known.unexplained(amounts), not_given(ids, given)
        if not amounts and not ids:
            return grounded
        if run.cut:
            return CUT
        unrecorded = any(call.result is None and not call.error for call in run.tools)
        if not given or run.incomplete or unrecorded or _ATTACHMENT.search(given):
            return Finding(
                None, "part of what the agent was given, such as a result or a file, was not recorded"
            )
        doubtful = [*(amount.text for amount in amounts), *ids]
        if amounts:
            earlier = list(islice(amounts_in("\n".join(reversed(sources.written))), _MAX_CLAIMS))
            talk = "\n".join([*sources.asked, rest])
            amounts = known.unreachable(amounts, [*written, *earlier], talk)
        if not (unfounded := _without_excuse(amounts, ids, sources, run)):
            return Finding(
                None, f"may be worked out, or from a source that was not recorded: {_listed(doubtful)}"
            )
        reason = f"not in anything the agent was given: {_listed(unfounded)}"
        return Finding(False, reason, details={"ungrounded": unfounded})


def _are_copied(amounts: list[Amount], ids: list[str], run: Run) -> bool:
    """Most claims stand in a tool's result as they are, and the rest of the run need not be decoded."""
    for text in plain_sources(run):
        ids = [each for each in ids if not stands_alone(each, text)]
        if amounts:
            text = written_out(text)
            amounts = [amount for amount in amounts if spelled_in(amount, text) is None]
        if not amounts and not ids:
            return True
    return False


def _without_excuse(amounts: list[Amount], ids: list[str], sources: Sources, run: Run) -> list[str]:
    """Leaves out what cannot be checked, because the agent may have read it where the trace does not show."""
    # With nothing looked up to compare them with, earlier words may rest on a look-up that was not kept.
    fetched, written = "\n".join(sources.fetched), "\n".join(sources.written)
    if amounts and written and not KnownNumbers(fetched, "").has_figures:
        earlier = KnownNumbers(written, "")
        amounts = [amount for amount in amounts if not earlier.states(amount)]
    if ids and not any(turn.role == "tool" for turn in run.history) and not any(ids_in(fetched)):
        ids = not_given(ids, written)
    # A tool that accepted an id has confirmed it, perhaps without repeating it.
    accepted = {
        str(value).lstrip("#").lower()
        for call in run.tools
        if not call.error and isinstance(call.arguments, Mapping)
        for value in call.arguments.values()
        if isinstance(value, str | int)
    }
    return [*(amount.text for amount in amounts), *(each for each in ids if each.lower() not in accepted)]


def _listed(claims: list[str]) -> str:
    return storable(", ".join(each[:60] for each in claims[:10]))
