import copy
import json
import pickle
import subprocess
import sys

import pytest

from agentlens_otel import evaluate
from agentlens_otel.dialects import Reader
from agentlens_otel.otlp.files import TraceFiles, read_traces
from tests.support.offline import configure, trace_file

RUNS, SPARE_MB = 300, 70
# Runs a command with only so much memory beyond what the package's code takes.
CAPPED = f"""
import resource
import agentlens_otel.cli.rendering, agentlens_otel.offline.api, agentlens_otel.offline.console
from agentlens_otel.cli import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {SPARE_MB} * 2**20,) * 2)
main()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")


def request(number, top):
    values = {
        "openinference.span.kind": "AGENT",
        "input.value": f"{number} {'q' * 250_000}",
        "output.value": "a" * 250_000,
    }
    span = {"traceId": f"{number:032x}", "spanId": f"{2 - top:016x}", "startTimeUnixNano": number}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in values.items()]
    span |= {"attributes": attributes} if top else {"parentSpanId": f"{1:016x}"}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}) + "\n"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Twice as large as the spare memory, and no trace is whole before the second half of its lines."""
    path = tmp_path_factory.mktemp("large") / "traces.jsonl"
    with path.open("w") as file:
        file.writelines(request(number, top) for top in (True, False) for number in range(1, RUNS + 1))
    assert path.stat().st_size > 2 * SPARE_MB * 2**20
    yield path
    path.unlink()


def capped(*arguments, **options):
    return subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, **options)


@on_linux
def test_eval_and_inspect_read_a_file_larger_than_memory(large):
    configure("no_error")

    evaluated, inspected = capped("eval", large, "--json"), capped("inspect", large, "--json")

    assert (evaluated.stderr, inspected.stderr) == (b"", b"")
    assert json.loads(evaluated.stdout)["summary"]["pass"] == RUNS
    assert inspected.stdout.count(b'\n    "trace_id"') == RUNS


@on_linux
@pytest.mark.parametrize(
    ("start", "line_end", "said"), [(b"", b" ", b"out of memory"), (b'{"a": 1\n', b"\n", b"line 1: broken")]
)
def test_one_huge_line_or_a_broken_one_is_refused_in_words(large, start, line_end, said):
    refused = capped("inspect", "-", input=start + large.read_bytes().replace(b"\n", line_end))

    assert (refused.returncode, said in refused.stderr, b"Traceback" in refused.stderr) == (2, True, False)


def test_progress_counts_the_bytes_of_all_files(tmp_path):
    files, told = [trace_file(name, [("q", "a")]) for name in ("a.jsonl", "b.jsonl")], []

    traces = TraceFiles(files, lambda *how_far: told.append(how_far))

    total = told[0][1]
    assert sorted(set(told)) == [(0, total), (total // 2, total), (total, total)]
    assert total > 0
    assert len(traces) == 2
    assert traces[-1] == traces[1] != traces[0]


def test_runs_left_on_disk_behave_as_the_runs_themselves():
    file = trace_file("t.jsonl", [(f"q{n}", f"a{n}") for n in range(20)])
    runs = [run for trace in read_traces([file]) for run in Reader().runs(trace)]

    examples = [case.example for case in evaluate(file, ["no_error"]).cases]

    for same in (examples, copy.deepcopy(examples), pickle.loads(pickle.dumps(examples))):
        assert [example.run for example in same] == runs
        assert [example.case.input for example in same] == [run.input for run in runs]
