"""Serves moto on a loopback port, behind `aws_front`, without most of its cost for each request."""

import gc
import io
import os
import sys
from functools import cache

import botocore.session
import flask.debughelpers
import moto.backends
import moto.core.responses
from moto.moto_server.werkzeug_app import (
    DomainDispatcherApplication,
    MotoRequestHandler,
    create_backend_app,
)
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app

from tests.support import moto_gaps
from tests.support.aws_front import Answer, Front, Request

APP = DomainDispatcherApplication(create_backend_app)


class Handler(MotoRequestHandler):
    """Werkzeug's own closes each connection, and then waits for more input."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle_expect_100(self):
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def run_wsgi(self):
        environ = self.make_environ()
        chunked = environ.get("wsgi.input_terminated")
        size = int(environ.get("CONTENT_LENGTH") or 0)
        body = environ["wsgi.input"].read(-1 if chunked else size)
        if len(body) < size and not chunked:  # Its client was killed.
            self.close_connection = True
            return
        status, headers, content = self.server.front.answer(Request(environ, body))
        self.send_response(status)
        headers = {"Content-Length": str(len(content)), **headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log(self, *_):
        pass

    log_request = log


def ask_moto(request):
    environ = {**request.environ, "wsgi.input": io.BytesIO(request.body)}
    try:
        content, status, headers = run_wsgi_app(APP, environ, buffered=True)
    except Exception as error:
        return Answer(500, {}, repr(error).encode())
    head = environ["REQUEST_METHOD"] == "HEAD"
    kept = {n: v for n, v in headers if head or n.lower() != "content-length"}
    named = {"Content-Length" if n.lower() == "content-length" else n: v for n, v in kept.items()}
    return Answer(int(status[:3]), named, b"".join(content))


if __name__ == "__main__":
    os.environ["MOTO_PORT"] = port = sys.argv[1]
    # For each request, moto lists its own folder and inspects a class of hundreds of methods.
    modules = list(moto.backends.list_of_moto_modules())
    moto.backends.list_of_moto_modules = lambda: modules
    moto.core.responses.method_names_from_class = cache(moto.core.responses.method_names_from_class)
    APP.get_backend_for_host = cache(APP.get_backend_for_host)
    # Flask makes a class for each request, to explain a mistake in HTML forms.
    flask.debughelpers.attach_enctype_error_multidict = lambda _: None
    # Each of moto's sessions would parse botocore's data again.
    botocore.session.create_loader = cache(botocore.session.create_loader)
    moto_gaps.fill()
    gc.set_threshold(200_000)
    server = make_server("127.0.0.1", int(port), None, threaded=True, request_handler=Handler)
    server.front = Front(ask_moto, f"http://127.0.0.1:{port}")
    server.serve_forever()
