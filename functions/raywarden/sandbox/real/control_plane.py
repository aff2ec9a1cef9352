"""Real etcd, kube-apiserver and kube-controller-manager, on loopback."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import trustme

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import Obj, namespace_of, text
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import LOOPBACK, Process, SandboxError, free_port
from raywarden.sandbox.real.tools import find_tool

_CONTROLLERS = (
    "garbage-collector-controller,job-controller,namespace-controller,serviceaccount-controller,"
    "resourcequota-controller,ttl-after-finished-controller,deployment-controller,"
    "replicaset-controller,clusterrole-aggregation-controller"
)
# Where Knative looks for the keys that sign tokens.
_OWN_NAME = "kubernetes.default.svc"


class ControlPlane:
    def __init__(
        self,
        state: Path,
        logs: Path,
        kubeconfig: Path,
        audit_url: str,
        audit_token: str,
        host: str = LOOPBACK,
        *,
        with_endpoints: bool = False,
    ) -> None:
        self._state = state
        self.kubeconfig = kubeconfig
        self.kubectl_path = find_tool("kubectl")
        etcd_url, peer_url = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self.host, self.port = host, free_port()
        self.url = f"https://{host}:{self.port}"

        authority = trustme.CA()
        self.ca_file, self.serving_pem = state / "ca.crt", state / "serving.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(
            LOOPBACK, host, _OWN_NAME
        ).private_key_and_cert_chain_pem.write_to_path(self.serving_pem)
        signing_key = state / "service-accounts.key"
        trustme.CA().private_key_pem.write_to_path(signing_key)
        tokens = {
            user: secrets.token_hex(16) for user in ("admin", "system:kube-controller-manager")
        }
        rows = (f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        (state / "tokens.csv").write_text("".join(rows))
        self._write_kubeconfig(kubeconfig, self.url, tokens["admin"])
        manager_config, webhook_config = state / "manager.kubeconfig", state / "audit.kubeconfig"
        self._write_kubeconfig(manager_config, self.url, tokens["system:kube-controller-manager"])
        self._write_kubeconfig(webhook_config, audit_url, audit_token)
        self.kube = api.connect(str(kubeconfig))

        self.etcd = Process(
            [
                find_tool("etcd"),
                f"--data-dir={state / 'etcd'}",
                f"--listen-client-urls={etcd_url}",
                f"--advertise-client-urls={etcd_url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
            ],
            logs / "etcd.log",
            # As kubeadm sets it. Without it, an old etcd's quiet watches never move on.
            os.environ | {"ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL": "5s"},
        )
        self.api_server = Process(
            [
                find_tool("kube-apiserver"),
                f"--etcd-servers={etcd_url}",
                f"--bind-address={host}",
                f"--advertise-address={LOOPBACK}",
                f"--secure-port={self.port}",
                f"--tls-cert-file={self.serving_pem}",
                f"--tls-private-key-file={self.serving_pem}",
                f"--cert-dir={state}",
                f"--token-auth-file={state / 'tokens.csv'}",
                "--authorization-mode=RBAC",
                "--endpoint-reconciler-type=none",
                # On Linux all of 127/8 is loopback, so a local Redis can listen on a cluster IP.
                "--service-cluster-ip-range=127.96.0.0/16",
                f"--service-account-issuer=https://{_OWN_NAME}",
                f"--service-account-jwks-uri=https://{_OWN_NAME}/openid/v1/jwks",
                f"--service-account-key-file={signing_key}",
                f"--service-account-signing-key-file={signing_key}",
                f"--audit-policy-file={ROOT / 'infra/audit/policy.yaml'}",
                f"--audit-webhook-config-file={webhook_config}",
                "--audit-webhook-batch-max-wait=500ms",
                "--audit-webhook-initial-backoff=500ms",
            ],
            logs / "kube-apiserver.log",
        )
        self.controller_manager = Process(
            [
                find_tool("kube-controller-manager"),
                f"--kubeconfig={manager_config}",
                f"--controllers={_CONTROLLERS}{',endpoints-controller' if with_endpoints else ''}",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ],
            logs / "kube-controller-manager.log",
        )

    def start_api_server(self) -> None:
        if not self.etcd.is_running:
            self.etcd.start()
        self.api_server.start()
        self.api_server.wait_until(self._is_ready)

    def stop(self) -> None:
        for process in (self.controller_manager, self.api_server, self.etcd):
            process.kill()

    def run_kubectl(self, *arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._state / 'kubectl'}"]
        command = [str(word) for word in (self.kubectl_path, *options, *arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=180)

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        done = self.run_kubectl(*arguments, stdin=stdin)
        if done.returncode:
            raise SandboxError(f"kubectl {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    def apply(self, objects: list[Obj]) -> None:
        """As `deploy.sh` does, so that it can take these objects over."""
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        options = ("--server-side", "--force-conflicts", "--field-manager=raywarden")
        self.kubectl("apply", *options, "-f", "-", stdin=manifest)

    def kubeconfig_for(self, namespace: str, account: str, server: str = "") -> Path:
        file = self._state / f"{namespace}.{account}.{secrets.token_hex(4)}.kubeconfig"
        self._write_kubeconfig(file, server or self.url, self._token(namespace, account))
        return file

    def write_account(self, pod: Obj, folder: Path) -> None:
        """What the kubelet mounts for the pod's ServiceAccount."""
        namespace = namespace_of(pod)
        (folder / "token").write_text(self._token(namespace, pod["spec"]["serviceAccountName"]))
        (folder / "namespace").write_text(namespace)
        (folder / "ca.crt").write_bytes(self.ca_file.read_bytes())

    def _token(self, namespace: str, account: str) -> str:
        request = {"spec": {"expirationSeconds": 30 * 86_400}}
        path = api.SERVICE_ACCOUNTS.path(namespace, account)
        return text(self.kube.request("POST", f"{path}/token", request), "status", "token")

    def _write_kubeconfig(self, path: Path, server: str, token: str) -> None:
        cluster = {"server": server, "certificate-authority": str(self.ca_file)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(content))

    def _is_ready(self) -> bool:
        try:
            is_up = self.kube.send("GET", "/readyz").status == 200
            return bool(is_up and self.kube.get(api.NAMESPACES, "", "default"))
        except api.KubeError:
            return False
