"""Every kind of Redis that Ray can use, as real servers, and two servers that misbehave."""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import redis
import trustme

from raywarden.sandbox.processes import LOOPBACK, free_port, wait_for
from raywarden.sandbox.real.redis import RedisServer
from raywarden.sandbox.real.tools import find_tool

# Loopback, but not among the sandbox's direct hosts.
OTHER_IP = "127.0.0.2"


class Servers(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory, self._count = directory, 0

    def _folder(self):
        self._count += 1
        return self._directory / f"redis-{self._count}"

    def redis(self, *options, **how):
        server = RedisServer(self._folder(), *options, **how)
        self.callback(server.stop)
        server.start()
        return server

    def unlisted(self, **how):
        """A Job can reach it; a function may not."""
        server = self.redis(**how)
        server.address = f"external.test:{server.port}"
        return server

    def valkey(self):
        return self.redis(program=find_tool("valkey-server", ("valkey-server",)))

    def behind(self, service, **how):
        return self.redis(host=service["spec"]["clusterIP"], port=6379, **how)

    def tls(self, *, mutual, host=LOOPBACK):
        """Its certificate is for another name. Its `client` uses a second, plain port."""
        authority, folder, port = trustme.CA(), self._folder(), free_port()
        folder.mkdir()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued = authority.issue_cert("elsewhere.example")
        issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        server = self.redis(
            *("--tls-port", port, "--tls-ca-cert-file", folder / "ca.pem"),
            *("--tls-cert-file", folder / "server.pem", "--tls-key-file", folder / "server.pem"),
            *("--tls-auth-clients", "yes" if mutual else "no"),
            host=host,
        )
        server.address = f"rediss://{host}:{port}"
        client = authority.issue_cert("ray.example")
        server.pems = {"RAY_REDIS_CA_CERT": authority.cert_pem.bytes().decode()}
        if mutual:
            server.pems["RAY_REDIS_CLIENT_CERT"] = client.cert_chain_pems[0].bytes().decode()
            server.pems["RAY_REDIS_CLIENT_KEY"] = client.private_key_pem.bytes().decode()
        return server

    def replica_of(self, primary):
        primary.client.config_set("repl-diskless-sync-delay", 0)
        replica = self.redis("--replicaof", primary.host, primary.port)
        wait_for(lambda: replica.client.info().get("master_link_status") == "up", "replication")
        return replica

    def sentinel(self, primary):
        sentinel = self.redis("--sentinel")
        sentinel.client.execute_command("SENTINEL", "MONITOR", "ray", primary.host, primary.port, 1)
        return sentinel

    def cluster(self, hosts):
        """One shard on each host."""
        buses = [free_port() for _ in hosts]
        nodes = [
            self.redis(
                *("--cluster-enabled", "yes", "--cluster-port", bus),
                *("--cluster-announce-ip", host),
                host=host,
            )
            for host, bus in zip(hosts, buses, strict=True)
        ]
        edges = [16_384 * index // len(nodes) for index in range(len(nodes) + 1)]
        for node, first, end in zip(nodes, edges, edges[1:], strict=False):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            node.client.execute_command("CLUSTER", "MEET", nodes[0].host, nodes[0].port, buses[0])

        def has_formed():
            return all(
                b"cluster_state:ok" in n.client.execute_command("CLUSTER", "INFO") for n in nodes
            )

        wait_for(has_formed, "the Redis Cluster to form")
        everywhere = redis.RedisCluster(host=nodes[0].host, port=nodes[0].port)
        self.callback(everywhere.close)
        return SimpleNamespace(address=nodes[0].address, client=everywhere, nodes=nodes)

    def slowed(self, server, seconds):
        """A real Redis behind a link that holds each reply back while `is_slow` is set."""
        return self.enter_context(SlowLink(server, seconds))

    def listener(self, host=LOOPBACK, reply=b""):
        """Accepts connections and keeps them. Answers each with `reply`, if there is one."""
        return self.enter_context(Listener(host, reply))


class Listener:
    def __init__(self, host, reply):
        self._socket = socket.create_server((host, 0), backlog=512)
        self.host, self.port = host, self._socket.getsockname()[1]
        self.address = f"{host}:{self.port}"
        self.connections = []
        threading.Thread(target=self._accept, args=(reply,), daemon=True).start()

    def _accept(self, reply):
        with suppress(OSError):
            while True:
                self.connections.append(self._socket.accept()[0])
                self.connections[-1].sendall(reply)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for each in (self._socket, *self.connections):
            each.close()


class SlowLink(Listener):
    def __init__(self, server, seconds):
        self.client, self._server, self._seconds = server.client, server, seconds
        self.is_slow = False
        super().__init__(LOOPBACK, b"")

    def _accept(self, _reply):
        with suppress(OSError):
            while True:
                near = self._socket.accept()[0]
                try:
                    far = socket.create_connection((self._server.host, self._server.port))
                except OSError:
                    near.close()
                    continue
                self.connections.append(near)
                for ends in ((near, far, 0), (far, near, self._seconds)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target, delay):
        with suppress(OSError):
            while data := source.recv(2**20):
                time.sleep(delay if self.is_slow else 0)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()
