"""Stand in for Slack: `python print_alerts.py PORT` prints the messages sent to json://127.0.0.1:PORT."""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


class PrintMessage(BaseHTTPRequestHandler):
    """Prints the title and text of each message."""

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(message["title"], message["message"], "", sep="\n", flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9000), PrintMessage)
print(f"Waiting for messages to json://127.0.0.1:{server.server_port}\n", flush=True)
with suppress(KeyboardInterrupt):
    server.serve_forever()
