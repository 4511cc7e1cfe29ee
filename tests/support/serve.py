"""A real receiver on free ports: in this process with a clock that the test moves, or as `serve` itself."""

import http.client
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import yaml
from prometheus_client.parser import text_string_to_metric_families

from agentlens_otel.config import parse_config
from agentlens_otel.serving.access import Address
from agentlens_otel.serving.server import serving
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results
from tests.support.clock import Clock
from tests.support.postgres import default_store
from tests.support.traces import otlp_request
from tests.support.waiting import eventually

PROTOBUF = {"Content-Type": "application/x-protobuf"}
CLI = [sys.executable, "-m", "agentlens_otel"]


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class _Client:
    """Needs `url`, `grpc` (HOST:PORT) and `config`."""

    def request(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def post_spans(self, spans, **options):
        return self.request(
            "POST", "/v1/traces", otlp_request(spans, **options).SerializeToString(), PROTOBUF
        )

    def send(self, spans, **options):
        assert self.post_spans(spans, **options).status == 200

    def metric(self, name, **labels):
        """The sum of the series of this name that have these labels."""
        families = text_string_to_metric_families(self.request("GET", "/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def results(self, evaluator=None):
        """Oldest first."""
        with closing(connect(self.config.store)) as db:
            return Results(db).newest(evaluator=evaluator, limit=None)[::-1]


class Serve(_Client):
    """`with Serve({...}) as serve`. Nothing is assembled until `advance` moves the clock."""

    def __init__(self, settings=None, clock=None):
        self.config = parse_config({"sampling": {"rate": 1}, "store": default_store()} | (settings or {}))
        self.clock = clock or Clock(time.time())

    def __enter__(self):
        self._stack = ExitStack()
        anywhere = Address("127.0.0.1", 0)
        server = self._stack.enter_context(serving(self.config, anywhere, anywhere, clock=self.clock))
        self.receiver, self.url, self.grpc = server.receiver, server.url, str(server.grpc)
        return self

    def __exit__(self, *exc_info):
        self._stack.close()
        self.receiver.store.db.close()

    def advance(self, seconds):
        """Let time pass, and wait for whatever falls due to be assembled."""
        self.clock.advance(seconds)
        assert self.receiver.catch_up(time.monotonic() + 60)

    def finish(self):
        """Wait for the queued verdicts and their export."""
        eventually(lambda: not self.receiver.store.jobs.pending())
        assert self.receiver.pipeline.exports.flush(time.monotonic() + 60)

    def upkeep(self):
        """Wait for a round of handing jobs over, ending old ones, and retention."""
        assert self.receiver.pipeline.catch_up(time.monotonic() + 60)

    def settle(self):
        """Take whole traces all the way through."""
        self.advance(self.config.assembly.settle + 0.001)
        self.finish()


class ServeProcess(_Client):
    """`agentlens-otel serve` in a process of its own, which `start` can start again after a `kill`."""

    def __init__(self, settings=None, *, arguments=(), **popen_options):
        settings = {"sampling": {"rate": 1}, "assembly": {"settle": 0.1}} | (settings or {})
        settings.setdefault("store", default_store())
        self.config = parse_config(settings)
        folder = Path(tempfile.mkdtemp(dir="."))
        self._config_file, self._log = folder / "agentlens.yaml", folder / "serve.log"
        self._config_file.write_text(yaml.safe_dump(settings))
        self._settings, self._arguments, self._popen_options = settings, arguments, popen_options
        self.grpc, self.url = "127.0.0.1:0", "http://127.0.0.1:0"

    def start(self):
        """On the same ports as last time."""
        listen = ["--grpc", self.grpc, "--http", self.url.partition("://")[2]]
        command = [*CLI, "serve", "--config", self._config_file, *listen, *self._arguments]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._popen_options)
        eventually(lambda: "Store " in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.grpc = re.search(r"OTLP/gRPC +(\S+)", self.log)[1]
        self.url = re.search(r"OTLP/HTTP +(\S+)", self.log)[1]
        return self

    @property
    def log(self):
        return self._log.read_text()

    def rewrite_config(self, change):
        """`change` is the keys to replace, or the file's whole text."""
        if not isinstance(change, str):
            self._settings |= change
        self._config_file.write_text(change if isinstance(change, str) else yaml.safe_dump(self._settings))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """By SIGTERM. Gives the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    __enter__ = start

    def __exit__(self, *exc_info):
        self.kill()


class WorkerProcess:
    """`agentlens-otel worker`, once it has started."""

    def __init__(self, settings):
        folder = Path(tempfile.mkdtemp(dir="."))
        self._config_file, self._log = folder / "agentlens.yaml", folder / "worker.log"
        self._config_file.write_text(yaml.safe_dump(settings))

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*CLI, "worker", "--config", self._config_file], stderr=log)
        eventually(lambda: "Store " in self._log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
