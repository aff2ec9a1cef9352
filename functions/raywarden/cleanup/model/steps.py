"""What can come next. A step says what to do; `observe` and `apply` know how."""

from msgspec import Struct

from raywarden.cleanup.model.claim import Claim
from raywarden.platform.kube.objects import Obj
from raywarden.platform.names import Reason


class Step(Struct, frozen=True):
    @property
    def identity(self) -> tuple[object, ...]:
        """What makes two steps of one reconcile the same."""
        return (type(self),)


class ClaimStep(Step, frozen=True):
    claim: Claim

    @property
    def identity(self) -> tuple[object, ...]:
        return (type(self), self.claim.name)


class Wait(Step, frozen=True):
    until: str = ""


class Report(Step, frozen=True):
    """An Event. Without `about`, it is on the cluster of the claim whose step it is part of."""

    reason: Reason
    message: str
    key: str
    about: Obj | None = None
    # Where it is not what its reason usually is.
    is_warning: bool | None = None
    # For its outcome, where the claim does not tell: `keys`, `bytes` and `route`.
    details: Obj = {}

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.reason, self.key)


# fmt: off
# Costly reads.
class NeedManifest(Step, frozen=True): ...
class NeedPurgePods(Step, frozen=True): ...
class NeedNamesakes(Step, frozen=True): ...
class NeedJob(ClaimStep, frozen=True): ...
class NeedService(ClaimStep, frozen=True): ...
class NeedRedisPod(ClaimStep, frozen=True): ...
class NeedPeers(ClaimStep, frozen=True): ...
class NeedUsers(ClaimStep, frozen=True): ...
class NeedEvictionPolicy(ClaimStep, frozen=True): ...
class NeedCopy(ClaimStep, frozen=True): ...
class NeedKeys(ClaimStep, frozen=True): ...
class EndWatch(ClaimStep, frozen=True): ...
class NeedProbe(ClaimStep, frozen=True): ...
class NeedProbeJob(ClaimStep, frozen=True): ...


class NeedSharers(ClaimStep, frozen=True):
    may_dial: bool = False
    # That the claim was read as it now stands.
    confirms: bool = False


class WatchForWriters(ClaimStep, frozen=True):
    seconds: float


# Writes.
class Store(ClaimStep, frozen=True): ...
class Publish(ClaimStep, frozen=True): ...
class CopyCredentials(ClaimStep, frozen=True): ...
class Purge(ClaimStep, frozen=True): ...
class GoAhead(ClaimStep, frozen=True): ...
class CancelJob(ClaimStep, frozen=True): ...
class ClearTTL(ClaimStep, frozen=True): ...
class StartProbeJob(ClaimStep, frozen=True): ...
class DeleteProbeJob(ClaimStep, frozen=True): ...
class End(ClaimStep, frozen=True): ...
class DeletePods(Step, frozen=True): ...
class LetKubeRayPurge(Step, frozen=True): ...


class StopKubeRayJob(Step, frozen=True):
    is_final: bool = False

    @property
    def identity(self) -> tuple[object, ...]:
        return (StopKubeRayJob, self.is_final)


class SetTTL(ClaimStep, frozen=True):
    seconds: int


class StartJob(ClaimStep, frozen=True):
    because: str
    is_late: bool


class Adopt(Step, frozen=True):
    """Puts raywarden's marks on the cluster or on its owner."""

    obj: Obj
    metadata: Obj

    @property
    def identity(self) -> tuple[object, ...]:
        return (Adopt, self.obj["kind"], repr(self.metadata))


class Release(Step, frozen=True):
    obj: Obj
    finalizers: tuple[str, ...]

    @property
    def identity(self) -> tuple[object, ...]:
        return (Release, self.finalizers)


# A claim's next state. It is stored before anything depends on it, and at the latest before a wait.
class Update(ClaimStep, frozen=True):
    reports: tuple[Report, ...] = ()
    wake: tuple[Claim, ...] = ()


class Retain(Update, frozen=True): ...
class GiveUp(Update, frozen=True): ...
class Announce(Update, frozen=True): ...
class Expire(Update, frozen=True): ...
class Wake(Update, frozen=True): ...
class Relocate(Update, frozen=True): ...


class Probed(Update, frozen=True):
    # The server that had the keys, if any had, has none.
    is_empty: bool = False


# These also end the work on their claim, for this reconcile.
class Finish(Update, frozen=True): ...
class Schedule(Finish, frozen=True): ...
class AwaitJob(Finish, frozen=True): ...
class Fail(Finish, frozen=True): ...
class Succeed(Finish, frozen=True): ...
class HandOver(Finish, frozen=True): ...
class WriteOff(Finish, frozen=True): ...
class StayOwed(Finish, frozen=True): ...
class Forget(Finish, frozen=True): ...
