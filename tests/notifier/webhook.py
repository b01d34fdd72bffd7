"""A real webhook for the notifier to call."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret-path"


@contextmanager
def webhook(host="127.0.0.1"):
    """Its list holds what it took. It refuses while `status` is not 200."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (server.taken if server.status == 200 else server.refused).append(body)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Hook) as server:
        server.taken, server.refused, server.status = [], [], 200
        server.url = f"json://{host}:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
