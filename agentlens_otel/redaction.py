"""Masking personal data and secrets before a run reaches a judge or the store."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from agentlens_otel.config import RedactSettings
from agentlens_otel.model import Case, Conversation, EvalResult, Message, Run, ToolCall

# In the order they are applied: a card number or a key may hold what looks like a phone number.
# Every repeat is bounded or anchored, so that matching stays linear.
_PRESETS = {
    "api_key": r"""(?<![\w-])(?:
        (?:sk|pk|rk)[-_][\w-]{16,} | (?:gh[pousr]|github_pat|hf|gsk)_\w{20,} | (?:xox[abprs]|glpat)-[\w-]{10,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+
        | [Bb]earer[ ][\w.~+/=-]{20,})""",
    "email": r"(?<![\w.+%-])[\w.+%'-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,63}",
    "card": r"""(?<![\d.])(?:
        # One timestamp or id in ten passes the checksum, so bare digits need a network's prefix and length.
        4\d{12}(?:\d{3}){0,2} | 5[1-5]\d{14} | (?:5[06-8]|6\d)\d{11,17} | 2[2-7]\d{14} | 220\d{14,16}
        | 3[47]\d{13} | 3[015689]\d{12,17} | 8[1268]\d{14,17} | 9[078]\d{14} | (?:1\d{3}|2131)\d{11}
        | \d{4}([ -])\d{4,6}\1\d{4,5}(?:\1\d{4})?)(?!\d)""",
    "phone": r"""(?<![\w.,/-])(?:
        \+\d(?:[ .-]?\(?\d\)?){7,14} | (?:1[ .-])?(?:\(\d{3}\)[ ]?|\d{3}[ .-])\d{3}[ .-]\d{4}
        | \(?0\d{1,4}\)?[ /-]\d(?:[ ]?\d){5,8})(?![\w-]|[.,]\d)""",
}
_ESCAPED_BREAK = re.compile(r"(\\[nrt])")


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def find_presets(text: str) -> list[tuple[str, str]]:
    """What the presets would mask in a text: each value, after the name of its preset."""
    found: list[tuple[str, str]] = []
    text = _ESCAPED_BREAK.sub("\n", text)
    for name, pattern in _PRESETS.items():

        def take(match: re.Match[str], name: str = name) -> str:
            if name == "card" and not _passes_luhn(match[0]):
                return match[0]
            found.append((name, match[0]))
            return "[]"

        text = re.sub(pattern, take, text, flags=re.VERBOSE)
    return found


class Redactor:
    """Masks are numbered within a run, so a judge still sees whether two values were the same."""

    def __init__(self, settings: RedactSettings) -> None:
        self._own = [re.compile(pattern) for pattern in settings.patterns]
        self._presets = [
            (name, re.compile(pattern, re.VERBOSE))
            for name, pattern in _PRESETS.items()
            if name in settings.presets
        ]
        self._active = bool(self._own or self._presets)

    def run(self, run: Run) -> Run:
        return self._masked_run(run, self._masker()) if self._active else run

    def run_and_case(self, run: Run, case: Case) -> tuple[Run, Case]:
        """Together, so that a value gets one mask in the answer and in the expected answer."""
        if not self._active:
            return run, case
        mask = self._masker()
        return self._masked_run(run, mask), replace(
            case, input=mask(case.input), expected=mask(case.expected)
        )

    def attributes(self, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        masked: Mapping[str, Any] = self._masker()(attributes) if self._active else attributes
        return masked

    def text(self, text: str) -> str:
        masked: str = self._masker()(text) if self._active else text
        return masked

    def _masked_run(self, run: Run, mask: Callable[[Any], Any]) -> Run:
        if isinstance(run, Conversation):
            # Live turns are masked as they come, so each is numbered by itself.
            return Conversation.of(map(self.run, run.runs), partial=run.partial)
        texts = ("input", "system", "context", "output", "error", "span_errors")
        return run.replace(
            **{name: mask(getattr(run, name)) for name in texts},
            history=[Message(turn.role, mask(turn.content)) for turn in run.history],
            tools=[
                ToolCall(call.name, mask(call.arguments), mask(call.result), call.error) for call in run.tools
            ],
            user_id=run.user_id and self.identifier(run.user_id),
            session_id=run.session_id and self.identifier(run.session_id),
            timeline=[
                replace(step, input=mask(step.input), output=mask(step.output), error=mask(step.error))
                for step in run.timeline
            ],
            available_tools=[
                replace(tool, description=mask(tool.description), parameters=mask(tool.parameters))
                for tool in run.available_tools
            ],
            spans=(),
        )

    def result(self, result: EvalResult) -> EvalResult:
        """A check sees the run as it was, and may quote it."""
        if not self._active:
            return result
        mask = self._masker()
        return replace(
            result,
            **{name: mask(getattr(result, name)) for name in ("reason", "details", "prompt", "category")},
        )

    def identifier(self, identifier: str) -> str:
        """An id that is itself personal data is kept as a hash, which `forget` can still find."""
        return identifier if self.text(identifier) == identifier else pseudonym(identifier)

    def _masker(self) -> Callable[[Any], Any]:
        numbers: dict[str, dict[str, int]] = {}

        def masked(name: str, pattern: re.Pattern[str], text: str) -> str:
            def substitute(match: re.Match[str]) -> str:
                if not match[0] or (name == "card" and not _passes_luhn(match[0])):
                    return match[0]
                seen = numbers.setdefault(name, {})
                return f"[{name} {seen.setdefault(match[0], len(seen) + 1)}]"

            return pattern.sub(substitute, text)

        def mask(value: Any) -> Any:
            if isinstance(value, str):
                for pattern in self._own:
                    value = masked("redacted", pattern, value)
                # In JSON text a line break is `\n`, whose letter would join the word after it.
                pieces = _ESCAPED_BREAK.split(value)
                for name, pattern in self._presets:
                    pieces[::2] = [masked(name, pattern, piece) for piece in pieces[::2]]
                return "".join(pieces)
            if isinstance(value, Mapping):
                return {mask(key): mask(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [mask(item) for item in value]
            if type(value) is int and (text := mask(str(value))) != str(value):
                return text
            return value

        return mask


def is_pseudonym(identifier: str) -> bool:
    return bool(re.fullmatch(r"sha256:[0-9a-f]{24}", identifier))


def pseudonym(identifier: str) -> str:
    return "sha256:" + hashlib.sha256(identifier.encode(errors="replace")).hexdigest()[:24]
