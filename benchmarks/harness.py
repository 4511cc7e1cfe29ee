"""What the benchmarks share: a scratch folder, a `serve` to load, and reading a process's CPU and memory.

Run them from the project's root, as `python -m benchmarks.NAME`. The readings come from /proc, so Linux only.
"""

import http.client
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from agentlens_otel.store.connect import connect
from agentlens_otel.store.spool import Spool
from tests.support.serve import ServeProcess

DEFAULT_CHECKS = {"sampling": {"per_minute": 10}}
ONE_CHECK = DEFAULT_CHECKS | {"evaluators": [{"max_steps": 12}]}
# Some captures lack an ancestor or their top span.
SHORT_WAITS = {"settle": 1, "gap_timeout": 1, "orphan_timeout": 1}


@contextmanager
def scratch() -> Iterator[None]:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    with TemporaryDirectory() as folder, chdir(folder):
        yield


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """Peak resident memory, or with `VmRSS` the present."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def post_all(url: str, bodies: Iterable[bytes], headers: dict[str, str] | None = None) -> None:
    """On one connection, retrying when told to, as an exporter does."""
    headers = {"Content-Type": "application/x-protobuf"} | (headers or {})
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        for body in bodies:
            while True:
                connection.request("POST", "/v1/traces", body, headers)
                response = connection.getresponse()
                text = response.read()
                if response.status != 503:
                    break
                time.sleep(1)
            assert response.status == 200, text


def wait_until_assembled(serve: ServeProcess) -> None:
    """Asks the spool itself, because a scrape would cost the receiver CPU too."""
    time.sleep(serve.config.assembly.settle + 0.2)
    with closing(connect(serve.config.spool or serve.config.store)) as db:
        while Spool(db).open_traces():
            time.sleep(0.5)
    # What follows the last commit, such as counting its results, belongs to the cost.
    time.sleep(0.5)
