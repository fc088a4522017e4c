"""A ticket tracker on loopback, in memory: python ticket_server.py [PORT]"""

import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


class TicketServer(HTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tickets: dict[str, Any] = {}
        self.numbers = itertools.count(1)


class Handler(BaseHTTPRequestHandler):
    """POST /tickets, and GET, PUT and DELETE /tickets/ID."""

    server: TicketServer

    def answer(self) -> None:
        tickets, id = self.server.tickets, self.path.removeprefix("/tickets").strip("/")
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if self.command == "POST":
            id = str(next(self.server.numbers))
        if self.command in ("POST", "PUT"):
            tickets[id] = given
        self.send_response(200 if id in tickets else 404)
        self.end_headers()
        found = tickets.pop(id, None) if self.command == "DELETE" else tickets.get(id)
        self.wfile.write(json.dumps({"id": id} if self.command == "POST" else found).encode())

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet."""


if __name__ == "__main__":
    server = TicketServer(int(sys.argv[1]) if sys.argv[1:] else 8000)
    print(server.url, flush=True)
    server.serve_forever()
