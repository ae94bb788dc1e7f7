"""What the tests of protect and verify share."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from unittest.mock import patch

from PIL import Image

NAMES = ["zero", "one", "two", "three", "=four", "<b>five", "six", "sépt", "number eight", "nine"]


def fixed_entropy(value=1):
    """A repeatable secret. protectkit itself has no way to ask for one."""
    return patch("secrets.token_bytes", lambda count: bytes([value]) * count)


def picture(pixels):
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def serving(answers):
    """A suspect on loopback that replies `answers(count)` to so many images. Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            images = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["images"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers(len(images))).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/predict"
        finally:
            server.shutdown()
