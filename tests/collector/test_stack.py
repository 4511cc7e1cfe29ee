"""The deployment's files agree with each other and with the receiver. No container runs here."""

import json
import re
import subprocess

import pytest

from agentlens_otel.config import load_config
from agentlens_otel.config.yaml_file import read_yaml
from agentlens_otel.emit.records import MAX_TEXT
from tests.collector.shipped import COLLECTOR, dashboards
from tests.support.needs import program
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder

COMPOSE = read_yaml(COLLECTOR / "compose.yaml")["services"]
PROMETHEUS = read_yaml(COLLECTOR / "prometheus" / "prometheus.yml")


def test_the_receiver_configuration_judges_once_the_environment_names_a_model(judge_server, monkeypatch):
    monkeypatch.setenv("AGENTLENS_JUDGE_MODEL", judge_server.settings["model"])
    settings = load_config(COLLECTOR / "agentlens.yaml").model_dump(exclude_unset=True)
    settings["judge"]["api_base"] = judge_server.api_base

    with Serve(settings) as serve:
        serve.send(TraceBuilder().run("Refund to card 4111 1111 1111 1111"))
        serve.settle()

        assert {result.outcome for result in serve.results() if result.model} == {"pass"}
    assert not any("4111" in prompt for prompt in judge_server.prompts)


@pytest.fixture(params=["otel-collector.yaml", "otel-collector-sharded.yaml"])
def config(request):
    return read_yaml(COLLECTOR / request.param)


def test_collector_components_are_defined_and_used(config):
    for kind in ("receivers", "processors", "exporters"):
        used = {name for each in config["service"]["pipelines"].values() for name in each.get(kind, ())}

        assert used == config[kind].keys()


def test_we_get_traces_and_logs_unsampled_and_no_result_back(config):
    ours = {
        name.partition("/")[0]: (pipeline["receivers"], pipeline["processors"])
        for name, pipeline in config["service"]["pipelines"].items()
        if {"otlp_grpc/agentlens", "load_balancing"} & {*pipeline["exporters"]}
    }

    assert ours == dict.fromkeys(("traces", "logs"), (["otlp"], ["memory_limiter"]))


def test_every_signal_that_we_export_is_taken(config):
    port = config["receivers"]["otlp/results"]["protocols"]["http"]["endpoint"].rpartition(":")[2]
    taken = {
        name.partition("/")[0]
        for name, pipeline in config["service"]["pipelines"].items()
        if "otlp/results" in pipeline["receivers"]
    }

    assert taken == {"traces", "logs", "metrics"}
    assert COMPOSE["agentlens"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == f"http://collector:{port}"


def test_links_lead_to_the_published_pages():
    (published,) = COMPOSE["agentlens"]["ports"]
    variables = (variable for dashboard in dashboards() for variable in dashboard["templating"]["list"])
    urls = {variable["query"] for variable in variables if variable["name"] == "triage_url"}

    assert urls | {PROMETHEUS["global"]["external_labels"]["agentlens_url"]} == {
        f"http://localhost:{published.split(':')[1]}"
    }


def test_the_image_is_built_from_files_that_exist_and_are_sent_to_the_builder():
    copied = re.findall(r"^COPY (?!--from)(.+) \S+$", (COLLECTOR / "Dockerfile").read_text(), re.MULTILINE)
    sent = re.findall(r"^!(.+)", (COLLECTOR / "Dockerfile.dockerignore").read_text(), re.MULTILINE)

    assert sorted(" ".join(copied).split()) == sorted(sent)
    assert all((COLLECTOR.parent / path).exists() for path in sent)


def compose_config():
    command = [program("docker-compose"), "-f", COLLECTOR / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True)


def test_compose_publishes_on_loopback_and_hands_the_token_round(monkeypatch):
    monkeypatch.setenv("AGENTLENS_TOKEN", "sesame")

    stack = json.loads(compose_config().stdout)

    services = stack["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert {services[name]["environment"]["AGENTLENS_TOKEN"] for name in ("agentlens", "collector")} == {
        "sesame"
    }
    (secret,) = services["prometheus"]["secrets"]
    assert stack["secrets"][secret["source"]]["environment"] == "AGENTLENS_TOKEN"
    assert PROMETHEUS["scrape_configs"][0]["authorization"] == {"credentials_file": secret["target"]}
    mounts = [mount for each in services.values() for mount in each["volumes"] if mount["type"] == "bind"]
    assert all(mount["read_only"] and (COLLECTOR / mount["source"]).exists() for mount in mounts)


def test_compose_refuses_to_start_without_a_token():
    done = compose_config()

    assert done.returncode != 0
    assert "AGENTLENS_TOKEN" in done.stderr


def test_spools_are_told_apart():
    def spool_of(settings):
        with Serve({"evaluators": []} | settings) as serve:
            return re.search(
                r'agentlens_traces_open\{spool="(.+)"', serve.request("GET", "/metrics").body.decode()
            )[1]

    shared, first, again, second = map(
        spool_of, [{}, {"spool": "a.db"}, {"spool": "./a.db"}, {"spool": "b.db"}]
    )

    assert first == again
    assert len({shared, first, second}) == 3


def test_the_collector_and_tempo_take_requests_as_large_as_we_do(config):
    tempo = read_yaml(COLLECTOR / "tempo.yaml")["distributor"]
    limits = {
        each["receivers"]["otlp"]["protocols"]["grpc"]["max_recv_msg_size_mib"] for each in (config, tempo)
    }

    assert min(limits) >= load_config(COLLECTOR / "agentlens.yaml").limits.request_mb
    # A character takes up to four bytes.
    assert tempo["max_attribute_bytes"] >= 4 * MAX_TEXT
