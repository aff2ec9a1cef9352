"""`raywarden run` for tests that lose events: it asks the sandbox's `tamper` about each delivery.

Usage: standalone.py PORT run ...
"""

import json
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import flask
import urllib3


def main():
    from raywarden.cli.main import main as command
    from raywarden.standalone.dispatch import Dispatcher

    url, enqueue = f"http://127.0.0.1:{sys.argv.pop(1)}", Dispatcher.enqueue
    pool = urllib3.PoolManager(maxsize=64, timeout=30)

    def tampered(self, name, key, message):
        question = [name.replace("_", "-"), message.headers, message.body.decode()]
        is_taken = True
        for delay in pool.request("POST", url, json=question).json():
            if delay:
                timer = threading.Timer(delay, enqueue, (self, name, key, message))
                timer.daemon = True
                timer.start()
            else:
                is_taken &= enqueue(self, name, key, message)
        return is_taken

    def with_publisher(self, create=Dispatcher.__init__):
        """The sandbox on Knative always has one, and tests watch the outcomes that go to it."""
        create(self)
        self.subscribe("pubsub_publisher", lambda _: flask.Response(status=204))

    Dispatcher.enqueue, Dispatcher.__init__ = tampered, with_publisher
    command()


@contextmanager
def open_standalone(directory, *, tuning=None, entry=(sys.executable, "-P", __file__), **how):
    """Like `open_sandbox`, and `box.broker.tamper` works as it does there."""
    from raywarden.sandbox.sandbox import open_sandbox
    from raywarden.sandbox.standins.broker import Message
    from raywarden.sandbox.standins.knative import Tuning

    box = None

    class Asked(BaseHTTPRequestHandler):
        def do_POST(self):
            to, headers, body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            delays = box.broker.tamper(to, Message(headers, body.encode())) if box else [0]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(delays).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """Tests kill the process that asks."""

    with Server(("127.0.0.1", 0), Asked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tuning = replace(tuning or Tuning(), standalone_command=[*entry, str(server.server_port)])
        try:
            with open_sandbox(directory, tuning=tuning, standalone=True, **how) as box:
                yield box
        finally:
            server.shutdown()


if __name__ == "__main__":
    main()
