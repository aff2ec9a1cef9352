"""How a command gets to a Redis that Ray's own variables, or options, name."""

import os
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from raywarden.cleanup.model import access
from raywarden.cleanup.model.access import credentials_from
from raywarden.cli.shared.output import say
from raywarden.platform.redis.addresses import Address, BadAddress, parse_address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import Unreachable
from raywarden.ray.fault_tolerance import ADDRESS_VARIABLE, PASSWORD_VARIABLE, USERNAME_VARIABLE

T = TypeVar("T")

_LONGEST_PAUSE = 5

address_option = click.option(
    "--address",
    envvar=ADDRESS_VARIABLE,
    show_envvar=True,
    help="host:port, redis://host:port or, for TLS, rediss://host:port.",
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0.1, 600),
    default=5.0,
    show_default=True,
    help="Seconds to wait for a connection or an answer.",
)
watch_seconds_option = click.option(
    "--watch-seconds",
    type=click.FloatRange(1, 86_400),
    default=6.0,
    show_default=True,
    help="How long to watch the keys for a live Ray head's writes.",
)


class BadRedisSettings(ValueError):
    pass


def read_redis_settings(written: str | None) -> tuple[Address, Credentials]:
    """There is no option for the password: arguments show in `ps` and in a pod's spec."""
    if not written:
        raise BadRedisSettings(f"give --address, or set {ADDRESS_VARIABLE}")
    try:
        address = parse_address(written)
    except BadAddress as error:
        raise BadRedisSettings(f"the address {error}") from None
    names = (USERNAME_VARIABLE, PASSWORD_VARIABLE, access.SERVER_NAME, access.CA_DIRECTORY)
    values = {name: os.environ.get(name, "") for name in names}
    values[ADDRESS_VARIABLE] = written
    if not (address.username or address.password):
        values[ADDRESS_VARIABLE] = os.environ.get(ADDRESS_VARIABLE, "")
    for name in access.PEM_FILES if address.tls else ():
        # OpenSSL reads its own variable by itself.
        if (path := os.environ.get(name)) and name != access.OPENSSL_CA_CERT:
            try:
                values[name] = Path(path).read_text(errors="replace")
            except OSError as error:
                raise BadRedisSettings(f"{name} names {path}: {error.strerror}") from None
    return address, credentials_from(values)


def keep_trying(attempt: Callable[[bool], T], seconds: float) -> T:
    """While Redis is away. `attempt` is told whether it has been waited for."""
    give_up_at, pause, has_waited = time.monotonic() + seconds, 0.25, False
    while True:
        try:
            return attempt(has_waited)
        except Unreachable as error:
            left = give_up_at - time.monotonic()
            if left <= 0:
                raise
            say(f"{error}; trying again for {left:.0f} s more")
        time.sleep(min(left, pause * random.uniform(0.8, 1.2)))
        pause, has_waited = min(2 * pause, _LONGEST_PAUSE), True
