"""A server on loopback that keeps the notifications which Apprise's json:// posts to it."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cretT0ken"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tries += 1
        self.server.answering.wait(60)
        if (status := self.server.status) == 200:
            self.server.messages.append(message)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *args):
        pass


class Webhook(ThreadingHTTPServer):
    """Set `status` to make it refuse, or clear `answering` to make it hang."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/{SECRET}"
        self.messages, self.status, self.tries = [], 200, 0
        self.answering = threading.Event()
        self.answering.set()

    @property
    def titles(self):
        return [each["title"].removeprefix("agentlens: ") for each in self.messages]

    @property
    def texts(self):
        return [each["message"] for each in self.messages]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.answering.set()
        self.shutdown()
        self.server_close()
