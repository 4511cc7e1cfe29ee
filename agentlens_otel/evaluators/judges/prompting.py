"""Filling a template with our instructions and a run's content."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources
from string import Template

from agentlens_otel.config.settings import unknown_name
from agentlens_otel.evaluators.judges.prompt_parts import PartBuilder, PromptPart, fit
from agentlens_otel.model import Conversation, Message, Run
from agentlens_otel.text import storable

# In our own templates, a tag around a variable goes when there is nothing to put in it.
_TAGGED_VARIABLE = re.compile(r"<(\w+)>\n\$(\w+)\n</\1>\n*")


@cache
def prompt_text(name: str) -> str:
    return (
        resources.files("agentlens_otel.evaluators")
        .joinpath(f"prompts/{name}.txt")
        .read_text("utf-8")
        .strip()
    )


def turns_of(subjects: Sequence[Run]) -> list[Run]:
    """The runs themselves, and the turns of those that are conversations."""
    return [run for each in subjects for run in (each.runs if isinstance(each, Conversation) else [each])]


def gap_notices(subjects: Sequence[Run]) -> str:
    """Tells the judge what the record lacks, so that it is not held against the agent."""
    gaps = {
        "cut": any(each.cut or each.incomplete for each in subjects),
        "partial": any(isinstance(each, Conversation) and each.partial for each in subjects),
    }
    return "\n\n".join(prompt_text(name) for name, found in gaps.items() if found)


def template_problem(template: str, variables: Collection[str]) -> str | None:
    used = Template(template).get_identifiers()
    for name in used:
        if name not in variables:
            problem = unknown_name("variable", f"${name}", (f"${each}" for each in variables))
            return f"{problem} (write $$ for a dollar sign)"
        other = name[:-1] + {"1": "2", "2": "1"}.get(name[-1], name[-1])
        if other not in used:
            return f"it shows ${name} but not ${other}, so the judge would see only one side"
    if not used:
        return "it is the text of the prompt, and uses none of " + ", ".join(f"${each}" for each in variables)
    return None


@lru_cache(maxsize=256)
def builder_for(*templates: str) -> PartBuilder:
    """One that guards every tag of these templates, the user's own too."""
    return PartBuilder(re.findall(r"</([\w-]+)>", "".join(templates)))


def without_empty_tags(template: str, parts: Mapping[str, PromptPart]) -> str:
    def kept(tagged: re.Match[str]) -> str:
        return "" if tagged[2] in parts and not parts[tagged[2]].entries else tagged[0]

    return _TAGGED_VARIABLE.sub(kept, template)


@cache
def record_layout(name: str) -> str:
    """The tags of one of our templates that hold the run, without the instructions around them."""
    record = re.search(
        r"^<\w+>\n.*</\w+>(?=\s+That is the end of the record)", prompt_text(name), re.M | re.S
    )
    assert record, name
    return record[0]


def around_record(name: str, layout: str, parts: Mapping[str, PromptPart]) -> str:
    """A template of ours, with another's record in the place of its `$record`."""
    return without_empty_tags(prompt_text(name).replace("$record", record_layout(layout)), parts)


def fill(template: str, words: Mapping[str, str]) -> str:
    """Fill in instructions. A paragraph that is only an empty variable goes."""
    for name in (name for name, text in words.items() if not text):
        template = template.replace(f"${name}\n\n", "")
    return Template(template).safe_substitute(words).strip()


def render(
    preamble: str, template: str, words: Mapping[str, str], parts: Mapping[str, PromptPart], room: int
) -> Sequence[Message]:
    """In one pass, so that a `$variable` in the run's text stays text."""
    uses = Counter(found["named"] or found["braced"] for found in Template.pattern.finditer(template))
    shown = {name: part for name, part in parts.items() if uses[name]}
    frame = storable(preamble + fill(template, {**words, **dict.fromkeys(shown, " ")}))
    room = (room - len(frame.encode())) // max((uses[name] for name in shown), default=1)
    prompt = Message("user", storable(fill(template, {**words, **fit(shown, room)})))
    return [Message("system", storable(preamble)), prompt] if preamble else [prompt]
