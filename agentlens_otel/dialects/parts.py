"""The parts of one message's content: text, thinking, media, documents and tools."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import CUT_MARK, decode, dig, first_of, media_placeholder
from agentlens_otel.dialects.reply_text import without_thinking
from agentlens_otel.dialects.searches import with_cited_text, without_ciphertext
from agentlens_otel.dialects.tool_parts import ToolPart, tool_part
from agentlens_otel.dialects.turns import Turn
from agentlens_otel.dialects.view import tolerantly
from agentlens_otel.text import as_text

TEXT_TYPES = ("text", "output_text")
THOUGHT_TYPES = (
    "reasoning",
    "thinking",
    "redacted_thinking",
    "reasoning_text",
    "reasoning_content",
    "thought",
    "compaction",
)
_MEDIA_WORDS = ("image", "audio", "video", "file", "blob", "uri", "document", "binary", "inline", "media")
_MEDIUM_KEYS = ("modality", "mime_type", "mimeType", "mediaType", "media_type")
_WITHHELD = ("", "__REDACTED__", "<elided>")
_UNSAID_KEYS = ("reasoning", "cachePoint", "thought")
_SENTENCE_GOES_ON = re.compile(r"[\s,.;:!?)\]%。、a-z]")
_SENTENCE_IS_OPEN = re.compile(r"[\s(\[$€£、\u3040-\u9fff]")


def read_parts(content: Any, role: str) -> list[Turn]:
    """One message may hold a whole loop of calls, results and the answer, and so several turns."""
    is_reply = role == "assistant"
    if content is None or (isinstance(content, str) and content in _WITHHELD):
        return [Turn(role)]
    if isinstance(content, str):
        return [Turn(role, without_thinking(content) if is_reply else content, ends_in_text=True)]
    parts: Sequence[Any] = content if isinstance(content, (list, tuple)) else (content,)
    if is_reply and len(parts) > 1 and any(dig(part, "type") == "web_search_tool_result" for part in parts):
        parts = with_cited_text(list(parts))
    turns, after_citation = [Turn(role)], False
    for part in parts:
        cited = False
        if isinstance(part, dict):
            cited = is_reply and bool(part.get("citations") or part.get("citationsContent"))
            part = _read_part(turns, part)
        if part is not None and not (isinstance(part, str) and part in _WITHHELD):
            turn, text = _open_turn(turns), as_text(part)
            if turn.text and not (is_reply and (cited or after_citation or _one_sentence(turn.text, text))):
                text = "\n" + text
            turn.text, turn.ends_in_text, after_citation = turn.text + text, True, cited
    for turn in turns if is_reply else ():
        turn.text = turn.text and without_thinking(turn.text)
    return turns


def _one_sentence(before: str, after: str) -> bool:
    """Providers split a reply into blocks at citations, even inside a sentence."""
    return bool(_SENTENCE_IS_OPEN.match(before[-1]) or _SENTENCE_GOES_ON.match(after))


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if isinstance(content, dict) and "parts" in content:
        content = content["parts"]
    return "\n".join(turn.text for turn in read_parts(content, "user") if turn.text)


def result_value(result: Any) -> Any:
    """A tool's result without the text blocks or typed wrapper that carried it."""
    result = decode(result)
    if isinstance(result, dict) and result.keys() == {"type", "value"}:
        return decode(result["value"])
    if isinstance(result, (list, tuple)) and result and all(map(_is_block, result)):
        return decode(text_of(result))
    return result


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and (
        item.keys() in ({"text"}, {"json"}) or type_of(item) in ("text", "image")
    )


def type_of(part: dict[str, Any]) -> str:
    kind = part.get("type") or part.get("part_kind") or part.get("block_type")
    return kind.replace("-", "_") if isinstance(kind, str) and not kind.endswith(CUT_MARK) else ""


def add_tool_part(turns: list[Turn], part: ToolPart) -> None:
    call, result = part
    if call:
        turn = _open_turn(turns)
        turn.calls.append(call)
        turn.ends_in_text = False
    if result:
        result.result = without_ciphertext(result_value(result.result))
        turns[-1].results.append(result)


def _open_turn(turns: list[Turn]) -> Turn:
    """Results end a turn."""
    if turns[-1].results and turns[-1].role == "assistant":
        turns.append(Turn("assistant"))
    return turns[-1]


def _read_part(turns: list[Turn], part: dict[str, Any]) -> Any:
    """Gives what the part says, after adding any tool or document in it to the turns."""
    if "message_content" in part:
        part = part | (part["message_content"] or {})
    kind = type_of(part)
    if kind in THOUGHT_TYPES or part.get("thought") is True:
        return None
    if kind == "text":
        text = first_of(part, "content", "text")
        return text.get("value") if isinstance(text, dict) else text
    if tool := tool_part(part, kind):
        add_tool_part(turns, tool)
        return None
    if turns[-1].role != "assistant" and (document := tolerantly(_document_text, part, kind)):
        turns[-1].attachments += (document,)
        return "[file]"
    return _part_text(part, kind)


def _document_text(part: dict[str, Any], kind: str) -> str | None:
    """The text of a document or search result that the application attached for the model to draw on."""
    if guarded := dig(part, "guardContent", "text"):
        return guarded["text"] if "grounding_source" in (guarded.get("qualifiers") or ()) else None
    if passage := part if kind == "search_result" else part.get("searchResult"):
        return text_of(passage["content"])
    if kind in ("text_plain", "resource"):
        return text_of(dig(part.get("resource") or part, "text"))
    holder = first_of(part, "document", "inlineData", "inline_data") or part
    source = holder["source"] if isinstance(holder.get("source"), dict) else holder
    if kind == "document" or "document" in part:
        plain = source["data"] if source.get("type") == "text" else first_of(source, "text", "content")
        if plain:
            return text_of(plain)
    if str(first_of(source, *_MEDIUM_KEYS[1:])).startswith("text/"):
        return base64.b64decode(first_of(source, "data", "content", "base64"), validate=True).decode()
    return None


def _part_text(part: dict[str, Any], kind: str) -> Any:
    if isinstance(text := first_of(part, "text", "refusal", "transcript"), str):
        return text
    name = kind or next((key for key, value in part.items() if isinstance(value, dict)), "")
    inner = part[name] if isinstance(part.get(name), dict) else part
    if name == "guardContent":
        return dig(inner, "text", "text") or "[image]"
    if name == "citationsContent":
        return "".join(block.get("text") or "" for block in inner.get("content") or ())
    if any(word in name.lower() for word in _MEDIA_WORDS):
        spoken = inner.get("transcript") or dig(inner, "audio", "transcript")
        return spoken or media_placeholder(f"{name} {first_of(inner, *_MEDIUM_KEYS)}")
    if kind or part.keys() <= {"type", "json", "content"}:
        return first_of(part, "content", "json")
    return None if any(key.startswith(_UNSAID_KEYS) for key in part) else part or None
