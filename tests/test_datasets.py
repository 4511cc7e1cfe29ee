import json
from pathlib import Path

import pytest

from agentlens_otel import Case, Message, Run, ToolCall
from agentlens_otel.datasets import Example, read_dataset, write_dataset
from agentlens_otel.errors import InputError

FULL = Example(
    Case("r-1", "Refund 8841, naïvely", {"tools": ["find_order"]}, ("refund", "gold")),
    Run(
        "Refund 8841, naïvely",
        "=34.50\nis on its way",
        tools=[ToolCall("find_order", {"id": 8841, "note": None}, {"total": 34.5}, False)],
        context=["[1] Refunds take 3 days"],
        history=[Message("user", "Hello")],
        service="shop",
        steps=0,
        cost_usd=0.002,
        cut=True,
    ),
    {"human": "pass"},
    repetition=2,
)


def read(name, text, **options):
    Path(name).write_text(text, newline="")
    return read_dataset(name, **options)


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.json", "cases.csv", "cases.tsv"])
def test_what_is_written_reads_back_the_same(name):
    write_dataset(name, [FULL])

    assert read_dataset(name) == [FULL]


def test_a_lone_surrogate_survives_json_lines():
    example = Example(Case("a", "q"), Run("q", "half \ud83d"))
    write_dataset("cases.jsonl", [example])

    assert read_dataset("cases.jsonl") == [example]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        pytest.param(
            "d.jsonl", '\ufeff\r\n{"id": 7, "input": "q", "output": "a"}\r\n\r\n', id="from Windows"
        ),
        pytest.param("d.jsonl", '{"ID": "7", "Input": "q", "Output": "a", "tags": null}', id="capitals"),
        pytest.param("d.json", '[\n {"id": 7,\n  "input": "q", "output": "a"}\n]\n', id="one JSON list"),
        pytest.param("d.CSV", "My cases\n\nID;Input;Output;Tags\n 7 ;q;a;\n;;;\n", id="from a spreadsheet"),
        pytest.param("d.tsv", "id\tinput\toutput\n7\tq\ta\n", id="tabs"),
    ],
)
def test_spellings_of_one_case(name, text):
    assert read(name, text) == [Example(Case("7", "q"), Run("q", "a"))]


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        pytest.param("tags", "a, b;c", ("a", "b", "c"), id="typed tags"),
        pytest.param("tags", "['a', 'b']", ("a", "b"), id="a list saved by pandas"),
        pytest.param("context", "[1] One, passage", ("[1] One, passage",), id="a passage with a bracket"),
        pytest.param("context", '["x", "y"]', ("x", "y"), id="passages"),
        pytest.param("tools", "find, pay", (ToolCall("find"), ToolCall("pay")), id="tool names"),
        pytest.param(
            "tools",
            '[{"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}]',
            (ToolCall("pay", "{}"),),
            id="OpenAI tool calls",
        ),
        pytest.param("tags", '[" a ", "a"]', ("a",), id="spaces around a tag"),
        pytest.param("cost_usd", "0,25", 0.25, id="a decimal comma"),
        pytest.param("expected", "007", "007", id="a number stays text"),
        pytest.param("expected", '{"n": 1}', {"n": 1}, id="an expected object"),
    ],
)
def test_cells(column, cell, value):
    quoted = cell.replace('"', '""')
    (example,) = read("d.csv", f'id,input,output,{column}\n1,q,a,"{quoted}"\n')

    assert getattr(example.case if column in ("tags", "expected") else example.run, column) == value


def line(**changes):
    return json.dumps({"id": "a", "input": "q", "output": "x"} | changes) + "\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        pytest.param(
            "d.jsonl", line() + '\n{"id": "b",\n' + line(id="c"), "line 3: not valid JSON", id="broken"
        ),
        pytest.param(
            "d.jsonl", line() * 2, "line 2: the id 'a' is already used at d.jsonl, line 1", id="twice"
        ),
        pytest.param("d.jsonl", '{"id": 1, "input": "q", "answer": 2}', "line 1: no 'output'", id="no key"),
        pytest.param("d.jsonl", line(id=" "), "line 1: the id is empty", id="blank id"),
        pytest.param("d.jsonl", line(Output="y"), "line 1: 'output' is given twice", id="two outputs"),
        pytest.param("d.jsonl", line() + "3\n", "line 2: expected an object", id="not an object"),
        pytest.param("d.jsonl", line(history=["hi"]), "line 1: history.0: expected a mapping", id="no role"),
        pytest.param(
            "d.jsonl", line(tools=[{"name": "t", "argument": 1}]), "mean 'arguments'", id="tool key"
        ),
        pytest.param("d.jsonl", '{"id": ' + "[" * 100_000, "line 1: not valid JSON", id="endless nesting"),
        pytest.param(
            "d.csv", "id,input,output\n1,q,a\nTotal,,\n", "line 3: 'Total' has neither", id="totals"
        ),
        pytest.param("d.jsonl", "\n", "has no cases", id="empty"),
        pytest.param("d.csv", "id,input,answer\n1,q,a\n", "line 1: no column named 'output'", id="no column"),
        pytest.param("d.csv", 'id,input,output\n1,"q\nq",a\n1,q,a\n', "line 4: the id '1'", id="row twice"),
        pytest.param(
            "d.csv", "id,input,output,tools\n1,q,a,[{x\n", "line 2: tools is not valid", id="cut cell"
        ),
        pytest.param("d.csv", "id,input,output,steps\n1,q,a,many\n", "line 2: steps:", id="not a count"),
    ],
)
def test_refusals_name_the_file_and_line(name, text, message):
    with pytest.raises(InputError) as refusal:
        read(name, text)

    assert str(refusal.value).startswith(name)
    assert message in str(refusal.value)


def test_the_caller_chooses_the_required_columns():
    text = "id,input,human\n1,q,pass\n"

    assert read("d.csv", text, required=["human"]) == [Example(Case("1", "q"), Run("q"), {"human": "pass"})]


def test_a_json_file_is_written_as_one_document():
    write_dataset("cases.json", [FULL, FULL])

    assert [row["id"] for row in json.loads(Path("cases.json").read_text("utf-8"))] == ["r-1", "r-1"]
