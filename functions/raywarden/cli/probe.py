"""What the Jobs of a preflight and of a scan run. For people there are `purge` and `usage`.

Jobs that an earlier release made name this module, so it stays here.
"""

from pathlib import Path

import click
from msgspec.structs import replace

from raywarden.cleanup.model.evidence import Probe, Result, storage_tag
from raywarden.cleanup.routes.probe import probe, take_census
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
# Of a termination message's 4 KiB.
_ROOM = 3600


@click.command()
@address_option
@click.option("--storage-namespace", "storages", multiple=True)
@click.option("--census", help="Measure every state instead. It takes the claimed ones' tags.")
@timeout_option
@click.option("--result-to", type=click.Path(path_type=Path))
def main(
    address: str | None,
    storages: tuple[str, ...],
    census: str | None,
    timeout: float,
    result_to: Path | None,
) -> None:
    """Exits 0 whatever it finds, since a failed Job would alarm more than the Event."""
    if census is not None:
        write_report(result_to, str(_census(address, set(census.split(",")), timeout)))
        return

    def attempt(_has_waited: bool) -> dict[str, Probe]:
        found = {}
        with open_server(*read_redis_settings(address), timeout) as server:
            identity, memory = server.identity(), server.memory()
            for storage in storages:
                try:
                    each = probe(server, storage, is_thorough=storage == storages[0])
                    found[storage] = replace(each, server=identity, memory=memory)
                except Refused as error:
                    found[storage] = Probe.of_failure(error)
        return found

    try:
        probes = keep_trying(attempt, _RETRY_FOR)
    except (BadRedisSettings, RedisFailure) as error:
        probes = dict.fromkeys(storages, Probe.of_failure(error))
    alike: dict[Probe, dict[str, int | None]] = {}
    for storage, each in probes.items():
        say(f"{storage}: {each.finding} {each.message}")
        alike.setdefault(replace(each, size=None), {})[storage_tag(storage)] = each.size
    grouped = (
        replace(each, storages=tuple(sizes), sizes=tuple(sizes.values()))
        for each, sizes in alike.items()
    )
    write_report(result_to, str(Result(probes=tuple(grouped))))


def _census(address: str | None, claimed: set[str], timeout: float) -> Result:
    def attempt(_has_waited: bool) -> Result:
        with open_server(*read_redis_settings(address), timeout) as server:
            return Result(census=take_census(server, claimed, _ROOM, lambda _: None))

    try:
        return keep_trying(attempt, _RETRY_FOR)
    except (BadRedisSettings, RedisFailure) as error:
        return Result(str(error))


if __name__ == "__main__":
    main()
