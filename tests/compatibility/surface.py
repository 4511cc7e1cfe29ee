"""Prints all that a user's program can rely on. It runs on the released package and on this one."""

import inspect
import json
import typing

import click
import pydantic

import agentlens_otel
import agentlens_otel.dialects
import agentlens_otel.evaluators
from agentlens_otel.cli import main
from agentlens_otel.config import Config
from agentlens_otel.emit.names import COUNTERS


def call(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return
    for place, each in enumerate(parameters):
        if not each.name.startswith("_"):
            yield f"{name} takes {each.name}"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name} takes {each.name} at {place}"
            if each.default is not each.empty:
                yield f"{name} can do without {each.name}"


def python_names():
    for module in (agentlens_otel, agentlens_otel.dialects):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (name, *call(name, value))
            if isinstance(value, type):
                members = (each for each in dir(value) if not each.startswith("_"))
                yield from (f"{name}.{each}" for each in members if each not in INTERNAL)
    yield from (f"evaluators.{name}" for name in agentlens_otel.evaluators.__all__)


def commands(group, path):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from (f"{path} {name} {flag}" for each in command.params for flag in each.opts)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")


def keys(section, path):
    for name, field in section.model_fields.items():
        yield f"key {path}{name}"
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and not typing.get_args(kind) and issubclass(kind, pydantic.BaseModel):
                yield from keys(kind, f"{path}{name}.")


def versions():
    made = (
        agentlens_otel.MaxSteps(3),
        agentlens_otel.Contains("a"),
        agentlens_otel.evaluator(own, register=False),
    )
    return (f"{each.name} has the version {each.version}" for each in made)


def own(run, case, most=3):
    return len(run.tools) <= most


# The manual never showed these.
INTERNAL = {"modelless_version"}


def surface():
    return [*python_names(), *commands(main, "command"), *keys(Config, ""), *COUNTERS, *versions()]


if __name__ == "__main__":
    print(json.dumps(surface()))
