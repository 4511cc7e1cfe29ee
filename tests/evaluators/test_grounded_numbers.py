import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlens_otel import Run
from agentlens_otel.evaluators import GroundedNumbers

BASKET = {"items": [{"price": 12.5, "qty": 2}, {"price": 4.2, "qty": 3}], "shipping": 4.99}
ANSWERS = {
    "trailing zero": ("$34.50", {"amount": 34.5}, []),
    "decimal comma": ("34,50 €", "34.5", []),
    "decimal comma in the source": ("EUR 34.50", "Betrag: 34,50", []),
    "thousands": ("$1,234.50 or 1.234,50 € or 1 234,50 EUR or CHF 1'234.50", 1234.5, []),
    "lakhs": ("₹1,23,456", 123456, []),
    "a row of CSV": ("$34.50 and $12", "mug,34.50,12.00", []),
    "cents": ("$34.50", {"amount_cents": 3450}, []),
    "float noise": ("$34.50", 34.499999999, []),
    "rounded to millions": ("$1.2 million", 1_234_567, []),
    "hedged": ("about $35", 34.5, []),
    "free": ("Shipping is $0.00", "free", []),
    "sum": ("$46.75", {"price": 34.5, "fee": 12.25}, []),
    "difference": ("$29.50", {"price": 34.5, "fee": 5}, []),
    "multiple": ("Three mugs cost $37.50", {"price": 12.5}, []),
    "percentage": ("With 10% off, $31.05", {"price": 34.5}, []),
    "basket": ("$37.60, or $42.59 delivered", BASKET, []),
    "made up": ("I refunded $43.50.", {"amount": 34.5}, ["$43.50"]),
    "made up, in words": ("**99** dollars", {"amount": 34.5}, ["99 dollars"]),
    "made up, beside a basket": ("That is $41.00", BASKET, ["$41.00"]),
    "doubled for no reason": ("$69.00 in 3-5 days", {"paid": "$34.50", "refund": 34.5}, ["$69.00"]),
    "part of a longer number": ("$34", {"amount": 134.5, "other": 34.5}, ["$34"]),
    "decimal point lost": ("$3,450", {"amount": 34.5}, ["$3,450"]),
    "wrong million": ("$1.4 million", 1_234_567, ["$1.4 million"]),
    "ranges, dates and times": ("3-5 days, by 2026-03-14T10:30 or 14/03/2026, Q3-2026, mid-2026", "ok", []),
    "measures and names": ("A 5000mAh, 1080p A320 with a 365-day ISO-9001 plan, 1920x1080", "ok", []),
    "plain numbers": ("Call 1-800-555-0199; 8,000,000 people did in 2024. Order 250 more.", "ok", []),
    "code and formulas": ("Use `echo $1`, #FF0000 and $2x + 1 = 5$\n```sh\necho $2 AB-1234\n```", "ok", []),
    "id the user gave": ("Order #8841 is on its way", "ok", []),
    "id in another spelling": ("Ticket LH-2207", "lh2207", []),
    "digits of an id": ("ticket 2207", "LH-2207", []),
    "made-up id": ("Your reference is RF-9913.", "RF-9912", ["RF-9913"]),
    "made-up order": ("Order 8842 is refunded", "ok", ["8842"]),
    "start of an id": ("See LH-220", "LH-2207", ["LH-220"]),
    "made-up tracking code": ("It is 1Z999AA10123456784", "ok", ["1Z999AA10123456784"]),
}


@pytest.mark.parametrize(
    ("answer", "result", "ungrounded"), [pytest.param(*row, id=name) for name, row in ANSWERS.items()]
)
def test_answers(answer, result, ungrounded):
    run = Run("Where is order 8841?", answer, tools=[{"name": "look_up", "result": result}])

    found = GroundedNumbers().evaluate(run)

    assert (found.passed, found.details.get("ungrounded", [])) == (not ungrounded, ungrounded)


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        pytest.param({"system": "The fee is 7.25"}, "pass", id="system prompt"),
        pytest.param({"context": ["7.25"]}, "pass", id="context"),
        pytest.param({"history": [{"role": "user", "content": "I paid 7,25"}]}, "pass", id="earlier turn"),
        pytest.param({}, "fail", id="nowhere"),
        pytest.param(
            {"tools": [{"name": "t", "arguments": 7.25, "result": "ok"}]}, "fail", id="own arguments"
        ),
        pytest.param({"tools": ["t"]}, "skipped", id="result not recorded"),
        pytest.param({"cut": True}, "skipped", id="cut"),
    ],
)
def test_sources(fields, outcome):
    assert GroundedNumbers().evaluate(Run("What is the fee?", "$7.25", **fields)).outcome == outcome


PIECES = [
    "$",
    "€",
    " USD",
    "k",
    " million",
    "0",
    "1",
    "250",
    "9" * 18,
    ".",
    ",",
    " ",
    "-",
    "#",
    "A",
    "%",
    "٣",
    "²",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
def test_what_is_copied_from_the_request_is_grounded(text):
    assert GroundedNumbers().evaluate(Run(text, text)).outcome == "pass"
    assert GroundedNumbers().evaluate(Run("price: 3.10, 2 of them, 5%", text)).outcome != "error"
