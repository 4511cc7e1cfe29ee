import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlens_otel import Run
from agentlens_otel.dialects import Reader
from agentlens_otel.evaluators import GroundedNumbers
from agentlens_otel.otlp.files import read_traces
from tests.dialects.builders import agent, asks_for, chat, run_of, said, tool
from tests.support.needs import shared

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
    "lakh": ("₹5 lakh", {"limit": 500000}, []),
    "crore for lakh": ("₹20 crore", "₹20 lakh", ["₹20 crore"]),
    "crore and lakh": ("Rs. 1 crore 20 lakh", "₹1.2 Cr", []),
    "magnitude lost": ("$20", "$20 million", ["$20"]),
    "magnitude in the source": ("$1,200,000", "revenue was 1.2 million", []),
    "man": ("3万5000円", 35000, []),
    "man of thousands": ("1億2千500万円", 125_000_000, []),
    "wrong man": ("35万円", "3万5000円", ["35万円"]),
    "won": ("5만 원", 50000, []),
    "won, with spaces": ("3만 5000원", 35000, []),
    "mil for millions": ("R$ 15 milhões", "R$ 15 mil", ["R$ 15 milhões"]),
    "mil in English": ("$15 million", "$15 mil", []),
    "a credit": ("$25 CR", 25, []),
    "mil": ("R$ 15 mil", 15000, []),
    "millions in words": ("2,5 Mio. € or 2,5 millions d'euros", 2_500_000, []),
    "wrong milliard": ("2,5 Mrd. €", "2,5 Mio. €", ["2,5 Mrd. €"]),
    "hours of the day": ("9am-10am, 10h30-11h30, 1st-15th, 100GB-200GB", "ok", []),
    "padded id": ("Ticket TK-0512", "TK-512", []),
    "id without its padding": ("Ticket TK-512", "TK-000512", []),
    "id with a zero more": ("Ticket TK-5120", "TK-512", ["TK-5120"]),
    "an example of an id": ("What is its id (e.g. AB-12345)?", "ok", []),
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


PRICES = [{"price": price} for price in (41.2, 53.75, 47.1, 62.35, 58.9, 44.65, 71.15, 66.8, 49.95, 74.6)]
WORKED_OUT = {
    "a difference among many": ("Swap them", PRICES, "$33.40 more", "$39.17 more"),
    "a week": ("For a week?", {"Speedy": 48.0, "Slow": 39.99}, "$336", "$346"),
    "a year": ("And per year?", {"monthly": 12.99}, "$155.88", "$158.88"),
    "two legs": ("Fare?", [{"economy": 119}, {"economy": 136}], "$255", "$265"),
    "a stay": ("From March 3 to March 8", {"price": 120}, "$600", "$610"),
    "a booked stay": ("Total?", {"in": "2026-03-03", "out": "2026-03-08", "price": 120}, "$600", "$610"),
    "a month of a year": ("Monthly?", {"price": 1200}, "$100", "$110"),
    "part of an hour": ("For 2.5 hours?", {"hourly": 40}, "$100", "$110"),
    "a share": ("Split it among 4", {"bill": 90.4}, "$22.60 each", "$26.20 each"),
    "a rate times a use": ("My bill?", {"kwh": 350, "unit": 0.12}, "$42", "$47"),
    "a table in millions": ("Sales?", "In millions: 20", "$20 million", "$27 million"),
    "a total of steps": (
        "3 days",
        {"a": 240, "b": 60},
        "$720 + $180 + $180 = $1,080",
        "$720 + $180 = $1,085",
    ),
}


@pytest.mark.parametrize(
    ("asked", "result", "right", "wrong"), [pytest.param(*row, id=name) for name, row in WORKED_OUT.items()]
)
def test_only_wrong_arithmetic_fails(asked, result, right, wrong):
    runs = [Run(asked, answer, tools=[{"name": "look_up", "result": result}]) for answer in (right, wrong)]

    assert [GroundedNumbers().evaluate(run).outcome == "fail" for run in runs] == [False, True]


REFUND = {"name": "look_up", "result": {"amount": 34.5}}
SAID = "The refund comes to $43.50."


@pytest.mark.parametrize(
    ("earlier", "tools", "outcome"),
    [
        pytest.param(("assistant", SAID), [REFUND], "fail", id="an earlier answer"),
        pytest.param(("user", f"For context:\n[billing] said: {SAID}"), [REFUND], "fail", id="relayed"),
        pytest.param(("tool", 'refund({"amount": 43.5}) -> ok'), [REFUND], "fail", id="earlier arguments"),
        pytest.param(("tool", 'refund({"id": 1}) -> 43.5'), [REFUND], "pass", id="an earlier result"),
        pytest.param(("assistant", SAID), [], "skipped", id="an answer whose look-up was not kept"),
    ],
)
def test_what_an_agent_wrote_grounds_nothing(earlier, tools, outcome):
    run = Run("How much?", SAID, tools, history=[{"role": earlier[0], "content": earlier[1]}])

    assert GroundedNumbers().evaluate(run).outcome == outcome


@pytest.mark.parametrize(("looked_up", "outcome"), [(34.5, "fail"), (43.5, "pass")])
def test_an_agent_that_is_a_tool_grounds_nothing(looked_up, outcome):
    run = run_of(
        agent("a"),
        chat("c1", "a", at=(1, 2), reply=[asks_for("billing", {})]),
        tool("t1", "a", at=(3, 50), called="billing", result=SAID),
        agent("b", "t1", at=(4, 49), called="billing"),
        tool("t2", "b", at=(5, 6), called="look_up", result={"amount": looked_up}),
        chat("c2", "b", at=(7, 8), reply=[said("assistant", SAID)]),
        chat("c3", "a", at=(60, 70), reply=[said("assistant", SAID)]),
    )

    assert GroundedNumbers().evaluate(run).outcome == outcome


def test_a_tool_that_asks_a_model_and_returns_data_is_a_source():
    run = run_of(
        agent("a"),
        tool("t", "a", at=(3, 50), called="query", result={"amount": 43.5}),
        chat("c1", "t", at=(7, 8), reply="SELECT amount FROM refunds LIMIT 1"),
        chat("c2", "a", at=(60, 70), reply=SAID),
    )

    assert GroundedNumbers().evaluate(run).outcome == "pass"


def test_a_reply_that_became_the_next_agents_instructions_grounds_nothing():
    sent = [said("system", f"Polish this draft: {SAID}"), said("user", "How much?")]
    run = run_of(
        agent("a"),
        tool("t", "a", at=(1, 2), called="look_up", result={"amount": 34.5}),
        chat("c1", "a", at=(3, 4), sent=sent[1:], reply=[said("assistant", SAID)]),
        chat("c2", "a", at=(5, 6), sent=sent, reply=[said("assistant", SAID)]),
    )

    assert (SAID in run.system, GroundedNumbers().evaluate(run).outcome) == (True, "fail")


@pytest.mark.parametrize(
    ("arguments", "error", "outcome"),
    [
        ({"id": "TK-7731"}, False, "skipped"),
        ({"id": "TK-7731"}, True, "fail"),
        ({"body": "See TK-7731"}, False, "fail"),
    ],
)
def test_an_id_that_a_tool_accepted_is_not_called_made_up(arguments, error, outcome):
    call = {"name": "t", "arguments": arguments, "result": "done", "error": error}

    assert GroundedNumbers().evaluate(Run("My ticket?", "It is TK-7731.", [call])).outcome == outcome


@pytest.mark.parametrize("kind", ["worked-out-amounts", "magnitude-words"])
def test_reported_answers(kind):
    for row in map(json.loads, shared(f"reported/{kind}/cases.jsonl").read_text().splitlines()):
        run = Run(row["input"], row["output"], row.get("tools", ()), row.get("context", ()))
        allowed = (
            {row["right"], "skipped"}
            if kind == "worked-out-amounts" and row["right"] == "pass"
            else {row["right"]}
        )

        assert GroundedNumbers().evaluate(run).outcome in allowed, row["id"]


def test_an_attachment_may_hold_the_amount():
    (trace,) = read_traces([str(shared("reported/attached-source/traces.jsonl"))])

    assert GroundedNumbers().evaluate(Reader().runs(trace)[0]).outcome in ("pass", "skipped")
    assert GroundedNumbers().evaluate(Run("[image]\nThe total?", "$240")).outcome == "skipped"


def test_results_past_the_limit_are_not_even_read():
    read = []

    class Result:
        def __str__(self):
            read.append(self)
            return "12.34, " * 60_000

    result = GroundedNumbers().evaluate(Run("q", "$7.25", [{"name": "t", "result": Result()}] * 20))

    # Once in the look for a plain copy, and once to find that there is too much.
    assert (result.outcome, "300,000 characters" in result.reason, len(read)) == ("skipped", True, 2)


def test_a_result_of_very_many_numbers_is_skipped():
    result = GroundedNumbers().evaluate(Run("q", "$7.25", context="12.34, " * 10_000))

    assert (result.outcome, "30,000 digits" in result.reason) == ("skipped", True)


def test_many_claims_in_much_text_are_skipped():
    result = GroundedNumbers().evaluate(Run("word " * 50_000, " ".join(f"${n}.25" for n in range(100))))

    assert (result.outcome, result.reason[:19]) == ("skipped", "too much to compare")


PIECES = [
    "万",
    " lakh",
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


@pytest.mark.parametrize(("answer", "value"), [("₹2 करोड़", 2 * 10**7), ("€3 milyar", 3 * 10**9)])
def test_magnitudes_in_hindi_and_turkish(answer, value):
    def passes(given):
        return GroundedNumbers().evaluate(Run("How much?", answer, context=(f"Revenue: {given}",))).passed

    assert passes(value)
    assert not passes(value * 7000)
