"""One conversation, as a chat."""

from agentlens_otel.text import one_line
from agentlens_otel.web.exchange import Page, PageRequest, Site, error_page


def show(site: Site, request: PageRequest) -> Page:
    session_id = request.fields.get("session_id") or request.fields.get("id", "")
    conversation = site.reader.conversations.get(session_id, request.fields.get("service"))
    if conversation is None:
        return error_page(
            404,
            "No turn of this conversation is stored",
            f"Nothing has the id {one_line(session_id, 100)!r}. It may not have been sampled, "
            f"have been forgotten, or be more than {site.config().retention.days:g} days old.",
        )
    values = {
        "conversation": conversation,
        "inbox": request.back,
        "whole": bool(request.text("whole")),
        "idle_ms": site.config().assembly.conversation_idle * 1000,
        "judges": {(each.evaluator, each.version) for each in site.reader.judges.versions()},
    }
    return Page("chat.html", values)
