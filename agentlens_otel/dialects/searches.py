"""The searches that a provider records beside its reply, and the pages of them that cannot be read."""

from typing import Any

from agentlens_otel.dialects.decoding import dig, first_of
from agentlens_otel.dialects.tool_parts import ToolPart, as_written
from agentlens_otel.dialects.turns import Call

# Judges and checks must know that the model read more than the trace shows.
UNREADABLE_PAGE = "[document not recorded]"
_ENCRYPTED = ("encrypted_content", "encryptedContent")


def searches_of_response(response: dict[str, Any], choice: dict[str, Any]) -> list[ToolPart]:
    """Gemini lists them on the candidate, and Perplexity and xAI on the response."""
    if pages := response.get("search_results") or response.get("citations"):
        return [_search("web_search", pages=pages)]
    metadata = first_of(choice, "groundingMetadata", "grounding_metadata") or {}
    queries = first_of(metadata, "webSearchQueries", "web_search_queries")
    chunks = first_of(metadata, "groundingChunks", "grounding_chunks") or ()
    passages = [p for chunk in chunks if (p := first_of(chunk, "retrievedContext", "retrieved_context"))]
    searches = []
    # Of a web page Gemini gives the address, not the text.
    if queries or chunks:
        name = "google_search" if queries or not passages else "retrieval"
        searches.append(_search(name, {"queries": queries} if queries else None, passages or None))
    if fetched := first_of(choice, "urlContextMetadata", "url_context_metadata"):
        searches.append(_search("url_context", fetched))
    return searches


def searches_of_message(message: dict[str, Any]) -> list[ToolPart]:
    """Groq lists the tools that it ran, Azure the passages that it found, and OpenAI the pages cited."""
    if executed := message.get("executed_tools"):
        return [
            _search(tool.get("type") or "tool", as_written(tool.get("arguments")), tool.get("output"))
            for tool in executed
        ]
    if passages := dig(message, "context", "citations"):
        return [_search("retrieval", pages=passages)]
    cited = [page for each in message.get("annotations") or () if (page := dig(each, "url_citation"))]
    return [_search("web_search", pages=cited)] if cited else []


def _search(name: str, arguments: Any = None, pages: Any = None) -> ToolPart:
    if isinstance(pages, list) and not any(map(_has_text, pages)):
        pages = [*pages, UNREADABLE_PAGE]
    return Call(name, arguments=arguments, hosted=True), Call(name, result=pages)


def _has_text(page: Any) -> bool:
    return isinstance(page, dict) and bool(first_of(page, "text", "content", "snippet"))


def without_ciphertext(result: Any) -> Any:
    """Anthropic encrypts the pages that it found."""
    if not isinstance(result, list) or not any(dig(result, 0, key) for key in _ENCRYPTED):
        return result
    return [
        {key: value for key, value in page.items() if key not in _ENCRYPTED} | {"content": UNREADABLE_PAGE}
        if isinstance(page, dict)
        else page
        for page in result
    ]


def with_cited_text(parts: list[Any]) -> list[Any]:
    """What the answer cites is all that can be read of an encrypted page."""
    cited: dict[Any, list[Any]] = {}
    for part in parts:
        for citation in dig(part, "citations") or ():
            cited.setdefault(dig(citation, "url"), []).append(dig(citation, "cited_text"))

    def with_citations(page: dict[str, Any]) -> dict[str, Any]:
        return page | {"cited_text": cited[page["url"]]} if page.get("url") in cited else page

    return [
        part | {"content": [with_citations(page) for page in part["content"]]}
        if dig(part, "content", 0, "type") == "web_search_result"
        else part
        for part in parts
    ]
