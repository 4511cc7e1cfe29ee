import csv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlens_otel.errors import InputError
from agentlens_otel.sheets import parse_number, read_sheet, write_sheet


def read(content):
    Path("s.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sheet("s.csv", ["trace_id", "human"])


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param('trace_id,human\nt1,"a, b"\n', 2, id="commas"),
        pytest.param("trace_id;human\r\nt1;a, b\r\n", 2, id="semicolons"),
        pytest.param("trace_id\thuman\rt1\ta, b\r", 2, id="tabs and old Mac line ends"),
        pytest.param("\ufeffsep=;\r\ntrace_id;human\r\nt1;a, b", 3, id="byte order mark and sep line"),
        pytest.param('Labels; May, 2026\n\n Trace ID , HUMAN\n,\nt1, "a, b"\n,,\n', 5, id="title, gaps"),
        pytest.param(',trace_id,human,\n0,t1,"a, b",note\n', 2, id="unnamed columns"),
        pytest.param('trace_id,human\ntrace_id,human\nt1,"a, b"\n', 3, id="repeated header"),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(content, line):
    assert [(row.line, row.cells) for row in read(content)] == [(line, {"trace_id": "t1", "human": "a, b"})]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("\n,\n", "line 2: no column|is empty", id="nothing in it"),
        pytest.param("trace_id;label\nt;x", "line 1: no column named 'human'.*trace_id, label", id="missing"),
        pytest.param("trace_id,human,Human\n", "two columns named 'human'", id="repeated column"),
        pytest.param("trace_id,human\nt,a,b\n", "line 2: 3 cells under 2 columns", id="unquoted comma"),
        pytest.param('trace_id,human\nt,"a\nu,b\n', "line 2: a quoted cell", id="open quote"),
        pytest.param("trace_id,human\nt,é".encode("cp1252"), "not UTF-8", id="Windows encoding"),
        pytest.param("trace_id,human".encode("utf-16-le"), "not UTF-8", id="UTF-16"),
    ],
)
def test_a_broken_sheet_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_long_cells_are_read_and_the_process_wide_limit_is_left_alone():
    limit = csv.field_size_limit()
    assert limit < 2**24, "an earlier test left the limit raised"

    first, second = read(f'trace_id,human\nt,"{"x" * limit}\ny"\nu,z\n')

    assert (len(first.cells["human"]), second.line, csv.field_size_limit()) == (limit + 2, 4, limit)


def test_an_id_that_was_rounded_is_refused_and_a_hex_one_is_not():
    rounded, intact = read("trace_id;human\n1,23E+15;a\n123e45;a\n")

    assert intact.id("trace_id") == "123e45"
    with pytest.raises(InputError, match=r"line 2: trace_id .* took it for a number"):
        rounded.id("trace_id")


def test_formulas_are_written_as_text():
    write_sheet("s.csv", ["a"], [{"a": cell} for cell in ("=1+1", " @x", "-2+3", "-2", None, ["é"])])

    with Path("s.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["a", "'=1+1", "' @x", "'-2+3", "-2", "", '["é"]']


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text("'=-+@ \t\r\n\",;1é"))
def test_any_text_survives_a_round_trip(text):
    write_sheet("s.csv", ["trace_id", "human"], [{"trace_id": "t", "human": text}])

    assert read_sheet("s.csv", ["human"])[0].cells["human"] == text


@pytest.mark.parametrize(
    ("text", "number"), [("3", 3), ("3,5", 3.5), ("-.5", -0.5), ("nan", None), ("1,000.5", None), ("", None)]
)
def test_numbers(text, number):
    assert parse_number(text) == number
