"""A real Redis on loopback that can be stopped and started with its data intact."""

import json
from pathlib import Path

import redis

from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening
from raywarden.sandbox.real.tools import find_tool


class RedisServer:
    def __init__(
        self,
        directory: Path,
        *options: object,
        host: str = LOOPBACK,
        port: int = 0,
        password: str | None = None,
        program: Path | None = None,
    ) -> None:
        self.host, self.port = host, port or free_port()
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        directory.mkdir(parents=True, exist_ok=True)
        # A file, because a Sentinel must have one that it can rewrite.
        config = directory / "redis.conf"
        config.write_text(f"requirepass {json.dumps(password)}\n" if password else "")
        command = [
            program or find_tool("redis-server"),
            config,
            "--bind",
            host,
            "--port",
            self.port,
        ]
        persistence = ["--appendonly", "yes", "--save", ""] if "--sentinel" not in options else []
        self.process = Process(
            [*command, *persistence, *options], directory / "redis.log", cwd=directory
        )
        self.client = redis.Redis.from_url(f"redis://{self.address}", password=password, protocol=2)

    def start(self) -> None:
        self.process.start()
        self.process.wait_until(self._has_loaded)

    def stop(self) -> None:
        self.process.kill()
        self.client.connection_pool.disconnect()

    def _has_loaded(self) -> bool:
        if not is_listening(self.port, self.host):
            return False
        try:
            self.client.ping()
        except redis.BusyLoadingError:
            return False
        return True
