"""For `raywarden check`: the standalone install's Deployment, and its one account's rights."""

from collections.abc import Iterator

from raywarden.cli.install.finding import REINSTALL, Finding, verdict
from raywarden.cli.shared.connection import Connection
from raywarden.platform import names
from raywarden.platform.kube.objects import integer, listing
from raywarden.standalone.rights import is_allowed, needed_rights


def deployment(connection: Connection) -> Iterator[Finding]:
    ready = integer(connection.workload, "status", "readyReplicas")
    wanted = integer(connection.workload, "spec", "replicas")
    said = f"Deployment {names.STANDALONE} has {ready} of {wanted} replicas ready"
    remedy = f"See: kubectl -n {connection.home} logs deployment/{names.STANDALONE}"
    yield verdict(ready and ready >= wanted, said, said, remedy, "warn" if ready else "fail")


def permissions(connection: Connection) -> Iterator[Finding]:
    user = f"system:serviceaccount:{connection.home}:{names.STANDALONE_ACCOUNT}"
    needed = needed_rights(connection.settings)
    refused = listing((str(r) for r in needed if not is_allowed(connection.kube, r, user)), 5)
    yield verdict(
        not refused,
        "the functions have their permissions",
        f"{names.STANDALONE_ACCOUNT} cannot {refused}",
        REINSTALL,
    )
