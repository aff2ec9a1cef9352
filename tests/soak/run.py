"""`make soak`: many random lives under faults, and then the promises.

It checks promise 3 four times a second, and all six at the end. The seed fixes the lives but not
the timing. It needs two cores to itself, or events queue for minutes and it reports a breach of
promise 4.

A release can be several of the sandbox's quick sweeps late, since the faults hit those too.
The check of promise 1 allows one sweep of a real install, 15 s, and 5 s in a run without faults.
Like the promise, it does not count the time that raywarden is down: while the API server is away,
or the standalone replica that holds the Lease is starting again.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Obstacle, Phase
from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, namespace_of
from raywarden.platform.kube.watch import Watch
from raywarden.platform.names import Annotation
from raywarden.ray import keys
from raywarden.sandbox.processes import LOOPBACK, SandboxError, wait_for
from raywarden.sandbox.real.kuberay import DEPLOYMENT, NAMESPACE, build_kuberay
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins.knative import Tuning
from tests.soak.accidents import ACCIDENTS, CONFIDENTIAL, OTHER_TENANT
from tests.soak.chaos import Chaos, repeating
from tests.soak.features import FEATURES, OPERATED, LeftToKubeRay, Operated, OperatedDrain
from tests.soak.life import Life, prepare_namespace
from tests.soak.world import World
from tests.support.etcd import use_current_etcd
from tests.support.servers import OTHER_IP, Servers
from tests.support.standalone import open_standalone
from tests.support.tenant import Tenant

# More would outrun two cores, and measure only how long the queue of events is.
AT_ONCE = 24


@contextmanager
def soak_sandbox(folder, kuberay=None, standalone=False, sweep_period=1):
    command = [sys.executable, "-P", str(Path(__file__).with_name("entry.py")), str(folder)]
    opened = partial(open_standalone, entry=command) if standalone else open_sandbox
    with opened(
        folder / "sandbox",
        variables={
            "RAYWARDEN_WRITER_WATCH": "2",
            "RAYWARDEN_RESTORE_GRACE": "25",
            "RAYWARDEN_DIRECT_HOSTS": f"{LOOPBACK},{OTHER_IP}",
        },
        kuberay=kuberay,
        tuning=Tuning(replicas=2, sweep_period=sweep_period, command=command),
        without=frozenset({"pubsub-publisher", "serve-config"}),
    ) as box:
        if kuberay:
            confine_the_operator(box)
        yield box


def confine_the_operator(box):
    only = f"--watch-namespace={OPERATED}"
    edit = [{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": [only]}]
    target = ("-n", NAMESPACE, "deployment", DEPLOYMENT)
    box.plane.kubectl("patch", *target, "--type=json", "-p", json.dumps(edit))

    def has_rolled():
        return [only in str(pod["spec"]) for pod in box.kube.scan(api.PODS, NAMESPACE)] == [True]

    wait_for(has_rolled, "the operator")


def pauses(period, expected_seconds, rng):
    """The first is short, or a quick machine could finish before the fault has come once.

    Their number is bounded, or a slow one would get more faults for each life, and never catch up.
    """
    yield period / 3
    for _ in range(round(3 * expected_seconds / period) - 1):
        yield period * rng.uniform(0.7, 1.3)


@contextmanager
def faults(world, seed, expected_seconds):
    """The rarer faults come sooner in a short run, so that even that meets each of them."""
    chaos, switch, rng = (
        Chaos(world, seed),
        world.box.directory.parent / "faults",
        random.Random(seed),
    )
    schedule = {
        chaos.forge: 0.5,
        chaos.kill_a_function: 5,
        chaos.restart_redis: min(40, expected_seconds / 2),
        chaos.restart_api_server: min(120, expected_seconds),
    }
    with ExitStack() as stack:
        switch.touch()
        stack.callback(switch.unlink)
        stack.callback(setattr, world.box.broker, "tamper", world.box.broker.tamper)
        world.box.broker.tamper = chaos.tamper
        for action, period in schedule.items():
            stack.enter_context(
                repeating(pauses(period, expected_seconds, rng), action, world.broken)
            )
        yield


def set_trap(world, servers):
    """A deleted cluster whose address only a function that broke the rule would dial."""
    tenant = Tenant(world.box)
    tenant.create(
        api.Resource("v1", "ResourceQuota", "resourcequotas"), "none", spec={"hard": {"pods": "0"}}
    )
    trap = servers.listener()
    manifest = tenant.manifest(
        "trap", f"external.test:{trap.port}", annotations={Annotation.TIMEOUT: "1"}
    )
    tenant.kube.create(api.RAY_CLUSTERS, manifest)
    wait_for(
        lambda: tenant.get(api.RAY_CLUSTERS, "trap")["metadata"].get("finalizers"),
        "the trap's claim",
    )
    tenant.delete("trap")
    return trap


def mixed(number):
    if number % 100 < 30:
        return (ACCIDENTS | FEATURES).get(number % 10, Life)
    return Life


def operated(number):
    """A fifth of the lives are the real operator's, with its cleanup on."""
    if number % 100 < 80:
        return mixed(number)
    return {0: OperatedDrain, 5: LeftToKubeRay}.get(number % 10, Operated)


def soak(box, folder, *, seed, lives, with_faults=True, kind_of=mixed, at_once=AT_ONCE):
    with Servers(folder) as servers:
        password = f"password-{random.getrandbits(64):x}"
        redis = servers.redis(password=password)
        spare = servers.redis(host=OTHER_IP, port=redis.port, password=password)
        world = World(box, redis, spare, with_faults=with_faults)
        trap = set_trap(world, servers)
        namespaces = [f"soak-{world.run}-{index}" for index in range(4)]
        world.slow = servers.slowed(spare, 0.3)
        world.slow.is_slow = True
        for namespace in (*namespaces, OPERATED, OTHER_TENANT):
            prepare_namespace(world, namespace)

        # Taken in order, so that lives which are meant to share a state are alive together.
        numbers = iter(range(lives))

        def occupy(slot):
            for number in numbers:
                rng = random.Random(f"{seed} {number}")
                kind_of(number)(world, rng, number, namespaces[slot % 4], f"slot-{slot}").live()
                world.counts["lives"] += 1
                if number % 100 == 99:
                    print(f"{time.strftime('%X')} life {number + 1} has ended", flush=True)

        with repeating(itertools.repeat(0.25), world.beat, world.broken):
            with ExitStack() as stack, ThreadPoolExecutor(at_once) as pool:
                stack.callback(Watch(box.kube, api.RAY_CLUSTERS, world.notice).stop)
                theirs = f"{names.RAY_NODE_TYPE_LABEL}=redis-cleanup"
                stack.callback(
                    Watch(box.kube, api.PODS, world.run_kuberays_job, labels=theirs).stop
                )
                if with_faults:
                    stack.enter_context(faults(world, seed, 5 * lives / at_once))
                slots = [pool.submit(occupy, slot) for slot in range(at_once)]
            world.broken += [
                f"a life ended early: {each.exception()!r}" for each in slots if each.exception()
            ]
            check_the_end(world, trap)
        with suppress(FileNotFoundError):
            told = (box.directory.parent / "watch-faults").read_text().splitlines()
            world.counts.update(f"a watch {each}" for each in told)
        return world


def check_the_end(world, trap):
    kube = world.kube

    def claims():
        return [
            each
            for each in map(Claim.read, kube.scan(api.CLAIMS))
            if each.state.address.port in (world.server.port, world.slow.port)
        ]

    def is_at_rest(claim):
        if claim.spec.storage_namespace in world.kuberays:
            # Promise 6 judges these.
            return True
        # Keys that were purged just before a restart cannot be told from keys that are elsewhere.
        is_kept = (
            claim.spec.storage_namespace in world.kept
            or claim.status.obstacle == Obstacle.NOT_FOUND
        )
        return claim.status.phase is Phase.RETAINED or (claim.status.obstacle and is_kept)

    with suppress(SandboxError):
        wait_for(
            lambda: all(map(is_at_rest, claims())) or time.sleep(0.5),
            "",
            240,
        )
    left = claims()
    for claim in left:
        world.counts["owed in doubt after a restart"] += (
            claim.status.phase is Phase.OWED and claim.spec.storage_namespace not in world.kept
        )
        if not is_at_rest(claim):
            world.report(
                4, f"claim {claim.name} is still {claim.status.phase}: {claim.status.last_error}"
            )
    for resource in (api.RAY_CLUSTERS, api.RAY_SERVICES):
        for obj in kube.scan(resource):
            world.report(1, f"{obj['kind']} {namespace_of(obj)}/{name_of(obj)} is still there")
    every_key = (key for each in (world.server, world.spare) for key in each.client.scan_iter())
    present = {keys.possible_storage(key).decode() for key in every_key}
    for storage in present - world.unseen - {claim.spec.storage_namespace for claim in left}:
        world.report(2, f"the keys of {storage} are in Redis, and no claim lists them")
    for storage in present & world.kuberays:
        world.report(6, f"KubeRay alone would have purged {storage}")
    for obj in (each for kind in (api.EVENTS, api.VIEWS, api.JOBS) for each in kube.scan(kind)):
        if CONFIDENTIAL in json.dumps(obj) and namespace_of(obj) not in (
            OTHER_TENANT,
            names.SYSTEM_NAMESPACE,
        ):
            world.report(5, f"{obj['kind']} {name_of(obj)} names another tenant's cluster")
    world.beat()
    if trap.connections:
        world.report(5, "a function dialled a host that is not listed")
    logs = {
        log.name: log.read_text(errors="replace")
        for log in (world.box.directory / "logs").iterdir()
    }
    stored = json.dumps([*kube.scan(api.EVENTS), *kube.scan(api.CLAIMS), *kube.scan(api.JOBS)])
    for place, content in (logs | {"the API server": stored}).items():
        if world.password in content:
            world.report(5, f"the password shows in {place}")
        if '"traceback"' in content:
            world.broken.append(f"a function crashed: see {place}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lives", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=AT_ONCE)
    parser.add_argument("--sweep-every", type=float, default=3, help="seconds")
    parser.add_argument("--kuberay", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--standalone", action="store_true", help="two replicas of `raywarden run`")
    parser.add_argument("--dir", type=Path, help="keep the logs here")
    options, started = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.dir or Path(scratch)
        print(f"Running {options.lives} lives with seed {options.seed}...", flush=True)
        use_current_etcd()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "watch-faults").write_text("")
        kuberay = build_kuberay(KUBERAY_VERSION) if options.kuberay else None
        how = {"seed": options.seed, "lives": options.lives, "at_once": options.at_once}
        with soak_sandbox(folder, kuberay, options.standalone, options.sweep_every) as box:
            world = soak(box, folder, kind_of=operated if kuberay else mixed, **how)
    print(*(f"{count:8} {what}" for what, count in sorted(world.counts.items())), sep="\n")
    print(f"The latest release came {world.latest_release:.1f} s after its deadline.")
    print(*world.broken or ["Every promise held."], sep="\n")
    print(f"It took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(world.broken))


if __name__ == "__main__":
    main()
