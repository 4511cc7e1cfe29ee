"""Telling whether an amount is among given numbers, or follows from them by simple arithmetic."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import combinations, product

from agentlens_otel.evaluators.checks.amounts import (
    NUMBER,
    PLAIN,
    Amount,
    amounts_in,
    readings,
    spelled_in,
    to_cents,
    written_out,
)
from agentlens_otel.evaluators.checks.arithmetic import Arithmetic
from agentlens_otel.evaluators.checks.magnitudes import MENTION

_ANY_NUMBER = re.compile(rf"(?=\d){NUMBER}")
_PLAIN_NUMBER = re.compile(rf"(?=\d)(?<!\d){PLAIN}")
_KEY_END = r"""\w{0,30}\\?["']?\s?[:=]\s?\\?["']?-?"""
# Fields are searched for in lower-cased text, which is several times quicker than ignoring case.
_PRICE_FIELD = re.compile(
    rf"(?:price|amount|total|cost|fee|tax|shipping|discount|balance|refund|charge|rate|usd|eur)"
    rf"(?!\w{{0,30}}id\b){_KEY_END}({PLAIN})"
)
_TWO_DECIMALS = re.compile(r"\d(?<![\d.,]\d)\d{0,8}\.\d\d(?![\d%]|\.\d)")
_CENTS = re.compile(rf"(?:cents|minor|pence){_KEY_END}(\d{{1,18}})|\b(\d{{1,18}}) ?(?:cents|pence)\b")
_QUANTITY_FIELD = re.compile(
    rf"(?:quantity|qty|count|nights|days|hours|units|seats|months){_KEY_END}(\d{{1,4}})\b"
)
_COUNT_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNTS = {word: count for count, word in enumerate(_COUNT_WORDS, 2)} | {"both": 2, "twice": 2}
_QUANTITY = re.compile(
    rf"(?i)(?<![\w.,:/$€£#\u2013-])(\d{{1,3}}|{'|'.join(_COUNTS)})(?= ?[x\u00d7]|[ -][^\W\d]|\?)"
)
# Any small number in the conversation may be a count, though not one in a range, date, time or amount.
_LOOSE_COUNT = re.compile(
    r"(?<![\d.,:/$€£#\u2013-])(?<![A-Za-z_]{2})\d{1,3}(?![\d%]|[.,:/\u2013-]\d|\.\s+[*A-Z])"
)
_PERIODS = {
    r"week|semaine|semana|woche|settiman|週|周": (5, 7),
    r"fortnight": (14,),
    r"month|\bmois\b|\bmes\b|monat": (12, 30, 31),
    r"quarter": (3,),
    r"year|annu|\baño|jahr|jährl": (12, 52, 365),
    r"dozen": (12,),
    r"half|double|round.?trip|couple|\bpair|each way|\btwo\b|\bdos\b|\bdeux\b|\bzwei\b": (2,),
}
# A number that is a field's value, or has decimals, may be a price whatever the field is called.
_FIELD = re.compile(
    r"""(?<![\d])[:=|]\s?\\?["']?-?(\d{1,7}(?:\.\d{1,6})?)(?![\w:/%-]|\.\d)|(?<![\w.,])(\d{1,7}\.\d{1,6})(?![\w%]|\.\d)"""
)
_FRACTION = re.compile(r"(?<![\d.,$€£])\d{1,2}\.\d(?= ?(?:hours?|hrs?|days?|kg|lbs?|gb|km|miles?)\b)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAY_RANGE = re.compile(r"\b(\d\d?)(?:st|nd|rd|th)? (?:to|until|through) (?:[a-z]{3,9} )?(\d\d?)(?![\d:])")
_LIST = re.compile(r"\[(?:\s*\{[^][{}]*\}\s*,?){2,9}\s*\]")
_PERCENT = re.compile(r"(\d(?<![\d.]\d)\d?(?:\.\d{1,3})?) ?(?:%|percent)")
_RATE_FIELD = re.compile(rf"(?:rate|percent|pct){_KEY_END}(\d{{1,2}}(?:\.\d{{1,6}})?)\b")
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
# Among many amounts, some sum lands on almost any figure by chance.
_MAX_OPERANDS = 8


class KnownNumbers:
    """The numbers that an agent was given, and what simple arithmetic makes of its amounts."""

    def __init__(self, given: str, conversation: str) -> None:
        self._conversation = conversation
        self._given = written_out(given)

    def states(self, amount: Amount) -> bool:
        return bool(self._stated(amount))

    @property
    def has_figures(self) -> bool:
        return bool(self._operands)

    def unreachable(self, doubtful: list[Amount], working: list[Amount], talk: str) -> list[Amount]:
        """Those of `doubtful` that longer arithmetic does not reach either.

        `working` has the amounts that the agent wrote down, and `talk` the words that may hold a count.
        """
        talk = talk.lower()
        counts = {int(each) for each in _LOOSE_COUNT.findall(talk)}
        counts.update(count for word, count in _COUNTS.items() if re.search(rf"\b{word}\b", talk))
        counts.update(count for words, each in _PERIODS.items() if re.search(words, talk) for count in each)
        # The length of a list is a count too, as with the travellers on a booking.
        counts.update(each.count("{") for each in _LIST.findall(self._given))
        counts.update(_days_between(talk, self._given))
        factors = {*map(Decimal, counts), *map(Decimal, _FRACTION.findall(talk)), *self._factors} - {
            Decimal(0),
            Decimal(1),
        }
        arithmetic = Arithmetic(self._operands, factors, self._line_totals)
        # A rounded figure may also be the bare number of a table whose heading gives the magnitude.
        tabled = self._numbers if MENTION.search(self._given) else set()
        sound = {amount for amount in working if amount.bare & tabled or self.states(amount)}
        reached = arithmetic.reached(working, sound)
        return [amount for amount in doubtful if amount not in reached]

    @cached_property
    def _operands(self) -> set[Decimal]:
        fields = {field or decimal for field, decimal in _FIELD.findall(self._given)}
        # A small whole number is more often a count than a price.
        return self._prices | {Decimal(each) for each in fields if "." in each or int(each) > 9}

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
        if (value := spelled_in(amount, self._given)) is not None:
            return {value}
        return _matching(amount, self._numbers if not amount.slack else self._numbers | self._prices)

    @cached_property
    def _numbers(self) -> set[Decimal]:
        found = set(self._prices)
        for number in {*_ANY_NUMBER.findall(self._given), *_PLAIN_NUMBER.findall(self._given)}:
            # What is no number as a whole may be a row of comma-separated ones.
            found |= readings(number) or {value for cell in number.split(",") for value in readings(cell)}
            if re.fullmatch(r"\d+,\d+\.\d+", number) and not re.search(r",\d{3}\.", number):
                found.update(map(Decimal, number.split(",")))
        return found | set(map(to_cents, found))

    @cached_property
    def _prices(self) -> set[Decimal]:
        return _prices_in(self._given)

    @cached_property
    def _factors(self) -> set[Decimal]:
        """What an amount may be multiplied by: a quantity, or a percentage of it, added or taken off."""
        counts = [*_QUANTITY_FIELD.findall(self._given.lower()), *_QUANTITY.findall(self._conversation)]
        quantities = {Decimal(_COUNTS.get(count.lower(), count)) for count in counts}
        rates = {Decimal(each) / 100 for each in _PERCENT.findall(f"{self._given}\n{self._conversation}")}
        for rate in map(Decimal, _RATE_FIELD.findall(self._given.lower())):
            rates.add(rate if rate < 1 else rate / 100)
        shares = {share for rate in sorted(rates)[:_MAX_OPERANDS] for share in (rate, 1 + rate, 1 - rate)}
        return set(sorted(quantities)[:_MAX_OPERANDS]) | shares

    @cached_property
    def _line_totals(self) -> list[Decimal]:
        """Price times quantity, for each JSON object that has one price."""
        totals = []
        for item in _FLAT_OBJECT.findall(self._given):
            if len(prices := _prices_in(item)) == 1:
                quantity = _QUANTITY_FIELD.search(item.lower())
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
        return set(map(to_cents, results))


def _days_between(talk: str, given: str) -> set[int]:
    """The length of a stay or a rental, counted in nights and in days."""
    nights = {int(last) - int(first) for first, last in _DAY_RANGE.findall(talk)}
    if len(written := set(_DATE.findall(f"{talk}\n{given}"))) <= 3:
        with suppress(ValueError):
            dates = sorted(map(date.fromisoformat, written))
            nights.update((last - first).days for first, last in combinations(dates, 2))
    return {count + extra for count in nights if count > 0 for extra in (0, 1)}


def _prices_in(text: str) -> set[Decimal]:
    lower = text.lower()
    counted = _CENTS.findall(lower) if "cents" in lower or "minor" in lower or "pence" in lower else ()
    in_cents = {Decimal(field or spelled) for field, spelled in counted}
    numbers = {*_PRICE_FIELD.findall(lower), *_TWO_DECIMALS.findall(text)}
    prices = {value for number in numbers for value in readings(number)} - in_cents
    prices.update(value for amount in amounts_in(text) for value in amount.readings)
    return (prices | {value / 100 for value in in_cents}) - {Decimal(0)}


def _matching(amount: Amount, known: set[Decimal]) -> set[Decimal]:
    if not amount.slack:
        return known & amount.readings
    bounds = {own: (own - amount.slack, own + amount.slack) for own in amount.readings}
    return {own for own, (low, high) in bounds.items() if any(low <= value <= high for value in known)}
