"""A real Arize Phoenix on loopback. $TEST_PHOENIX is its executable, in an environment of its own."""

import json
import os
import socket
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import setting
from tests.support.waiting import eventually

# Its gRPC port is open on every interface whatever the settings, so it is started without one.
_SERVE = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

async def stay_closed(self):
    pass

assert hasattr(GrpcServer, "__aenter__")
GrpcServer.__aenter__ = stay_closed
main()
"""


class Phoenix:
    """Its REST API. Tests share one server, so each should keep to a project of its own."""

    def __init__(self, url, python, pid, folder):
        self.url, self._python, self.pid, self.folder = url, python, pid, folder

    def get(self, path, **query):
        """The `data` of an answer. Empty for a project that has no spans yet."""
        url = f"{self.url}{path}?{urllib.parse.urlencode(query, doseq=True)}"
        try:
            with urllib.request.urlopen(url, timeout=60) as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 404:
                    raise
            return []

    def spans(self, project):
        return self.get(f"/v1/projects/{project}/spans", limit=1000)

    def export(self, project):
        """Saves a project's spans in each way that Phoenix has, and gives the files' names."""
        spans, otlp = self.spans(project), self.get(f"/v1/projects/{project}/spans/otlpv1", limit=1000)
        files = {
            "api.json": json.dumps({"data": spans, "next_cursor": None}),
            "api-otlp.json": json.dumps({"data": otlp, "next_cursor": None}),
            # Its pages put these two together from the same answers.
            "download.jsonl": "".join(json.dumps(span) + "\n" for span in spans),
            "download.json": json.dumps({"resource_spans": [{"scope_spans": [{"spans": otlp}]}]}),
        }
        for name, text in files.items():
            Path(name).write_text(text)
        script = Path(__file__).with_name("phoenix_tables.py")
        subprocess.run([self._python, "-I", script, self.url, project], check=True, timeout=300)
        return [*files, "client.json", "columns.json", "rows.json", "rows.jsonl", "table.csv"]

    def is_up(self):
        try:
            with urllib.request.urlopen(f"{self.url}/healthz", timeout=5):
                return True
        except OSError:
            return False


def in_project(project):
    """The resource attributes that send spans to a project."""
    return {"openinference.project.name": project}


@contextmanager
def running_phoenix():
    python = Path(setting("TEST_PHOENIX", "the path of Phoenix's executable")).resolve().with_name("python")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
        }
        command = [python, "-c", _SERVE, "serve"]
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process:
            try:
                server = Phoenix(f"http://127.0.0.1:{port}", python, process.pid, Path(folder))
                eventually(lambda: process.poll() is not None or server.is_up(), timeout=400)
                assert process.poll() is None, Path(log.name).read_text()
                yield server
            finally:
                process.kill()
