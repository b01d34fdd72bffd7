"""A reverse proxy on loopback that mounts a service under a path prefix, and can fail."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/gpus"


class Proxy:
    """`mode` is `open`, `cut` (connections end) or `stalled` (they stay, and nothing comes)."""

    def __init__(self, port):
        self.mode = "open"
        self.outside_the_prefix = []
        self._port = port
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._server.server_activate()
        self._server.proxy = self
        self._upstreams = set()
        self.url = f"http://127.0.0.1:{self._server.server_port}{PREFIX}"

    def cut(self):
        self.mode = "cut"
        for upstream in list(self._upstreams):
            with suppress(OSError):
                upstream.shutdown(2)

    def relay(self, handler):
        headers = {name: value for name, value in handler.headers.items() if name.lower() != "connection"}
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(handler.command, handler.path.removeprefix(PREFIX), body, headers)
            self._upstreams.add(connection.sock)
            response = connection.getresponse()
            handler.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    handler.send_header(name, value)
            handler.end_headers()
            while (chunk := response.read1()) and self.mode != "cut":
                if self.mode == "open":
                    handler.wfile.write(chunk)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server.proxy
        if not self.path.startswith(f"{PREFIX}/"):
            proxy.outside_the_prefix.append(self.path)
            self.send_error(404)
        elif proxy.mode == "cut":
            self.send_error(502)
        else:
            with suppress(OSError, HTTPException):
                proxy.relay(self)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
