"""Money amounts: finding them in text, and telling whether one follows from others."""

import re
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

_CODES = "USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|SGD|HKD|KRW|AED"
_SYMBOLS = "[$€£¥￥₹₩₽₺₪]"
_NAMES = r"(?i:dollars?|euros?|yen|yuan|rupees?|francs?|pesos?|reais|kronor|kroner|kr|zł)"
_GAP = r"[ \u00a0\u202f]"
_GROUPED = rf"\d{{1,3}}(?:(?:{_GAP}|['\u2019])\d{{3}}){{1,5}}(?!\d)(?:[.,]\d{{1,2}}(?!\d))?"
_PLAIN = r"\d{1,18}(?:[.,]\d{1,18}){0,6}(?!\d)"
_NUMBER = rf"(?<!\d)(?:{_GROUPED}|{_PLAIN})"
_SCALES = {
    "k": 3,
    "thousand": 3,
    "m": 6,
    "mn": 6,
    "million": 6,
    "b": 9,
    "bn": 9,
    "billion": 9,
    "trillion": 12,
}
_SCALE = rf"(?i:(?:k|mn?|bn?|{_GAP}(?:thousand|million|billion|trillion|bn))\b)"
_MONEY = re.compile(
    # What follows rules out the dollar signs of LaTeX: $2x$, $10^3$, $5$.
    rf"(?:{_SYMBOLS}|\b(?:{_CODES}|Rs\.?)){_GAP}?[*_]{{0,2}}-?(?P<after>(?>{_NUMBER}))(?P<scale>{_SCALE})?"
    rf"(?![$^\\]|[a-z]\b|[^$\n]{{0,30}}[=^\\][^$\n]{{0,30}}\S\$(?!\d))"
    rf"|(?<![A-Za-z0-9$.,])(?P<before>{_NUMBER})(?P<scale_before>{_SCALE})?[*_]{{0,2}}"
    rf"(?:{_GAP}?(?:(?:{_CODES}|{_NAMES})\b|[€£₹₽])(?!{_GAP}?\d+[.,]\d\d\b|\d)|{_GAP}\$(?![\w\\({{]|{_GAP}\d)|[円元])"
)
_HEDGE = re.compile(
    r"(?i)(?:\b(?:about|around|roughly|approx\w*\.?|nearly|almost|just over|just under)|[~≈])\W{0,3}$"
)
_ANY_NUMBER = re.compile(_NUMBER)
_PLAIN_NUMBER = re.compile(rf"(?<!\d){_PLAIN}")
_KEY_END = r"""\w{0,30}\\?["']?\s?[:=]\s?\\?["']?-?"""
_PRICE_FIELD = re.compile(
    rf"(?i)(?:price|amount|total|cost|fee|tax|shipping|discount|balance|refund|charge|rate|usd|eur)"
    rf"(?!\w{{0,30}}id\b){_KEY_END}({_PLAIN})"
)
_TWO_DECIMALS = re.compile(r"(?<![\d.,])\d{1,9}\.\d\d(?![\d%]|\.\d)")
_CENTS = re.compile(rf"(?i)(?:cents|minor|pence){_KEY_END}(\d{{1,18}})|\b(\d{{1,18}}) ?(?:cents|pence)\b")
_QUANTITY_FIELD = re.compile(rf"(?i)(?:quantity|qty|count|nights|units|seats|months){_KEY_END}(\d{{1,4}})\b")
_COUNT_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNTS = {word: count for count, word in enumerate(_COUNT_WORDS, 2)} | {"both": 2, "twice": 2}
_QUANTITY = re.compile(
    rf"(?i)(?<![\w.,:/$€£#\u2013-])(\d{{1,3}}|{'|'.join(_COUNTS)})(?= ?[x\u00d7]| [^\W\d]|\?)"
)
_PERCENT = re.compile(r"(?<![\d.])(\d{1,2}(?:\.\d{1,3})?) ?(?:%|percent)")
_RATE_FIELD = re.compile(rf"(?i)(?:rate|percent|pct){_KEY_END}(\d{{1,2}}(?:\.\d{{1,6}})?)\b")
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
# Among many amounts, some sum lands on almost any figure by chance.
_MAX_OPERANDS = 8
_CENT = Decimal("0.01")


class Amount(NamedTuple):
    text: str
    # "1,250" is 1250 in one country and 1.25 in another.
    readings: frozenset[Decimal]
    # How far a rounded figure, such as "$1.2 million" or "about $35", may be from its source.
    slack: Decimal
    start: int
    end: int


def _readings(number: str) -> set[Decimal]:
    groups = re.split(r"\D", number)
    *whole, last = groups
    found = set()
    grouped = len(groups[0]) <= 3 and int(groups[0]) > 0 and all(len(group) in (2, 3) for group in whole[1:])
    marks = re.findall(r"\D", number)
    if not whole or (grouped and len(last) == 3 and len(set(marks)) == 1):
        found.add(Decimal("".join(groups)))
    if whole and marks[-1] in ".," and marks[-1] not in marks[:-1] and (grouped or len(whole) == 1):
        found.add(Decimal(f"{''.join(whole)}.{last}"))
    # Prices seldom have three decimals, so after a comma those are thousands.
    return {max(found)} if len(found) == 2 and marks[-1] == "," else found


def _to_cents(value: Decimal) -> Decimal:
    return value.quantize(_CENT, ROUND_HALF_UP) if value.adjusted() < 20 else value


def amounts_in(text: str) -> Iterator[Amount]:
    """The numbers that stand beside a currency."""
    for found in _MONEY.finditer(text):
        number, scale = found["after"] or found["before"], found["scale"] or found["scale_before"]
        power = _SCALES[scale.strip().lower()] if scale else 0
        # "$34 100 times" is not 34,100.
        first = _readings(number.split(" ")[0]) if found["after"] else set()
        readings = {value.scaleb(power) for value in _readings(number) | first}
        if not readings:
            continue
        slack = Decimal(0)
        if scale:
            slack = Decimal(5).scaleb(int(min(readings).as_tuple().exponent) - 1)
        if _HEDGE.search(text, max(found.start() - 20, 0), found.start()):
            slack = max(slack, min(readings) / 20)
        yield Amount(found[0].replace("*", "").strip(), frozenset(readings), slack, *found.span())


class Ledger:
    """The numbers that an agent was given, and what simple arithmetic makes of its amounts."""

    def __init__(self, given: str, request: str, answer: str) -> None:
        self._given, self._conversation = given, f"{request}\n{answer}"

    def unexplained(self, amounts: Iterable[Amount]) -> list[Amount]:
        shown: set[Decimal] = set()
        doubtful = []
        for amount in amounts:
            if values := self._stated(amount):
                shown |= values
            else:
                doubtful.append(amount)
        # Working that the answer shows counts: a subtotal that holds up may be part of the total.
        while doubtful:
            derived = self._derived(shown)
            explained = [amount for amount in doubtful if _matching(amount, derived)]
            if not explained or len(shown) > _MAX_OPERANDS:
                return [amount for amount in doubtful if amount not in explained]
            shown.update(min(amount.readings) for amount in explained)
            doubtful = [amount for amount in doubtful if amount not in explained]
        return []

    def _stated(self, amount: Amount) -> set[Decimal]:
        # Reading every number of a long tool result is slow, and most amounts are copied as they stand.
        for value in amount.readings:
            spellings = {f"{value:f}", f"{value.normalize():f}"}
            if not value or any(stands_alone(spelling, self._given) for spelling in spellings):
                return {value}
        return _matching(amount, self._numbers if not amount.slack else self._numbers | self._prices)

    @cached_property
    def _numbers(self) -> set[Decimal]:
        found = set(self._prices)
        for number in {*_ANY_NUMBER.findall(self._given), *_PLAIN_NUMBER.findall(self._given)}:
            # What is no number as a whole may be a row of comma-separated ones.
            found |= _readings(number) or {value for cell in number.split(",") for value in _readings(cell)}
            if re.fullmatch(r"\d+,\d+\.\d+", number) and not re.search(r",\d{3}\.", number):
                found.update(map(Decimal, number.split(",")))
        return found | set(map(_to_cents, found))

    @cached_property
    def _prices(self) -> set[Decimal]:
        return _prices_in(self._given)

    @cached_property
    def _factors(self) -> set[Decimal]:
        """What an amount may be multiplied by: a quantity, or a percentage of it, added or taken off."""
        counts = [*_QUANTITY_FIELD.findall(self._given), *_QUANTITY.findall(self._conversation)]
        quantities = {Decimal(_COUNTS.get(count.lower(), count)) for count in counts}
        rates = {Decimal(each) / 100 for each in _PERCENT.findall(f"{self._given}\n{self._conversation}")}
        for rate in map(Decimal, _RATE_FIELD.findall(self._given)):
            rates.add(rate if rate < 1 else rate / 100)
        shares = {share for rate in sorted(rates)[:_MAX_OPERANDS] for share in (rate, 1 + rate, 1 - rate)}
        return set(sorted(quantities)[:_MAX_OPERANDS]) | shares

    @cached_property
    def _line_totals(self) -> list[Decimal]:
        """Price times quantity, for each JSON object that has one price."""
        totals = []
        for item in _FLAT_OBJECT.findall(self._given):
            if len(prices := _prices_in(item)) == 1:
                quantity = _QUANTITY_FIELD.search(item)
                totals.append(prices.pop() * int(quantity[1] if quantity else 1))
        return totals

    def _derived(self, shown: set[Decimal]) -> set[Decimal]:
        operands = shown | self._prices if len(self._prices) <= _MAX_OPERANDS else shown
        operands = set(sorted(operands)[: 2 * _MAX_OPERANDS])
        totals = {sum(each, Decimal(0)) for each in (self._prices, shown, self._line_totals)}
        results = {*totals, *self._line_totals}
        results.update(
            one + other for one, other in product([sum(self._line_totals)], operands - {*self._line_totals})
        )
        for one, other in combinations(operands, 2):
            results.update((one + other, abs(one - other)))
        results.update(sum(three, Decimal(0)) for three in combinations(shown & operands, 3))
        results.update(amount * factor for amount, factor in product(operands | totals, self._factors))
        return set(map(_to_cents, results))


def _prices_in(text: str) -> set[Decimal]:
    in_cents = {Decimal(field or spelled) for field, spelled in _CENTS.findall(text)}
    numbers = {*_PRICE_FIELD.findall(text), *_TWO_DECIMALS.findall(text)}
    prices = {value for number in numbers for value in _readings(number)} - in_cents
    prices.update(value for amount in amounts_in(text) for value in amount.readings)
    return (prices | {value / 100 for value in in_cents}) - {Decimal(0)}


def _matching(amount: Amount, known: set[Decimal]) -> set[Decimal]:
    if not amount.slack:
        return known & amount.readings
    return {own for own in amount.readings if any(abs(own - value) <= amount.slack for value in known)}


def stands_alone(word: str, text: str) -> bool:
    """Whether the text has this number or id, other than as part of a longer one."""
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        before, after = text[max(start - 2, 0) : start], text[end : end + 2]
        if not re.search(r"[A-Za-z0-9]$|\d[.,]$", before) and not re.match(r"[A-Za-z0-9]|[.,]\d", after):
            return True
        start = text.find(word, end)
    return False
