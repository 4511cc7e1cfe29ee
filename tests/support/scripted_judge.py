"""A chat server on loopback that answers from a script, in the format of the provider that the path names."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


@dataclass
class Reply:
    content: str | None = None
    status: int = 200
    finish_reason: str = "stop"
    headers: dict = field(default_factory=dict)
    tool_calls: list | None = None
    refusal: str | None = None
    # The whole body, for a provider's own wording of an error.
    body: dict | None = None


def approve(prompt):
    """Readable as a rubric score and as a pass."""
    return json.dumps({"reasoning": "Meets the criteria.", "score": 5, "verdict": "pass"})


def _prompt(request):
    if "prompt" in request:
        return request["prompt"]
    if "contents" in request:
        return "\n".join(part["text"] for turn in request["contents"] for part in turn["parts"])
    return "\n".join(str(message.get("content") or "") for message in request["messages"])


def _answer(path, request, reply, number):
    message = {"role": "assistant", "content": reply.content}
    if path.endswith(("/api/chat", "/api/generate")):
        said = {"message": message} if path.endswith("chat") else {"response": reply.content}
        return {"model": request["model"], **said, "done": True, "prompt_eval_count": 100, "eval_count": 20}
    if path.endswith("/converse"):
        return {
            "output": {"message": {"role": "assistant", "content": [{"text": reply.content}]}},
            "stopReason": "end_turn",
            "usage": {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120},
        }
    message |= {"tool_calls": reply.tool_calls, "refusal": reply.refusal}
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": f"{request.get('model')}-2026-01-01",
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
        "usage": dict(USAGE),
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the caller gave up, or was killed
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/api/show"):  # litellm asks Ollama about the model
            return self._send(Reply(), {})
        prompt = _prompt(request)
        self.server.requests.append(request)
        self.server.headers.append(dict(self.headers))
        self.server.prompts.append(prompt)
        reply = self.server.script(prompt)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if reply.status == 200:
            answer = _answer(self.path, request, reply, len(self.server.requests))
        else:
            answer = {"error": {"message": reply.content or "scripted failure"}}
        return self._send(reply, reply.body or answer)

    def _send(self, reply, answer):
        body = json.dumps(answer).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class ScriptedJudge(ThreadingHTTPServer):
    """Set `script` to a function from the prompt to a text or a Reply."""

    request_queue_size = 256

    def __init__(self, script=approve):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests, self.headers, self.prompts = [], [], []
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.api_base = f"{self.address}/v1"

    @property
    def settings(self):
        """The `judge` section of a configuration that asks this server."""
        return {"model": "openai/scripted", "api_base": self.api_base}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
