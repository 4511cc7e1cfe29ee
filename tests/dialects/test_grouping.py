import pytest

from tests.dialects.builders import ANSWER, QUESTION, agent, asks_for, chat, run_of, runs_of, span, tool


def turn(name, parent, start, called="ferries", **said):
    return [
        agent(name, parent, (start, start + 9), called),
        chat(f"{name}m", name, (start + 1, start + 2), **said),
    ]


HANDOFF = asks_for("transfer_to_ferries", {})


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        pytest.param([span("health")], {}, id="health check"),
        pytest.param([span("s", attributes={"gen_ai.operation.name": "create_agent"})], {}, id="set-up"),
        pytest.param([span("s", attributes={"gen_ai.operation.name": "embeddings"})], {}, id="embedding"),
        pytest.param([chat("m")], {"m": "m"}, id="lone model call"),
        pytest.param(
            [span("root"), chat("m", "root"), span("db", "root", (50, 60))],
            {"root": "root m db"},
            id="plain root",
        ),
        pytest.param(
            [span("root"), *turn("a", "root", 10), span("db", "a", (15, 16))],
            {"a": "a am db"},
            id="an agent's ancestors stay out",
        ),
        pytest.param([agent("a"), *turn("b", "a", 10, "sub")], {"a": "a b bm"}, id="sub-agent"),
        pytest.param(
            [span("root"), *turn("a", "root", 10, "triage"), *turn("b", "root", 20)],
            {"a": "a am b bm"},
            id="siblings on one request",
        ),
        pytest.param(
            [*turn("a", "gone", 10, "triage", reply=HANDOFF), *turn("b", "gone", 20, sent="A summary")],
            {"a": "a am b bm"},
            id="handoff that rewords the request",
        ),
        pytest.param(
            [span("ws"), *turn("a", "ws", 10), *turn("b", "ws", 20)],
            {"a": "a am", "b": "b bm"},
            id="the same question twice",
        ),
        pytest.param(
            [*turn("a", "ws", 10), *turn("b", "ws", 20, "buses", sent="And the bus?")],
            {"a": "a am", "b": "b bm"},
            id="turns with different agents",
        ),
        pytest.param(
            [
                *turn("a", "ws", 10, "triage", reply=HANDOFF),
                *turn("b", "ws", 20),
                *turn("c", "ws", 30, "triage", reply=HANDOFF),
                *turn("d", "ws", 40),
            ],
            {"a": "a am b bm", "c": "c cm d dm"},
            id="a handoff in each of two equal turns",
        ),
        pytest.param(
            [agent("a", "item1"), chat("m", "a"), *turn("b", "item2", 30)],
            {"a": "a m", "b": "b bm"},
            id="overlapping batch items",
        ),
        pytest.param(
            [agent("a"), chat("m", "gone1"), tool("t", "gone2"), *turn("b", "gone3", 50, "sub")],
            {"a": "a m t b bm"},
            id="plain spans filtered out",
        ),
        pytest.param(
            [agent("a", "ws", (0, 9)), agent("b", "ws", (10, 30)), chat("m", "gone", (12, 13))],
            {"a": "a", "b": "b m"},
            id="an orphan joins the turn that holds it",
        ),
        pytest.param([chat("m", "gone"), tool("t", "gone")], {"gone": "m t"}, id="top missing"),
        pytest.param(
            [
                span(
                    "node",
                    "gone",
                    (0, 30),
                    {"openinference.span.kind": "CHAIN", "metadata": {"langgraph_node": "x"}},
                ),
                chat("m", "node"),
            ],
            {"gone": "node m"},
            id="a graph's node is no run of its own",
        ),
        pytest.param([agent("a", "m"), chat("m", "a")], {"a": "a m"}, id="parent cycle"),
        pytest.param([chat("m", "m")], {"m": "m"}, id="its own parent"),
    ],
)
def test_spans_are_grouped_into_runs(spans, expected):
    for order in (spans, spans[::-1] * 2):
        runs = runs_of(*order)

        assert [(run.span_id, " ".join(each.name for each in run.spans)) for run in runs] == list(
            expected.items()
        )
        assert [run.incomplete for run in runs] == [top == "gone" for top in expected]


@pytest.mark.parametrize("root", [[span("root")], []], ids=["root present", "root missing"])
def test_calls_beside_an_agent_count_but_do_not_speak_for_it(root):
    guardrail = chat("guard", "root", (1, 2), "Is this safe?", "safe")
    title = chat("title", "root", (50, 60), "Give this chat a title", "Ferry times")

    run = run_of(*root, guardrail, *turn("a", "root", 10), title)

    assert (run.span_id, run.input, run.output, run.steps) == ("a", QUESTION, ANSWER, 3)


def test_the_last_agent_of_a_handoff_gives_the_answer():
    run = run_of(*turn("a", "root", 10, "triage", reply=HANDOFF), *turn("b", "root", 20))

    assert (run.agent, run.output, run.tools, run.end_ns) == ("triage", ANSWER, (), 29_000_000)


def test_an_agent_inside_a_tool_is_not_the_top():
    inner = turn("sub", "t", 31, sent="Look it up", reply="Noon")

    run = run_of(span("root"), chat("m1", "root"), tool("t", "root"), *inner, chat("m2", "root", (50, 60)))

    assert (run.span_id, run.input, run.output) == ("root", QUESTION, ANSWER)


def test_attributes_come_from_the_top_then_its_ancestors_then_the_resource():
    resource = {"a": "resource", "b": "resource", "c": "resource", "service.name": "harbour"}
    root = span("root", attributes={"a": "root", "b": "root", "enduser.id": "u1"})

    run = run_of(root, agent("top", "root", attributes={"a": "top"}, resource=resource))

    assert [run.attributes[key] for key in "abc"] == ["top", "root", "resource"]
    assert (run.service, run.user_id) == ("harbour", "u1")


@pytest.mark.parametrize(
    ("parent_of", "make", "runs"),
    [
        pytest.param(lambda n: "top", chat, 1, id="wide"),
        pytest.param(lambda n: str(n - 1) if n else "top", chat, 1, id="deep"),
        pytest.param(lambda n: f"gone{n}", tool, 1, id="all orphans"),
        pytest.param(lambda n: "ws", agent, 10_001, id="all turns"),
    ],
)
def test_ten_thousand_spans(parent_of, make, runs):
    spans = [make(str(n), parent_of(n), (2 * n, 2 * n + 1)) for n in range(10_000)]

    read = runs_of(agent("top", at=(0, 30_000)), *spans)

    assert len(read) == runs
    assert sum(len(run.spans) for run in read) == 10_001
    assert read[0].to_json()["span_id"] == "top"


def test_each_turn_in_a_genkit_agents_span_is_a_run():
    def genkit(name, parent, at, kind, **more):
        own = {"type": kind, "name": name} | more
        return span(name, parent, at, {f"genkit:{key}": value for key, value in own.items()})

    spans = [genkit("shop", None, (0, 100), "action", **{"metadata:subtype": "agent", "sessionId": "s"})]
    for number in (1, 2):
        turn, at = f"runTurn-{number}", (number * 20, number * 20 + 10)
        path = f"/{{shop,t:action}}/{{{turn},t:flowStep}}"
        spans += [
            genkit(turn, "shop", at, "flowStep", path=path),
            chat(f"m{number}", turn, at, f"Question {number}", f"Answer {number}"),
        ]

    assert [(run.input, run.output, run.agent, run.session_id) for run in runs_of(*spans)] == [
        ("Question 1", "Answer 1", "shop", "s"),
        ("Question 2", "Answer 2", "shop", "s"),
    ]
