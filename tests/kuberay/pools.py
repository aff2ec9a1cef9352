"""A real Ray cluster with several worker groups, and drivers that run in its head pod."""

import json
import shutil
from pathlib import Path

import trustme
import urllib3

from raywarden.platform import names
from raywarden.platform.context import secret_data
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import is_deleting, name_of, text, true_condition, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import is_listening, wait_for
from raywarden.worker_groups.account import ACCOUNT, takes_kubernetes_tokens
from raywarden.worker_groups.baseline import BASELINE
from raywarden.worker_groups.progress import read_progress
from tests.kuberay.team import PATIENCE, Team
from tests.kuberay.versions import RAY_VERSION

WORKLOAD = Path(__file__).with_name("workload.py")
IMAGE = f"rayproject/ray:{RAY_VERSION}"
ISSUE = (
    "cd /etc/tls && openssl req -x509 -CA ../ca/ca.crt -CAkey ../ca/ca.key -nodes -subj /CN=ray "
    "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout tls.key -out tls.crt "
    "-addext subjectAltName=IP:$IP,IP:127.0.0.1,DNS:localhost,DNS:{}"
)


def group(name, replicas=1, **resources):
    """Its pods offer a resource of its own name, and slots unless told otherwise."""
    offered = json.dumps(json.dumps({name: 2, "slot": 4} | resources))
    container = {
        "name": "ray-worker",
        "image": IMAGE,
        "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
    }
    return {
        "groupName": name,
        "replicas": replicas,
        "minReplicas": replicas,
        "maxReplicas": 1,
        "rayStartParams": {"object-store-memory": "80000000", "resources": offered},
        "template": {"spec": {"containers": [container], "terminationGracePeriodSeconds": 2}},
    }


class Pools(Team):
    def __init__(self, box):
        super().__init__(box)
        shutil.copy(WORKLOAD, box.directory / "ray-home")

    def declare(self, *groups, autoscaler="", is_fault_tolerant=False):
        self.wanted = self.cluster()
        spec = self.wanted["spec"]
        spec["workerGroupSpecs"] = list(groups)
        spec["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
        if not is_fault_tolerant:
            spec.pop("gcsFaultToleranceOptions", None)
        if autoscaler:
            spec["enableInTreeAutoscaling"] = True
            quick = [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]
            options = {"version": autoscaler, "idleTimeoutSeconds": 3600, "env": quick}
            spec["autoscalerOptions"] = options
        return spec

    def secure(self):
        """Tokens, and TLS as in KubeRay's sample: each pod issues its own certificate."""
        spec, authority = self.wanted["spec"], trustme.CA()
        pems = {"ca.crt": authority.cert_pem, "ca.key": authority.private_key_pem}
        self.secret("ca", **{name: pem.bytes().decode() for name, pem in pems.items()})
        spec["authOptions"] = {"mode": "token"}
        mounts = [{"name": name, "mountPath": f"/etc/{name}"} for name in ("ca", "tls")]
        files = {"CA_CERT": "ca/ca.crt", "SERVER_CERT": "tls/tls.crt", "SERVER_KEY": "tls/tls.key"}
        env = [{"name": f"RAY_TLS_{name}", "value": f"/etc/{path}"} for name, path in files.items()]
        issuer = {
            "name": "issue",
            "image": IMAGE,
            "command": [
                "sh",
                "-c",
                ISSUE.format(f"ray-head-svc.{self.namespace}.svc.cluster.local"),
            ],
            "env": [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
            "volumeMounts": mounts,
        }
        for each in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
            pod = each["template"]["spec"]
            pod["initContainers"] = [issuer]
            pod["volumes"] = [
                {"name": "ca", "secret": {"secretName": "ca"}},
                {"name": "tls", "emptyDir": {}},
            ]
            pod["containers"][0]["volumeMounts"] = mounts
            pod["containers"][0]["env"] = [*env, {"name": "RAY_USE_TLS", "value": "1"}]

    def take_kubernetes_tokens(self):
        """As in KubeRay's sample. The account for drains has its rights, but does not exist."""
        self.wanted["spec"]["authOptions"] = {"mode": "token", "enableK8sTokenAuth": True}
        pods = [f"--serviceaccount={self.namespace}:{name}" for name in ("default", "ray")]
        rule = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["ray:write"]}
        self.create(
            api.Resource("rbac.authorization.k8s.io/v1", "Role", "roles"), "use", rules=[rule]
        )
        for command in (
            ("clusterrolebinding", self.namespace, "--clusterrole=system:auth-delegator"),
            ("rolebinding", "use", "--role=use", f"--serviceaccount={self.namespace}:{ACCOUNT}"),
        ):
            self.box.plane.kubectl("create", "-n", self.namespace, *command, *pods)

    def sync(self, *, without="", **annotations):
        """As a GitOps tool does: the whole manifest, and nothing but it."""
        spec = self.wanted["spec"]
        spec["workerGroupSpecs"] = [
            each for each in spec["workerGroupSpecs"] if each["groupName"] != without
        ]
        self.wanted["metadata"]["annotations"] |= {
            Annotation[key.upper()]: value for key, value in annotations.items()
        }
        return self.kubectl("apply", "-f", "-", stdin=self.wanted)

    def commit(self, **change):
        done = self.sync(**change)
        assert done.returncode == 0, done.stderr

    def workers(self, group):
        return self.all(api.PODS, labels=f"{names.RAY_GROUP_LABEL}={group}")

    def worker(self, group):
        def find():
            return next((p for p in self.workers(group) if true_condition(p, "Ready")), None)

        return wait_for(find, f"a pod of {group}", PATIENCE)

    def is_kept(self, pod):
        found = self.get(api.PODS, name_of(pod))
        return uid_of(found) == uid_of(pod) and not is_deleting(found)

    def progress(self, pod, state, containing="", besides=()):
        def find():
            assert self.is_kept(pod)
            found = read_progress(self.get(api.PODS, name_of(pod)))
            is_so = found and found.state == state and containing in found.detail
            return found if is_so and found.nodes != besides else None

        return wait_for(find, f"{name_of(pod)} to be {state} with {containing!r}", PATIENCE)

    def await_drained(self, group):
        wait_for(lambda: not self.workers(group), f"the pods of {group} to go", PATIENCE)
        return self.event("ray", "WorkerGroupDrained", f"group {group} ")

    def baseline(self):
        return BASELINE.read(self.all(api.REVISIONS)[0])

    def assert_ray_is_left_clean(self):
        wait_for(lambda: not self.baseline().holds, "the holds to be forgotten", PATIENCE)
        self.drive("groups", "groups")
        assert set(self.note("groups")["states"]) == {"REMOVED"}

    def drive(self, *arguments):
        self.submit(" ".join(("python /home/ray/workload.py", *arguments)))

    def submit(self, entrypoint):
        """As a Ray job."""
        head = self.await_ready("ray")
        self._home = self.box.directory / f"state/scratch/{uid_of(head)}/home.ray-head.0"
        ip = text(head, "status", "podIP")
        wait_for(lambda: is_listening(8265, ip), "the dashboard", PATIENCE)
        token = secret_data(self.get(api.SECRETS, "ray")).get("auth_token")
        if takes_kubernetes_tokens(self.wanted):
            token = self.kubectl("create", "token", "default").stdout.strip()
        response = urllib3.request(
            "POST",
            f"http://{ip}:8265/api/jobs/",
            json={"entrypoint": entrypoint},
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=PATIENCE,
        )
        assert response.status == 200, response.data

    def notes(self, name):
        file = self._home / f"{name}.jsonl"
        lines = file.read_text().splitlines(keepends=True) if file.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def note(self, name, test=lambda _: True):
        def find():
            return next(filter(test, self.notes(name)), None)

        return wait_for(find, f"a note in {name}", PATIENCE)

    def signal(self, name):
        (self._home / name).touch()
