"""A payment service. Only an idempotency key keeps it from charging or refunding twice."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PaymentServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charges, self.refunds, self.posts = {}, {}, []
        self.pending = False
        """Refunds are taken, and do not show yet."""
        self.faults = {}
        """For a path: what happens once, in place of the answer to a request that took effect."""

    def balance(self):
        cents = dict(self.charges.values())
        return sum(cents.values()) - sum(cents[charge] for charge in self.refunds.values())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (_, what, name) = self.server, self.path.split("/")
        if what == "charges":
            self.answer(server.charges.get(name, [None])[0])
        else:
            self.answer(name in server.refunds.values() and not server.pending)

    def do_POST(self):
        server, made = self.server, None
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.posts.append((self.path, body["key"]))
        if self.path == "/charges":
            new = (f"ch_{len(server.charges)}", body["cents"])
            made = server.charges.setdefault(body["key"], new)[0]
        else:
            server.refunds.setdefault(body["key"], body["charge"])
        if fault := server.faults.pop(self.path, None):
            fault()
        else:
            self.answer(made)

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass
