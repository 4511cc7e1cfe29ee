"""Money amounts: finding them in text, and reading their values."""

import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from agentlens_otel.evaluators.checks.magnitudes import GAP, MAGNITUDE, POWERS, UNSPACED

_CODES = "USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|SGD|HKD|KRW|AED"
_SYMBOLS = "[$€£¥￥₹₩₽₺₪]"
_NAMES = r"(?i:dollars?|euros?|yen|yuan|rupees?|francs?|pesos?|reais|kronor|kroner|kr|zł)"
_GROUPED = rf"\d{{1,3}}(?:(?:{GAP}|['\u2019])\d{{3}}){{1,5}}(?!\d)(?:[.,]\d{{1,2}}(?!\d))?"
PLAIN = r"\d{1,18}(?:[.,]\d{1,18}){0,6}(?!\d)"
NUMBER = rf"(?<!\d)(?:{_GROUPED}|{PLAIN})"
# "1.2 million", "1 crore 20 lakh", "3万5000".
_MAGNITUDES = (
    rf"{MAGNITUDE}(?:{GAP}?{PLAIN}{MAGNITUDE}){{0,4}}"
    r"(?:(?<=[\u3000-\ud7ff])(?:\d[\d,]{0,4}(?<!,)(?!\d)| \d[\d,]{0,4}(?= ?원)))?"
)
_FIGURE = rf"(?>{NUMBER}(?:{_MAGNITUDES})?)"
_SCALED = re.compile(rf"(?=\d)(?>{NUMBER}){_MAGNITUDES}")
_TERM = re.compile(rf"({NUMBER})({MAGNITUDE})?")
_LARGE_UNIT = re.compile(rf"(?![百千백천])(?:{UNSPACED})")
_MONEY = re.compile(
    # Looking at one character first saves trying every currency at every letter.
    rf"(?=[\dA-Z{_SYMBOLS[1:]})(?:"
    # What follows rules out the dollar signs of LaTeX: $2x$, $10^3$, $5$.
    rf"(?:{_SYMBOLS}|\b(?:{_CODES}|Rs\.?|R\$)){GAP}?[*_]{{0,2}}-?(?P<after>{_FIGURE})"
    rf"(?![$^\\]|[a-z]\b|[^$\n]{{0,30}}[=^\\][^$\n]{{0,30}}\S\$(?!\d))"
    rf"|(?<![A-Za-z0-9$.,])(?P<before>{_FIGURE})[*_]{{0,2}}(?:(?<=[^\W\d])\.?(?: de| di| d['\u2019])?)?"
    rf"(?:{GAP}?(?:(?:{_CODES}|{_NAMES})\b|[€£₹₽])(?!{GAP}?\d+[.,]\d\d\b|\d)"
    rf"|{GAP}\$(?![\w\\({{]|{GAP}\d)|{GAP}?[円元원]))"
)
_ENGLISH_SYMBOL = re.compile(r"(?<!R)[$£]\Z")
_HEDGE = re.compile(
    r"(?i)(?:\b(?:about|around|roughly|approx\w*\.?|nearly|almost|just over|just under)|[~≈])\W{0,3}$"
)
_JOINED_BEFORE = re.compile(r"[A-Za-z0-9]\Z|\d[.,]\Z")
_JOINED_AFTER = re.compile(r"[A-Za-z0-9]|[.,]\d")
_NOT_A_DIGIT = re.compile(r"\D")
_CENT = Decimal("0.01")


class Amount(NamedTuple):
    """A sum of money in a text, with each value that it may stand for."""

    text: str
    # "1,250" is 1250 in one country and 1.25 in another.
    readings: frozenset[Decimal]
    # How far a rounded figure, such as "$1.2 million" or "about $35", may be from its source.
    slack: Decimal
    # The number without its magnitude word, if it has one.
    bare: frozenset[Decimal]
    start: int
    end: int


def readings(number: str) -> set[Decimal]:
    if number.isdecimal():
        return {Decimal(number)}
    groups = _NOT_A_DIGIT.split(number)
    *whole, last = groups
    found = set()
    grouped = len(groups[0]) <= 3 and int(groups[0]) > 0 and all(len(group) in (2, 3) for group in whole[1:])
    marks = _NOT_A_DIGIT.findall(number)
    if not whole or (grouped and len(last) == 3 and len(set(marks)) == 1):
        found.add(Decimal("".join(groups)))
    if whole and marks[-1] in ".," and marks[-1] not in marks[:-1] and (grouped or len(whole) == 1):
        found.add(Decimal(f"{''.join(whole)}.{last}"))
    # Prices seldom have three decimals, so after a comma those are thousands.
    return {max(found)} if len(found) == 2 and marks[-1] == "," else found


def to_cents(value: Decimal) -> Decimal:
    return value.quantize(_CENT, ROUND_HALF_UP) if value.adjusted() < 20 else value


def _value(figure: str, lead: str) -> tuple[set[Decimal], Decimal]:
    """The readings of a number with its magnitude words, and how far rounding may have moved it."""
    terms = [(readings(number), word.strip().lower()) for number, word in _TERM.findall(figure)]
    if not all(values for values, _ in terms):
        return set(), Decimal(0)
    last, word = terms[-1]
    # "mil" is a thousand in Spanish and Portuguese, but after a plain $ or £ it may be English for million.
    powers = [3, 6] if word == "mil" and _ENGLISH_SYMBOL.search(lead) else [POWERS.get(word, 0)]
    places = int(min(last).as_tuple().exponent)
    slack = Decimal(5).scaleb(min(powers) + places - 1) if word else Decimal(0)
    if len(terms) == 1:
        return {value.scaleb(power) for value in last for power in powers}, slack
    total = group = Decimal(0)
    for values, word in terms:
        power = POWERS.get(word, 0)
        if _LARGE_UNIT.match(word):
            # In 2千500万, the large unit multiplies the small ones before it.
            total, group = total + (group + min(values)).scaleb(power), Decimal(0)
        else:
            group += min(values).scaleb(power)
    return {total + group}, slack


def amounts_in(text: str) -> Iterator[Amount]:
    """The numbers that stand beside a currency."""
    for found in _MONEY.finditer(text):
        figure = found["after"] or found["before"]
        values, slack = _value(figure, found[0].partition(figure)[0])
        if found["after"] and " " in figure and not slack:
            # "$34 100 times" is not 34,100.
            values |= readings(figure.split(" ")[0])
        if not values:
            continue
        # "$2 million" may be a rounded figure, or the 2 of a table whose heading says "millions".
        bare = readings(_TERM.findall(figure)[0][0]) if slack else ()
        if _HEDGE.search(text, max(found.start() - 20, 0), found.start()):
            slack = max(slack, min(values) / 20)
        yield Amount(
            found[0].replace("*", "").strip(), frozenset(values), slack, frozenset(bare), *found.span()
        )


def written_out(text: str) -> str:
    """The text with "20 lakh" as "2000000.00", so that its 20 cannot pass for another amount."""

    def digits(found: re.Match[str]) -> str:
        values = [
            f"{value:.2f}"
            for value in sorted(_value(found[0], text[max(found.start() - 2, 0) : found.start()])[0])
        ]
        # A single letter may be a unit, or the end of an id.
        return "; ".join([*values, found[0]] if not values or re.search(r"\d[A-Za-z]$", found[0]) else values)

    return _SCALED.sub(digits, text)


def spelled_in(amount: Amount, text: str) -> Decimal | None:
    """The reading of the amount that the text has as a plain number."""
    for value in amount.readings:
        shortest = f"{value.normalize():f}"
        # A program writes a whole float as 34.0.
        spellings = {f"{value:f}", shortest, shortest if "." in shortest else f"{shortest}.0"}
        if not value or any(stands_alone(spelling, text) for spelling in spellings):
            return value
    return None


def stands_alone(word: str, text: str) -> bool:
    """Whether the text has this number or id, other than as part of a longer one."""
    if (start := text.find(word)) < 0:
        return False
    end = start + len(word)
    if not _JOINED_BEFORE.search(text[max(start - 2, 0) : start]) and not _JOINED_AFTER.match(text, end):
        return True
    escaped = re.escape(word)
    # The word comes first, because a pattern that starts with plain text is searched for far sooner.
    pattern = rf"{escaped}(?![A-Za-z0-9]|[.,]\d)(?<![A-Za-z0-9]{escaped})(?<!\d[.,]{escaped})"
    return bool(re.search(pattern, text))
