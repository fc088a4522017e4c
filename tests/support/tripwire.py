"""A loopback proxy in front of moto, at which a test can act while a request passes."""

import http.client
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Tripwire(ThreadingHTTPServer):
    """`passed` is called with each operation once moto has carried it out, before the reply.

    An operation is a name such as `PutParameter`, or for S3 a method and a path. One that
    `blocks` returns true for never reaches moto.
    """

    daemon_threads = True

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            self.close_connection = True
            body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
            operation = self.operation(body)
            if len(body) < size or self.server.blocks(operation):
                return
            upstream = http.client.HTTPConnection(self.server.upstream)
            del self.headers["Expect"]
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
            upstream.close()
            self.server.passed(operation)
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def operation(self, body):
            target = self.headers.get("X-Amz-Target", "").rpartition(".")[2]
            [action] = parse_qs(body.decode(errors="replace")).get("Action", [""])
            return target or action or f"{self.command} {self.path}"

        def handle(self):
            with suppress(ConnectionError):  # Its client may have just been killed.
                super().handle()

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.upstream, self.url = urlsplit(url).netloc, f"http://127.0.0.1:{self.server_port}"
        self.passed = self.blocks = lambda _operation: False


@contextmanager
def tripwire(url):
    with Tripwire(url) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
