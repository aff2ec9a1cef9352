"""One line of `raywarden check`."""

from collections.abc import Iterable
from dataclasses import dataclass

from raywarden.platform.kube.api import Kube, Resource
from raywarden.platform.kube.objects import listing
from raywarden.standalone.rights import is_served

REINSTALL = "Install it again, with Helm or ./deploy.sh."


@dataclass(frozen=True)
class Finding:
    result: str
    message: str
    remedy: str = ""


def verdict(is_fine: object, fine: str, problem: str, remedy: str, level: str = "fail") -> Finding:
    return Finding("ok", fine) if is_fine else Finding(level, problem, remedy)


def installed(kube: Kube, product: str, resources: Iterable[Resource], remedy: str) -> Finding:
    missing = listing(each.plural for each in resources if not is_served(kube, each))
    return verdict(not missing, f"{product} is installed", f"{product} lacks {missing}", remedy)
