"""Reading a reply that is a list, such as of problems, and not a verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agentlens_otel.evaluators.llm.replies import ParsedReply, UnreadableReplyError, split_reply


def strict_object(**properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


@dataclass(frozen=True, slots=True)
class ListForm:
    """An object with a list under `key`.

    `read_items` gets that list, with each object in it as a list of pairs, and raises ValueError, TypeError
    or KeyError if it is not what was asked for.
    """

    key: str
    offer: str
    item_schema: Mapping[str, Any]
    read_items: Callable[[list[Any]], Any]

    @property
    def response_format(self) -> dict[str, Any]:
        schema = strict_object(
            reasoning={"type": "string"}, **{self.key: {"type": "array", "items": self.item_schema}}
        )
        return {"type": "json_schema", "json_schema": {"name": self.key, "strict": True, "schema": schema}}

    def read(self, reply: str | None, finish_reason: str | None = None) -> ParsedReply:
        if finish_reason in ("length", "max_tokens"):
            raise UnreadableReplyError("was cut off; raise max_tokens, which hidden reasoning also uses up")
        given = (dict(pairs).get(self.key) for pairs in split_reply(reply or "").objects)
        lists = [each for each in given if isinstance(each, list)]
        try:
            return ParsedReply(self.read_items(lists[-1]), "")
        except (IndexError, KeyError, TypeError, ValueError):
            raise UnreadableReplyError(f'has no JSON object in which "{self.key}" is {self.offer}') from None
