"""One connection to one Redis server, which may be slow, broken or not Redis at all."""

import os
import socket
import ssl
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import Connection
from redis.retry import Retry

from raywarden.platform.bounds import OutOfBounds
from raywarden.platform.redis.addresses import Dial
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import (
    BadCertificates,
    Busy,
    Denied,
    RedisFailure,
    Refused,
    TooLarge,
    Unreachable,
    Untrusted,
)
from raywarden.platform.redis.replies import Replies

Command = Sequence[bytes | str | int]

_PIPELINE_DEPTH = 500


def tls_context(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Ray verifies the chain but not the host name. A Redis that Ray accepts must be cleanable.
    context.check_hostname = False
    try:
        if credentials.ca or credentials.ca_directory:
            pem = credentials.ca.encode("ascii", "ignore").decode()
            context.load_verify_locations(
                capath=credentials.ca_directory or None, cadata=pem or None
            )
        else:
            context.set_default_verify_paths()
        if credentials.certificate:
            with _as_file(f"{credentials.certificate}\n{credentials.key}") as path:
                context.load_cert_chain(path, password="")
    except (OSError, ValueError):
        raise BadCertificates("the TLS certificate or key is not valid, unencrypted PEM") from None
    return context


@contextmanager
def _as_file(content: str) -> Iterator[str]:
    """OpenSSL takes a key only by path. On Linux it need not touch a disk, or a writable one."""
    data = content.encode(errors="replace")
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(data)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield file.name


class _BoundedSocket:
    """A socket's timeout is for each read. This also ends a reply that trickles."""

    def __init__(self, wrapped: socket.socket, timeout: float) -> None:
        self._wrapped = wrapped
        self._patience = 2 * timeout
        self._give_up_at = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def sendall(self, data: bytes) -> None:
        self._give_up_at = time.monotonic() + self._patience
        self._wrapped.sendall(data)

    def recv_into(self, buffer: bytearray) -> int:
        if time.monotonic() > self._give_up_at:
            raise TimeoutError
        return self._wrapped.recv_into(buffer)


class _Connection(Connection):
    def __init__(self, dial: Dial, timeout: float, tls: ssl.SSLContext | None, sni: str) -> None:
        # RESP2 and no CLIENT SETINFO: nothing that a server or proxy good enough for Ray may lack.
        super().__init__(  # type: ignore[no-untyped-call]
            host=dial.host,
            port=dial.port,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            driver_info=None,
            parser_class=Replies,
        )
        self.replies = cast(Replies, self._parser)
        self._timeout, self._tls, self._sni = timeout, tls, sni

    def _connect(self) -> _BoundedSocket:
        plain = super()._connect()  # type: ignore[no-untyped-call]
        if self._tls is None:
            return _BoundedSocket(plain, self._timeout)
        with plain:
            secure = self._tls.wrap_socket(plain, server_hostname=self._sni or self.host)
        return _BoundedSocket(secure, self._timeout)


def is_denied(reply: object) -> bool:
    """Whether the server's ACL or its age rules the command out."""
    return isinstance(reply, exceptions.NoPermissionError) or (
        isinstance(reply, exceptions.ResponseError) and str(reply).startswith("unknown command")
    )


def is_elsewhere(reply: object) -> bool:
    return isinstance(reply, exceptions.MovedError)


def is_read_only(reply: object) -> bool:
    return isinstance(reply, exceptions.ReadOnlyError)


class Node:
    def __init__(
        self,
        label: str,
        dial: Dial,
        credentials: Credentials,
        tls: ssl.SSLContext | None,
        timeout: float,
    ) -> None:
        self.label = label
        self._arguments = (label, dial, credentials, tls, timeout)
        self._connection = _Connection(dial, timeout, tls, credentials.server_name)
        self._credentials, self._was_cut_off = credentials, False
        try:
            self._sign_in(credentials)
        except BaseException:
            self.close()
            raise

    def another(self) -> "Node":
        """A second connection to the same server."""
        return Node(*self._arguments)

    def close(self) -> None:
        self._connection.disconnect()
        self._connection.replies.place.leave()

    def hold_much(self) -> None:
        """Until it is closed. Raises `Busy` while other threads do."""
        self._connection.replies.place.take()

    def call(self, *command: bytes | str | int) -> Any:
        return self.checked(self.attempt([command])[0], command[0])

    def call_all(self, commands: Sequence[Command]) -> list[Any]:
        replies = self.attempt(commands)
        return [self.checked(reply, each[0]) for reply, each in zip(replies, commands, strict=True)]

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        """Pipelines the commands. A server's error is returned in place of its reply."""
        if self._was_cut_off:
            self._connection.replies.begin()
            self._sign_in(self._credentials)
            self._was_cut_off = False
        self._connection.replies.begin()
        replies = []
        with self._translated():
            for start in range(0, len(commands), _PIPELINE_DEPTH):
                batch = commands[start : start + _PIPELINE_DEPTH]
                packed = self._connection.pack_commands(batch)
                self._connection.send_packed_command(packed, check_health=False)
                for _ in batch:
                    try:
                        replies.append(self._connection.read_response())
                    except exceptions.ResponseError as error:
                        replies.append(error)
        return replies

    def checked(self, reply: Any, command: object) -> Any:
        if is_denied(reply):
            raise Denied(f"{self.label} does not let this user run {command} on Ray's keys")
        if is_read_only(reply):
            raise Unreachable(f"{self.label} is a read-only replica")
        if isinstance(reply, exceptions.ResponseError):
            raise Unreachable(f"{self.label} answered {command} with {type(reply).__name__}")
        return reply

    def _sign_in(self, credentials: Credentials) -> None:
        if not (credentials.password or credentials.username):
            return
        words = [*filter(None, [credentials.username]), credentials.password]
        exact = tuple(word.encode(errors="surrogateescape") for word in words)
        # KubeRay leaves the variables unquoted, so the head's shell drops a Secret's final newline.
        as_split = tuple(word.strip(b" \t\n") for word in exact)
        with self._translated():
            if not any(map(self._is_accepted, dict.fromkeys((as_split, exact)))):
                raise exceptions.AuthenticationError

    def _is_accepted(self, words: tuple[bytes, ...]) -> bool:
        self._connection.send_command("AUTH", *words, check_health=False)
        try:
            self._connection.read_response()
        except (exceptions.AuthenticationError, exceptions.ResponseError) as error:
            # REDIS_PASSWORD alone does not make Ray sign in, so the server may have none.
            return any(said in str(error) for said in ("without any pass", "no password"))
        return True

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OutOfBounds, Busy) as error:
            # The client has hung up on the rest of the reply, and will dial again by itself.
            self._was_cut_off = True
            if isinstance(error, Busy):
                raise
            raise TooLarge(f"a reply of {self.label} is too large: it {error}") from None
        except exceptions.AuthenticationError:
            raise Refused(
                f"{self.label} refused the credentials: wrong or missing password or username"
            ) from None
        except exceptions.BusyLoadingError:
            raise Unreachable(f"{self.label} is still loading its data") from None
        except exceptions.TimeoutError:
            raise Unreachable(f"cannot connect to {self.label}: timed out") from None
        except exceptions.ConnectionError as error:
            kind = Untrusted if _is_about_certificates(error) else Unreachable
            raise kind(f"cannot connect to {self.label}: {_cause(error)}") from None
        except (exceptions.RedisError, ValueError):
            raise RedisFailure(f"{self.label} does not answer as Redis does") from None


def _is_about_certificates(error: Exception) -> bool:
    inner = error.__cause__ or error.__context__
    reason = str(inner.reason) if isinstance(inner, ssl.SSLError) else ""
    return "CERTIFICATE" in reason or "UNKNOWN_CA" in reason


def _cause(error: Exception) -> str:
    """The operating system's or OpenSSL's words, which cannot hold anything that was sent."""
    inner = error.__cause__ or error.__context__
    if isinstance(inner, ssl.SSLCertVerificationError):
        return f"its TLS certificate is not trusted ({inner.verify_message})"
    if isinstance(inner, ssl.SSLError):
        return f"TLS failed ({inner.reason})"
    if isinstance(inner, OSError) and inner.strerror:
        return inner.strerror.lower()
    return "the connection was closed"
