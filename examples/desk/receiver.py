"""Prints headstart's webhooks, once it has checked their signatures: receiver.py SECRET_FILE PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BYTES = 100_000
webhook = Webhook(Path(sys.argv[1]).read_text().strip())
seen: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            body = self.rfile.read(max(0, min(int(self.headers["Content-Length"] or 0), MAX_BYTES)))
            alert = webhook.verify(body, dict(self.headers))
        except (WebhookVerificationError, ValueError):
            self.send_error(401, "The signature is wrong")
            return
        # A firing can be delivered twice, and then has the same id.
        if self.headers["webhook-id"] not in seen:
            seen.add(self.headers["webhook-id"])
            print("Verified:", json.dumps(alert, indent=2), flush=True)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[2])), Receiver)
print(f"Listening at http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
