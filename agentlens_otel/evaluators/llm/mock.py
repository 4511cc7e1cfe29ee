"""A scripted client, for testing judges without a model."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agentlens_otel.evaluators.llm.client import LLMRequest, LLMResponse, Usage
from agentlens_otel.model import ToolCall

Reply = str | LLMResponse | ToolCall | Sequence[ToolCall]
Script = Sequence[Reply] | Mapping[str, Reply] | Callable[[LLMRequest], Reply]


class MockExhaustedError(LookupError):
    """A MockLLM was asked more often than its list has replies."""


class MockNoMatchError(LookupError):
    """No pattern of a MockLLM is found in the request."""


class MockLLM:
    """Replies from a list (in order), a function of the request, or a mapping of patterns to replies."""

    def __init__(
        self, script: Script, *, model: str = "mock", cycle: bool = False, default: Reply | None = None
    ) -> None:
        if isinstance(script, str):
            raise TypeError("MockLLM takes a list, a mapping or a function; for one reply, write [reply]")
        self.model = model
        self.requests: list[LLMRequest] = []
        self._script, self._cycle, self._default = script, cycle, default
        self._lock = threading.Lock()

    @property
    def calls(self) -> int:
        return len(self.requests)

    def reset(self) -> None:
        """Forget the requests and start the script again."""
        self.requests.clear()

    def complete(self, request: LLMRequest) -> LLMResponse:
        with self._lock:
            position = len(self.requests)
            self.requests.append(request)
        reply = self._reply(request, position)
        if isinstance(reply, LLMResponse):
            return replace(reply, model=reply.model or self.model)
        text = reply if isinstance(reply, str) else ""
        calls = [] if isinstance(reply, str) else [reply] if isinstance(reply, ToolCall) else list(reply)
        asked = sum(len(turn.content.split()) for turn in request.messages)
        return LLMResponse(text, calls, Usage(asked, len(text.split()), 0.0), model=self.model)

    async def acomplete(self, request: LLMRequest) -> LLMResponse:
        return self.complete(request)

    def _reply(self, request: LLMRequest, position: int) -> Reply:
        script = self._script
        if callable(script):
            return script(request)
        if isinstance(script, Mapping):
            for pattern, reply in script.items():
                if re.search(pattern, request.last_user_message or ""):
                    return reply
            failure: LookupError = MockNoMatchError("no pattern of the MockLLM is in the request")
        elif position < len(script) or (self._cycle and script):
            return script[position % len(script)]
        else:
            failure = MockExhaustedError(f"the MockLLM has only {len(script)} replies")
        if self._default is None:
            raise failure
        return self._default
