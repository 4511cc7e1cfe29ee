"""Ids of orders, tickets and the like: finding them in an answer, and in what the agent was given."""

import re
from collections.abc import Iterable, Iterator

from agentlens_otel.evaluators.checks.amounts import stands_alone

_TOKEN = re.compile(
    r"(?<![A-Za-z0-9_-])(?=[A-Za-z_-]*+\d)(?<!\d[.,:/])[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++)*+(?![.,:/]\d|%)"
)
_NOUNS = (
    "order|ticket|invoice|booking|reservation|confirmation|reference|ref|tracking|transaction|receipt|rma|sku"
)
_FILLER = r"(?: is| was)?[\s:*`\"'(]{0,6}$"
# "ticket #123" and "your id is A123" say outright that an id follows; "order 8841" only suggests it.
_ANNOUNCED = re.compile(
    rf"(?i)(?:#|(?:\b|_)id"
    rf"|\b(?:{_NOUNS}|account|case|claim|serial|policy|refund)[ _](?:number|no\.?|code)){_FILLER}"
)
_SUGGESTED = re.compile(rf"(?i)\b(?:{_NOUNS}){_FILLER}")
# "It should look like #A000" shows the user a format.
_EXAMPLE = re.compile(
    r"(?i)(?:\be\.g\.|\bfor (?:example|instance)|\bexample:|\bsomething like"
    r"|\b(?:should|will|may|might|would|usually) looks? like|\bformat(?: is| of| like)?)"
    r"(?: this)?[\s,:*`\"'(#\u201c]{0,6}$"
)
_PADDING = re.compile(r"(?<!\d)0+(?=\d)")
_LONGEST = 100
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NO_ID = re.compile(
    r"\d{4}-\d\d-\d\d(?:T\d+Z?)?|\d\d?-\d\d?-\d{4}|\d{1,4}-\d{1,4}"  # dates and ranges
    rf"|(?i:(?:\d\d?-?)?(?:{_MONTHS})[a-z]{{0,6}}-?(?:\d\d?-)?(?:19|20)\d\d)"
    r"|(?i:(?:FY|CY|Q\d|H\d)-?\d{4}(?:-\d+)?|\d{4}-?[QHW]\d+)"
    r"|\d{1,5}(?:[-x]\d{1,5}){0,2}-?[A-Za-z]+(?:-[a-z]+)*"  # measures: 1080p, 5000mAh, 365-day
    r"|\d{1,5}[A-Za-z]{0,4}(?:\d\d)?(?:-(?:to-)?\d{1,5}[A-Za-z]{1,4}(?:\d\d)?)(?:-[A-Za-z]+)*"  # 9am-10am
    r"|\d\d?h\d\d|\d+x\d+|0x[0-9A-Fa-f]{1,8}"
    r"|(?i:(?:ISO|IEC|IEEE|RFC|PEP|SHA|AES|RSA|UTF|HTTP|TLS|EN|DIN|ECMA|ES|CP|RTX|GTX|GPT|Windows|Form)-?\d+(?:-\w+)*)"
)
_COLOUR = re.compile(r"(?=.*[A-Fa-f])[0-9A-Fa-f]{6}|(\d)\1{2,5}")
_COUNTED = re.compile(r" (?:units|items|pieces|copies|more|points|miles|km|kg|of)\b")


def ids_in(text: str) -> Iterator[str]:
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token.isalpha() or len(token) > _LONGEST or (digits := sum(map(str.isdigit, token))) < 3:
            continue
        lead = text[max(found.start() - 40, 0) : found.start()]
        if _ANNOUNCED.search(lead):
            is_id = not (lead.endswith("#") and _COLOUR.fullmatch(token) and not _SUGGESTED.search(lead[:-1]))
        elif _NO_ID.fullmatch(token):
            is_id = False
        elif _SUGGESTED.search(lead):
            is_id = not token.isdigit() or (digits >= 4 and not _COUNTED.match(text, found.end()))
        else:
            is_id = _looks_like_id(token, digits)
        if is_id and not _EXAMPLE.search(lead):
            yield token


def _looks_like_id(token: str, digits: int) -> bool:
    """With no word to announce it. Not: plain numbers, phone numbers, "mid-2026", "A320"."""
    if not re.search("[A-Za-z]", token) or re.fullmatch(r"(?:[A-Za-z][a-z]+-)+\d{1,4}s?(?:-[a-z]+)*", token):
        return False
    return digits >= 4 or (token.isupper() and "-" in token) or len(token) >= 8


def not_given(identifiers: Iterable[str], given: str) -> list[str]:
    """Letter case, separators and leading zeros aside. The digits of "ORD-8841" also count as "8841"."""
    doubtful = [each for each in identifiers if not stands_alone(each, given)]
    # A plain search rules most of these out far sooner than a pattern would.
    squeezed = _squeeze(given).replace("0", "") if doubtful else ""
    return [
        each
        for each in doubtful
        if _squeeze(each).replace("0", "") not in squeezed or not _respelled(each, given)
    ]


def _squeeze(text: str) -> str:
    return re.sub("[-_ #]", "", text).lower()


def _respelled(identifier: str, given: str) -> bool:
    characters = _squeeze(identifier)
    start = r"(?<!\d)" if characters[0].isdigit() else r"(?:(?<![A-Za-z])|(?<=\\[nt]))"
    end = r"(?![0-9])" if characters[-1].isdigit() else r"(?![A-Za-z0-9])"
    # Any number of zeros may pad each number in the id.
    parts = re.findall(r"\d+|\D", _PADDING.sub("", characters))
    spelled = ("(?:0[-_ ]?){0,12}" * part.isdigit() + "[-_ #]?".join(part) for part in parts)
    return bool(re.search(start + "[-_ #]?".join(spelled) + end, given, re.I))
