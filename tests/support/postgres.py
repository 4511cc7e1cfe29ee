"""Databases for tests, on the server that $TEST_POSTGRES_URL names as a superuser, or on one of their own."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from agentlens_otel.config import DEFAULT_STORE
from tests.support import needs
from tests.support.waiting import eventually


@contextmanager
def new_database(options="", *, like="postgresql:///template0"):
    """The URL of a copy of the database `like`, by default an empty one. It is dropped afterwards."""
    server = needs.setting("TEST_POSTGRES_URL", "a PostgreSQL server")
    import psycopg

    name = f"agentlens_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {urlsplit(like).path[1:]} {options}")
        try:
            yield urlsplit(server)._replace(path=f"/{name}").geturl()
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def default_store():
    return os.getenv("AGENTLENS_DB") or DEFAULT_STORE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class OwnServer:
    """A throwaway server that asks for a password, for whoever must stop it or measure it."""

    password = "s3cret-Passw0rd"

    def __init__(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = (installed[-1] if installed else Path(needs.program("initdb"))).parent
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self.port = free_port()
        self.url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())
        (self._folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "md5", "--pwfile=password", "-EUTF8", "--no-locale", "-N")
        self.start()
        return self

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder}"
        self._run("pg_ctl", "-l", "log", "-w", "-o", options, "start")

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self._run("pg_ctl", "-m", mode, "stop")

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def __exit__(self, *exc_info):
        self._run("pg_ctl", "-m", "immediate", "stop", check=False)
        shutil.rmtree(self._folder)


@contextmanager
def behind_pgbouncer(url):
    """The URL of the same database through PgBouncer in transaction mode, with few connections to share."""
    program = shutil.which("pgbouncer", path="/usr/sbin") or needs.program("pgbouncer")
    server, port = urlsplit(url), free_port()
    target = f"host={server.hostname} port={server.port or 5432} user={server.username}"
    target += f" password={server.password}" if server.password else ""
    Path("pgbouncer.ini").write_text(
        f"[databases]\nstore = {target} dbname={server.path[1:]}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    # It too refuses to run as root.
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, *user, "pgbouncer.ini"], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: _listens(port))
            yield f"postgresql://{server.username}@127.0.0.1:{port}/store"
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
