"""Runs in a head pod, as a user's driver. It tells what it sees in files of its working folder.

`tasks` keeps one long task and a stream of short ones going, none of which may be retried, and
`once` runs one. `serve` sends steady requests to an app. `actor` starts an actor that never ends,
or calls it again; `block` keeps it busy, and `crash` has it end its container.
`batch` and `nested` make results that they read only when told. `groups` lists placement groups.
"""

import json
import os
import signal
import socket
import sys
import time
import urllib.request
from pathlib import Path

import ray
from ray.util.state import list_tasks

MEGABYTE = 2**20
HEAD = {"node:__internal_head__": 0.01}


def note(name, **entry):
    with open(f"{name}.jsonl", "a") as file:
        print(json.dumps(entry), file=file, flush=True)


@ray.remote(num_cpus=0, resources=HEAD)
class Signals:
    def __init__(self, folder):
        os.chdir(folder)
        self.seen = set()

    def is_released(self, name, pod):
        if (name, pod) not in self.seen:
            self.seen.add((name, pod))
            note(name, pod=pod)
        return Path(f"{name}.release").exists()


@ray.remote(num_cpus=0, max_retries=0)
def long_task(signals, name, size):
    while not ray.get(signals.is_released.remote(name, socket.gethostname())):
        time.sleep(0.2)
    return socket.gethostname(), bytes(size)


@ray.remote(num_cpus=0, max_retries=0, resources=HEAD)
def child():
    return socket.gethostname(), bytes(MEGABYTE)


@ray.remote(num_cpus=0, max_retries=0)
def parent():
    """Its worker owns the child's result, which is stored on the head."""
    return socket.gethostname(), child.remote()


@ray.remote(num_cpus=0, max_retries=0, resources={"slot": 1}, scheduling_strategy="SPREAD")
def short_task():
    started = time.time()
    time.sleep(0.1)
    return {"pod": socket.gethostname(), "started": started}


@ray.remote(num_cpus=0)
class Keeper:
    def pod(self):
        return socket.gethostname()

    def block(self):
        time.sleep(3600)

    def crash(self):
        """Without its raylet, the container ends."""
        os.kill(int(os.environ["RAY_RAYLET_PID"]), signal.SIGKILL)


def read(name, reference):
    """Of a large result, only the pod that made it is noted."""
    try:
        result = ray.get(reference)
        note(name, result=result[0] if isinstance(result, tuple) else result)
    except ray.exceptions.RayError as error:
        note(name, error=type(error).__name__)


def await_signal(name):
    while not Path(name).exists():
        time.sleep(0.2)


def tasks(group):
    signals = Signals.remote(os.getcwd())
    waiting = [long_task.options(resources={group: 1}).remote(signals, group, 5 * MEGABYTE)]
    while not Path(f"{group}.stop").exists():
        for reference in [short_task.remote() for _ in range(2)]:
            read(f"{group}.short", reference)
        is_put_off = Path(f"{group}.later").exists() and not Path(f"{group}.read").exists()
        if waiting and not is_put_off and ray.wait(waiting, timeout=0, fetch_local=False)[0]:
            read(f"{group}.long", waiting.pop())


def batch(count):
    signals, task = Signals.remote(os.getcwd()), long_task.options(resources={"batch": 1})
    results = [task.remote(signals, "batch", MEGABYTE) for _ in range(int(count))]
    ray.wait(results, num_returns=len(results), fetch_local=False)
    note("batch.ended")
    await_signal("batch.read")
    while results:
        read("batch.results", results.pop())


def nested(group):
    pod, result = ray.get(parent.options(resources={group: 1}).remote())
    ray.wait([result], fetch_local=False)
    note("nested", pod=pod)
    await_signal("nested.read")
    read("nested.result", result)


def groups(name):
    note(name, states=[each["state"] for each in ray.util.placement_group_table().values()])


def serve(group):
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 0, "resources": {"slot": 1}})
    def where():
        return socket.gethostname()

    serve.start(proxy_location="HeadOnly")
    serve.run(where.bind())
    while not Path(f"{group}.stop").exists():
        try:
            with urllib.request.urlopen("http://127.0.0.1:8000/", timeout=60) as response:
                note("requests", result=response.read().decode())
        except OSError as error:
            note("requests", error=repr(error))
        time.sleep(0.05)


def actor(group):
    options = {"name": f"keeper-{group}", "lifetime": "detached", "resources": {group: 1}}
    keeper = Keeper.options(**options, get_if_exists=True, max_restarts=-1).remote()
    note(f"{group}.actor", pod=ray.get(keeper.pod.options(max_task_retries=-1).remote()))
    return keeper


def block(group):
    blocked = actor(group).block.remote()
    # A worker tells the GCS of its tasks in batches.
    while not list_tasks(filters=[("name", "=", "Keeper.block"), ("state", "=", "RUNNING")]):
        time.sleep(0.5)
    note("blocked", group=group)
    ray.wait([blocked])


def crash(group):
    ray.wait([actor(group).crash.remote()])


def once(group):
    task = short_task.options(resources={group: 1})
    note(f"{group}.once", result=ray.get(task.remote())["pod"])


if __name__ == "__main__":
    os.chdir(Path.home())
    ray.init(address="auto", namespace="test")
    globals()[sys.argv[1]](sys.argv[2])
