"""The shop's own evaluator of conversations. It is a plain function, and calls no model."""

import re

from agentlens_otel.evaluators.custom import evaluator
from agentlens_otel.model import Conversation, EvalResult

_NAME = "remembers_order"


@evaluator(name=_NAME, scope="conversation", register=False)
def remembers_order(conversation: Conversation) -> EvalResult:
    """Fails if the agent asks for an order number that the customer has given in an earlier turn."""
    given = None
    for number, turn in enumerate(conversation.runs, 1):
        if given and "your order number?" in (turn.output or ""):
            reason = f"In turn {number} the agent asks for the order number, but was already told {given[1]}."
            replies = [step.span_id for step in turn.known_steps() if step.kind == "model"]
            return EvalResult(_NAME, 0.0, False, reason, blamed_span_id=replies[-1] if replies else None)
        given = given or re.search(r"order (\d+)", turn.input or "")
    return EvalResult(_NAME, 1.0, True, "The agent never asks for an order number twice.")
