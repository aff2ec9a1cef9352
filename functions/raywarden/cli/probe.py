"""What the preflight Job runs. It is not a command: `raywarden purge --dry-run` is for people.

Jobs that an earlier release made name this module, so it stays here.
"""

from pathlib import Path

import click
from msgspec.structs import replace

from raywarden.cleanup.model.evidence import Probe, Result, storage_tag
from raywarden.cleanup.routes.probe import probe
from raywarden.cli.keys.redis_options import (
    BadRedisSettings,
    address_option,
    keep_trying,
    read_redis_settings,
    timeout_option,
)
from raywarden.cli.shared.output import say, write_report
from raywarden.platform.redis.errors import RedisFailure, Refused
from raywarden.platform.redis.server import open_server

# Long enough for a mesh's proxy to start.
_RETRY_FOR = 8


@click.command()
@address_option
@click.option("--storage-namespace", "storages", multiple=True)
@timeout_option
@click.option("--result-to", type=click.Path(path_type=Path))
def main(
    address: str | None, storages: tuple[str, ...], timeout: float, result_to: Path | None
) -> None:
    """Exits 0 whatever it finds, since a failed Job would alarm more than the Event."""

    def attempt(_has_waited: bool) -> dict[str, Probe]:
        found = {}
        with open_server(*read_redis_settings(address), timeout) as server:
            identity = server.identity()
            for storage in storages:
                try:
                    each = probe(server, storage, is_thorough=storage == storages[0])
                    found[storage] = replace(each, server=identity)
                except Refused as error:
                    found[storage] = Probe.of_failure(error)
        return found

    try:
        probes = keep_trying(attempt, _RETRY_FOR)
    except (BadRedisSettings, RedisFailure) as error:
        probes = dict.fromkeys(storages, Probe.of_failure(error))
    tags: dict[Probe, list[str]] = {}
    for storage, each in probes.items():
        say(f"{storage}: {each.finding} {each.message}")
        tags.setdefault(each, []).append(storage_tag(storage))
    grouped = tuple(replace(each, storages=tuple(group)) for each, group in tags.items())
    write_report(result_to, str(Result(probes=grouped)))


if __name__ == "__main__":
    main()
