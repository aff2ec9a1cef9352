"""An HTTP server that no caller can fill: it shares its process with every deadline."""

import io
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import flask
from werkzeug.serving import DechunkedInput

_MOST_CONNECTIONS = 32
_LARGEST_HEAD = 32 * 2**10


class _Handler(WSGIRequestHandler):
    timeout = 10

    def parse_request(self) -> bool:
        """The standard library would read 6 MiB of headers."""
        stream, head = self.rfile, b""
        while (line := stream.readline(_LARGEST_HEAD - len(head))).strip():
            head += line
        if not line:
            return False
        self.rfile = io.BytesIO(head)
        try:
            return super().parse_request()
        finally:
            self.rfile = stream

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, host: str, port: int, answer: Callable[[flask.Request], flask.Response]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._answer = answer
        # The oldest first, and whether each has been told to go.
        self._open: dict[socket.socket, bool] = {}
        self._lock = threading.Lock()
        self.set_app(self._respond)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def server_bind(self) -> None:
        """Without asking a resolver for the host's name."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = "raywarden", self.server_address[1]
        self.setup_environ()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """The oldest connection makes room, or idle ones could keep the kubelet's probe out."""
        with self._lock:
            staying = [each for each, is_leaving in self._open.items() if not is_leaving]
            if len(staying) >= _MOST_CONNECTIONS:
                self._open[staying[0]] = True
                with suppress(OSError):
                    staying[0].shutdown(socket.SHUT_RDWR)
            self._open[request] = False
            return len(self._open) <= 4 * _MOST_CONNECTIONS

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A caller that hangs up or falls silent is no news."""

    def _respond(self, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        if environ.get("HTTP_TRANSFER_ENCODING", "").lower() == "chunked":
            environ["wsgi.input"] = DechunkedInput(environ["wsgi.input"])
            environ["wsgi.input_terminated"] = True
        return self._answer(flask.Request(environ))(environ, start)
