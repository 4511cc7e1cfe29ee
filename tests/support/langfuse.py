"""A server on loopback that takes scores by the rules of Langfuse's published API."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {"LANGFUSE_PUBLIC_KEY": "pk-lf-1", "LANGFUSE_SECRET_KEY": "sk-lf-2"}
_LOGIN = "Basic " + base64.b64encode(":".join(KEYS.values()).encode()).decode()
_TEXTS = {"id", "traceId", "observationId", "sessionId", "name", "dataType", "comment", "environment"}


def _is_valid(score):
    kinds = {"NUMERIC": int | float, "CATEGORICAL": str}
    return (
        score.keys() <= _TEXTS | {"value", "metadata"}
        and all(isinstance(score[key], str) for key in score.keys() & _TEXTS)
        and score.get("name")
        and isinstance(score.get("value"), kinds[score.get("dataType", "NUMERIC")])
        and ("traceId" in score) != ("sessionId" in score)
        and ("observationId" not in score or "traceId" in score)
        and re.fullmatch(r"(?!langfuse)[a-z0-9_-]{1,40}", score.get("environment", "default"))
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        score = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/api/public/scores":
            status = 404
        elif self.headers["Authorization"] != _LOGIN:
            status = 401
        elif self.headers["Content-Type"] != "application/json" or not _is_valid(score):
            status = 400
        else:
            status = self.server.status(score)
        if status == 200:
            self.server.by_id[score["id"]] = score
        body = json.dumps({"id": score.get("id")}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Langfuse(ThreadingHTTPServer):
    """Set `status` to a function of a valid score to make it fail."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"backend": "langfuse", "endpoint": self.url}
        self.status = lambda score: 200
        self.by_id = {}

    @property
    def scores(self):
        return list(self.by_id.values())

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
