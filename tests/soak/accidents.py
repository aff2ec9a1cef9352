"""Lives in which something happens that no manifest shows."""

import time
import uuid

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, text, uid_of
from raywarden.platform.redis.addresses import parse_address
from raywarden.ray.fault_tolerance import State
from raywarden.sandbox.standins import operator
from tests.soak.life import Life
from tests.support.tenant import from_secret

OTHER_TENANT, CONFIDENTIAL = "soak-other", "confidential"


class Accident(Life):
    def __init__(self, world, rng, number, namespace, name):
        super().__init__(world, rng, number, namespace, name)
        self.ending, self.namespace = "Background", namespace
        self.own = f"own-{world.run}-{number}"

    def live(self):
        world = self.world
        manifest = self._manifest(self.own)
        self.options = manifest["spec"]["gcsFaultToleranceOptions"]
        world.counts[self.__doc__] += 1
        self.before()
        cluster = self._create(api.RAY_CLUSTERS, manifest)
        head = self._start(cluster)
        self.meanwhile(cluster)
        self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name))
        self._see_off(cluster, head)

    def before(self):
        pass

    def _named(self, **fields):
        return {"metadata": {"name": self.own, "namespace": self.namespace}} | fields


class ForeignWriter(Accident):
    """taken over from elsewhere"""

    def meanwhile(self, cluster):
        self.world.kept.add(self.own)
        self.world.start_head(self.own, "a stranger", "elsewhere-head-x")
        if self.number % 20 < 10:
            self.world.stop_head(self.own, "a stranger", is_retained=True)


class Restore(Accident):
    """restored from a backup"""

    def before(self):
        world, earlier = self.world, operator.cluster_manifest(self.namespace, self.name)
        earlier["metadata"]["uid"] = str(uuid.uuid4())
        world.start_head(self.own, "the backup", f"{self.name}-head-before")
        world.stop_head(self.own, "the backup", is_retained=True)
        claim = Claim.draft(
            earlier, State(parse_address(world.server.address), self.own), time.time()
        )
        home = uid_of(self.kube.get(api.NAMESPACES, "", self.namespace))
        access = {
            "variables": {"REDIS_PASSWORD": [{"key": "p", **from_secret("redis")["valueFrom"]}]}
        }
        body = body_of(claim.having(namespace_uid=home, claim_uid="before"), names.SYSTEM_NAMESPACE)
        body["spec"]["access"] = access
        self._create(api.CLAIMS, body)
        time.sleep(3 + 3 * self.rng.random())

    def meanwhile(self, cluster):
        self.world.stop_head(self.own, "the backup", is_retained=False)


class RepointedService(Accident):
    """Service pointed at an empty server"""

    def before(self):
        port, labels = self.world.server.port, {"app": self.own}
        spec = {"clusterIP": "None", "selector": labels, "ports": [{"port": port}]}
        self._create(api.SERVICES, self._named(spec=spec))
        pod = self._named(spec={"containers": [{"name": "redis", "image": "redis"}]})
        pod["metadata"]["labels"] = labels
        self._pod = self._create(api.PODS, pod)
        self._await(lambda: text(self._get(api.PODS, self._pod), "status", "podIP"), 4, "a pod")
        self.options["redisAddress"] = f"{self.own}:{port}"

    def meanwhile(self, cluster):
        self._await(lambda: self._claim(cluster).spec.server, 4, "the preflight to see the keys")
        self.world.kept.add(self.own)
        host, path = self.world.spare.host, api.PODS.path(self.namespace, name_of(self._pod))
        self.kube.request(
            "PATCH", f"{path}/status", {"status": {"podIP": host, "podIPs": [{"ip": host}]}}
        )


class OnTheSpare(Accident):
    def _start(self, cluster):
        head = self._create_head(cluster)
        operator.write_state(self.world.spare.client, self.own, name_of(head))
        self._await_claim(cluster)
        return head


class SlowServer(OnTheSpare):
    """on a slow Redis"""

    def before(self):
        self.options["redisAddress"] = self.world.slow.address

    def meanwhile(self, cluster):
        pass


class AnotherTenant(Accident):
    """retained state used by another tenant"""

    def meanwhile(self, cluster):
        self._retain(api.RAY_CLUSTERS, cluster)

    def live(self):
        super().live()
        theirs = Life(
            self.world, self.rng, self.number, OTHER_TENANT, f"{self.name}-{CONFIDENTIAL}"
        )
        theirs.ending, theirs.namespace = "Background", OTHER_TENANT
        cluster = theirs._create(api.RAY_CLUSTERS, theirs._manifest(self.own))
        head = theirs._start(cluster)
        theirs._delete(api.RAY_CLUSTERS.path(OTHER_TENANT, theirs.name))
        theirs._see_off(cluster, head)


class RotatedPassword(OnTheSpare):
    """password rotated"""

    def before(self):
        self._allow("first")
        self._secret = self._create(api.SECRETS, self._named(stringData={"password": "first"}))
        self.options |= {
            "redisAddress": self.world.spare.address,
            "redisUsername": {"value": self.own},
            "redisPassword": from_secret(self.own),
        }

    def meanwhile(self, cluster):
        self._allow("second")
        self._patch(api.SECRETS, self._secret, {"stringData": {"password": "second"}})

    def _allow(self, password):
        rules = ("reset", "on", f">{password}", "~*", "+@all")
        self.world.spare.client.execute_command("ACL", "SETUSER", self.own, *rules)


# By the last digit of a life's number.
ACCIDENTS = {
    1: ForeignWriter,
    3: Restore,
    5: RepointedService,
    7: RotatedPassword,
    2: SlowServer,
    4: AnotherTenant,
}
