"""Token logins, as Harbor asks for them, against a stand-in."""

import base64
import http.server
import threading

import pytest

from sealift.fleet.registry import Repository
from sealift_runtime.errors import SealiftError


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        given, body = self.headers["Authorization"], b""
        if self.path == "/token?service=harbor&scope=repository%3Aapps%2Fapp%3Apull":
            body = b'{"token": "granted"}' * (given == f"Basic {base64.b64encode('用户:pass'.encode()).decode()}")
        elif given == "Bearer granted":
            body = b"the manifest"
        self.send_response(200 if body else 401)
        realm = f"http://127.0.0.1:{self.server.server_port}/token"
        self.send_header(
            "WWW-Authenticate", f'Bearer realm="{realm}",service="harbor",scope="repository:apps/app:pull"'
        )
        self.end_headers()
        self.wfile.write(body)


def test_a_token_is_fetched_with_the_login():
    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        image = f"127.0.0.1:{server.server_port}/apps/app"
        assert Repository(image, login=("用户", "pass")).manifest("1.0") == b"the manifest"
        with pytest.raises(SealiftError, match="401"):
            Repository(image, login=("用户", "wrong")).manifest("1.0")
        server.shutdown()
