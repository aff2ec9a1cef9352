"""Runs in a head pod, as a user's driver. It tells what it sees in files of its working folder.

`tasks` keeps one long task and a stream of short ones going, none of which may be retried, and
`once` runs one. `serve` sends steady requests to an app. `actor` starts an actor that never ends,
or calls it again; `crash` has it end its container, and `retire` ends it.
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


def note(name, **entry):
    with open(f"{name}.jsonl", "a") as file:
        print(json.dumps(entry), file=file, flush=True)


@ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.01})
class Signals:
    def __init__(self, folder):
        os.chdir(folder)

    def is_released(self, name, pod):
        if not Path(f"{name}.jsonl").exists():
            note(name, pod=pod)
        return Path(f"{name}.release").exists()


@ray.remote(num_cpus=0, max_retries=0)
def long_task(signals, name):
    while not ray.get(signals.is_released.remote(name, socket.gethostname())):
        time.sleep(0.2)
    return socket.gethostname()


@ray.remote(num_cpus=0, max_retries=0, resources={"slot": 1}, scheduling_strategy="SPREAD")
def short_task():
    started = time.time()
    time.sleep(0.1)
    return {"pod": socket.gethostname(), "started": started}


@ray.remote(num_cpus=0)
class Keeper:
    def pod(self):
        return socket.gethostname()

    def crash(self):
        """Without its raylet, the container ends."""
        os.kill(int(os.environ["RAY_RAYLET_PID"]), signal.SIGKILL)


def read(name, reference):
    try:
        note(name, result=ray.get(reference))
    except ray.exceptions.RayError as error:
        note(name, error=type(error).__name__)


def tasks(group):
    signals = Signals.remote(os.getcwd())
    waiting = [long_task.options(resources={group: 1}).remote(signals, group)]
    while not Path(f"{group}.stop").exists():
        for reference in [short_task.remote() for _ in range(2)]:
            read(f"{group}.short", reference)
        done, waiting = ray.wait(waiting, timeout=0) if waiting else ([], [])
        for reference in done:
            read(f"{group}.long", reference)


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


def crash(group):
    ray.wait([actor(group).crash.remote()])


def retire(group):
    ray.kill(actor(group))


def once(group):
    task = short_task.options(resources={group: 1})
    note(f"{group}.once", result=ray.get(task.remote())["pod"])


if __name__ == "__main__":
    os.chdir(Path.home())
    ray.init(address="auto", namespace="test")
    globals()[sys.argv[1]](sys.argv[2])
