"""An HTTP server that answers as told, for what a real dashboard or broker cannot be made to do."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from raywarden.sandbox.processes import LOOPBACK


class Scripted(ThreadingHTTPServer):
    def __init__(self, answer, certificate=None, host=LOOPBACK):
        """`answer` takes the method, headers and body, and gives the status, headers and body."""
        self.requests = []
        self.answer = answer
        super().__init__((host, 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://{host}:{self.port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
            self.url = f"https://{host}:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that hangs up on an oversized reply is what the test wants."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.headers, body))
        status, headers, reply = self.server.answer(self.command, self.headers, body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        """Quiet."""


class ScriptedDashboard(Scripted):
    """Reports the apps that it was given or was last sent, in Ray's format."""

    def __init__(self, *apps, token="", host=LOOPBACK):
        self.apps, self._token = list(apps), token
        super().__init__(self._serve, host=host)

    def count(self, method):
        return sum(each[0] == method for each in self.requests)

    def _serve(self, method, headers, body):
        if self._token and headers.get("x-ray-authorization") != f"Bearer {self._token}":
            return 401, {}, b""
        if method == "PUT":
            self.apps = json.loads(body)["applications"]
            return 200, {}, b""
        report = {
            app["name"]: {"status": "RUNNING", "deployed_app_config": app} for app in self.apps
        }
        return 200, {}, json.dumps({"applications": report}).encode()
