"""Datasets, a judge and the command line, for the tests of `eval` and `compare`."""

import json
from pathlib import Path

from click.testing import CliRunner

from agentlens_otel.cli import main

JUDGE = {"llm_pass_fail": {"name": "helpful", "criteria": "Helps"}}


def cli(*arguments, exit_code=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def cli_json(*arguments, exit_code=0):
    return json.loads(cli(*arguments, "--json", exit_code=exit_code).stdout)


def rows(outputs, **columns):
    return [
        {"id": f"c{n}", "input": f"question {n}", "output": out, **columns} for n, out in enumerate(outputs)
    ]


def dataset(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def configure(*evaluators, **sections):
    Path("agentlens.yaml").write_text(json.dumps({"evaluators": evaluators, **sections}))


def by_the_answer(prompt):
    """A judge that fails an answer holding WRONG, and cannot be read on one holding GARBLE."""
    if "GARBLE" in prompt:
        return "no idea"
    wrong = "WRONG" in prompt
    verdict = {"verdict": "fail" if wrong else "pass", "score": 2 if wrong else 5}
    return json.dumps({"reasoning": "It is wrong." if wrong else "It is right.", **verdict})


def trace_file(name, exchanges):
    """OTLP JSON with one agent run for each request and answer."""

    def span(number, request, answer):
        values = {"openinference.span.kind": "AGENT", "input.value": request, "output.value": answer}
        return {
            "traceId": f"{name.encode().hex()[:16]:0>16}{number:016x}",
            "spanId": f"{number:016x}",
            "name": "agent",
            "attributes": [
                {"key": key, "value": {"stringValue": text}} for key, text in values.items() if text
            ],
        }

    spans = [span(number, *exchange) for number, exchange in enumerate(exchanges, 1)]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return dataset(name, [{"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}])
