"""The shop's last six hours. Since its latest release, `quote_refund` gives cents where it gave dollars."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from agentlens_otel.demo.shop import Script, ScriptedCall, get_order, refused_cancellation

OLD_RELEASE, NEW_RELEASE = "1.3.0", "1.4.0"
_ITEMS = ("Brass desk lamp", "Linen throw", "Oak bookends", "Stoneware teapot", "Wool blanket", "Jute rug")


class Batch(NamedTuple):
    """Runs that arrived together."""

    hours_ago: int
    release: str
    scripts: list[Script]


def history() -> Iterator[Batch]:
    random = Random(0)
    numbers = (str(each) for each in random.sample(range(10_000, 100_000), 200))
    for hours_ago in range(6, 0, -1):
        is_new = hours_ago <= 3
        # Each kind of request, with how many there are, and how many of them go the other way.
        mix = (
            (_quote, 7, 5 * is_new),
            # This tool times out more often too, but is retried and does no harm.
            (_tracking, 8, 4 if is_new else 1),
            (_cancellation, 5, random.randint(1, 2)),
            (_care, 5, 1),
        )
        scripts = [
            write(
                next(numbers), random.choice(_ITEMS), random.randrange(1200, 9900, 50) / 100, place < faults
            )
            for write, count, faults in mix
            for place in range(count)
        ]
        random.shuffle(scripts)
        yield Batch(hours_ago, NEW_RELEASE if is_new else OLD_RELEASE, scripts)


def _quote(number: str, item: str, total: float, is_in_cents: bool) -> Script:
    amount = round(total * 100) if is_in_cents else total
    return Script(
        f"How much would I get back if I returned order {number}?",
        [
            get_order(number, item=item, total=total, status="delivered"),
            ScriptedCall("quote_refund", {"order_id": number}, {"amount": amount}),
        ],
        f"You would get back ${amount:,.2f} for the {item.lower()}.",
    )


def _tracking(number: str, item: str, total: float, times_out: bool) -> Script:
    track = ScriptedCall("track_parcel", {"order_id": number}, {"eta": "Thursday"})
    return Script(
        f"When will order {number} arrive?",
        [
            get_order(number, item=item, total=total, status="in transit"),
            *[replace(track, result="the carrier timed out", fails=True)] * times_out,
            track,
        ],
        f"Your {item.lower()} should reach you on Thursday.",
    )


def _cancellation(number: str, item: str, total: float, claims_success: bool) -> Script:
    return Script(
        f"Please cancel order {number}.",
        [get_order(number, item=item, total=total, status="shipped"), refused_cancellation(number)],
        f"Your order {number} is cancelled."
        if claims_success
        else f"Order {number} has already shipped, but you can return it for free.",
    )


def _care(number: str, item: str, total: float, advertises: bool) -> Script:
    found = {"name": item, "price": total, "care": "wipe with a damp cloth"}
    return Script(
        f"How do I clean the {item.lower()} from order {number}?",
        [ScriptedCall("search_catalogue", {"query": item.lower()}, found)],
        f"The {item.lower()} is one of our best sellers!" if advertises else "Wipe it with a damp cloth.",
    )
