import subprocess
import sys
from pathlib import Path

import pytest

from agentlens_otel.config import Config, load_config
from agentlens_otel.errors import InputError


def load(text):
    Path("agentlens.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("judge: {modle: x}", "judge: unknown key 'modle'; did you mean 'model'?"),
        ("sampling: {budget: 5}", "did you mean 'budget_usd_per_day'?"),
        ("sampling: {rtae: 1}", "did you mean 'rate'?"),
        ("judge: {api-base: x}", "did you mean 'api_base'?"),
        ("judge: {rate: 1}", "unknown key 'rate'; valid: "),
        ("Sampling: {}", "unknown key 'Sampling'; did you mean 'sampling'?"),
        ("sampling: {rules: [{when: {servce: a}, rate: 1}]}", "sampling.rules.0.when: unknown key 'servce'"),
        ("sampling: {rate: 5}", "sampling.rate: Input should be less than or equal to 1"),
        ("sampling: {rate: 0.1, per_minute: 3}", "set rate or per_minute, not both"),
        ("assembly: {settle: .nan}", "assembly.settle"),
        ("export: {endpoint: localhost:4318}", "export.endpoint: must start with http://"),
        ("redact: {patterns: ['(']}", "not a regular expression"),
        ("dimensions: {service: x}", "'service' cannot be a metric label"),
        ("judge: gpt-4o", "judge: expected a mapping"),
        ("- a list", "expected a mapping"),
        ("store: a\nstore: b", "agentlens.yaml:2: not valid YAML: 'store' is given twice"),
        ("judge:\n\tmodel: x", "agentlens.yaml:2: not valid YAML"),
        ("store: caf\xe9".encode("latin-1"), "save it as UTF-8"),
        ("[" * 100_000, "not valid YAML"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError) as refused:
        load(text)

    assert message in str(refused.value)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "judge:\nsampling:\n  rate:\n"])
def test_an_empty_file_or_key_means_the_default(text):
    assert load(text).model_dump() == Config().model_dump()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_evaluators_may_sit_under_defaults(encoding):
    assert load("defaults:\r\n  evaluators: [no_error]\r\n".encode(encoding)).evaluators == ["no_error"]


def test_import_and_help_load_neither_litellm_nor_grpc():
    program = """
import sys, agentlens_otel
from agentlens_otel.cli import main
main(["--help"], standalone_mode=False)
[getattr(agentlens_otel, name) for name in agentlens_otel.__all__]
print(sorted({"litellm", "grpc", "scipy", "aiohttp", "psycopg"} & set(sys.modules)))
"""
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout

    assert "serve" in output
    assert output.endswith("[]\n")


def test_a_receiver_loads_the_pages_only_when_one_is_asked_for():
    program = """
import sys
from agentlens_otel.config import parse_config
from agentlens_otel.serving.access import Address
from agentlens_otel.serving.server import serving
from urllib.request import urlopen

anywhere = Address("127.0.0.1", 0)
with serving(parse_config({"store": "own.db"}), anywhere, anywhere) as server:
    for path in ("/healthz", "/status"):
        urlopen(server.url + path)
        print(sorted({"jinja2", "rich", "agentlens_otel.web.pages"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert done.stdout.splitlines() == ["[]", "['agentlens_otel.web.pages', 'jinja2']"]
