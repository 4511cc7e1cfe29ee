"""Follows a guide's Markdown as its reader would, in this process wherever that saves an import."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from click.testing import CliRunner

from agentlens_otel.cli import main
from agentlens_otel.config import load_config
from tests.support.needs import PROJECT
from tests.support.serve import Serve
from tests.support.waiting import eventually


def blocks(page):
    """Each fenced block's language and text, and the prose before it."""
    found = re.findall(r"(.*?)^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text, prose) for prose, language, text in found]


def shows(output, shown):
    """Spacing and the rules of tables do not count, and `...` stands for anything."""

    def words(text):
        return " ".join(text.replace("─", " ").split())

    return re.search(".*".join(re.escape(words(part)) for part in shown.split("...")), words(output))


class Follower:
    """Runs `sh` blocks, saves files, and holds each `text` block to what the commands before it printed.

    `instead` maps what a guide names, such as a port or a key, to what the test has in its place.
    """

    def __init__(self, monkeypatch):
        self.instead, self.transcript, self.serve = {}, "", None
        self._monkeypatch, self._output, self._left = monkeypatch, "", []
        self._receiver, self._listener, self._heard = ExitStack(), None, Path("heard.txt").absolute()
        self._heard.touch()
        Path("examples").symlink_to(PROJECT / "examples")

    def open(self, name):
        assert not self._left
        self._left = blocks(PROJECT / "docs/guides" / name)

    def follow(self, until=None):
        """Stops before the block that holds `until`, where the reader has something to do or to look at."""
        while self._left:
            language, text, prose = self._left[0]
            if until and until in text:
                return
            del self._left[0]
            if language == "text":
                self._expect(text)
            elif language == "sh":
                self._output = ""
                for line in text.splitlines():
                    self._run(self._localised(line))
            else:
                name = re.match(r"# (\S+)\n", text) or re.search(r"as `(\S+)`:\s*$", prose)
                Path(name[1]).write_text(self._localised(text))
        assert until is None, f"the guide has no block with {until!r}"

    def close(self):
        self._receiver.close()
        if self._listener:
            self._listener.kill()
            self._listener.wait()

    def _localised(self, text):
        for named, ours in self.instead.items():
            text = text.replace(named, ours)
        return text

    def _expect(self, shown):
        if self._listener:
            eventually(lambda: shows(self._heard.read_text(), shown), timeout=30)
        else:
            assert shows(self._output, shown), f"The guide shows:\n{shown}\nbut this came:\n{self._output}"

    def _run(self, line):
        if loop := re.fullmatch(r"for \w+ in \$\(seq (\d+)\); do (.*); done", line):
            commands = [loop[2]] * int(loop[1])
        else:
            commands = line.split(" && ")
        for command in commands:
            self._run_one(shlex.split(command, comments=True), exit_code=int(command.endswith("# exits 1")))

    def _run_one(self, words, exit_code):
        match words:
            case ["cd", folder]:
                self._monkeypatch.chdir(folder)
            case ["export", *variables]:
                for variable in variables:
                    self._monkeypatch.setenv(*variable.split("=", 1))
            case ["pip", "install", target]:
                project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
                assert re.fullmatch(r"\.\[(\w+)\]", target)[1] in project["optional-dependencies"]
            case ["sleep", seconds]:
                self.serve.advance(float(seconds))
                self.serve.finish()
            case ["agentlens-otel", "serve", *options]:
                self._start_receiver(options)
            case ["agentlens-otel", *arguments]:
                self._command(arguments, exit_code)
            case ["python", script] if script.endswith("to_receiver.py"):
                assert os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] == self.serve.url
                runpy.run_path(script)["provider"].shutdown()
            case ["python", *arguments]:
                with self._heard.open("w") as heard:
                    self._listener = subprocess.Popen([sys.executable, *arguments], stdout=heard)
                eventually(self._heard.read_text)
            case _:
                subprocess.run(words, check=True)

    def _command(self, arguments, exit_code):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        # A command of its own would import the agent afresh.
        sys.modules.pop("my_agent", None)
        assert result.exit_code == exit_code, result.output
        self._output += result.output
        self.transcript += result.output

    def _start_receiver(self, options):
        """On free ports and the test's clock. It replaces an earlier one, as after Ctrl-C."""
        main.get_command(None, "serve").make_context("serve", options)
        self._receiver.close()
        # The reader starts it in a terminal other than the one that exports to it.
        had_endpoint = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT", None)
        self.serve = Serve(clock=self.serve and self.serve.clock)
        self.serve.config = load_config(None)
        self._receiver.enter_context(self.serve)
        self.instead["http://127.0.0.1:4318"] = self.serve.url
        if had_endpoint:
            os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = self.serve.url
