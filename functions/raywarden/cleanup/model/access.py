"""What it takes to get into a cluster's Redis, in a form that a claim may hold.

The record names every piece of secret text by a key, and says where the original lives. The text
itself, the "material", goes only into the claim's Secret.
"""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from raywarden.platform.kube.environment import (
    KEY_REFS,
    Missing,
    describe_source,
    plain,
    read_source,
)
from raywarden.platform.kube.objects import Obj, mapping, text
from raywarden.platform.kube.stored import Stored
from raywarden.platform.kube.volumes import file_source
from raywarden.platform.redis.addresses import BadAddress, parse_address
from raywarden.platform.redis.credentials import Credentials
from raywarden.ray.fault_tolerance import ADDRESS_VARIABLE, PASSWORD_VARIABLE, USERNAME_VARIABLE
from raywarden.ray.head_settings import Head

Material = dict[str, str]

CA_CERT = "RAY_REDIS_CA_CERT"
CLIENT_CERT = "RAY_REDIS_CLIENT_CERT"
CLIENT_KEY = "RAY_REDIS_CLIENT_KEY"
SERVER_NAME = "RAY_REDIS_SERVER_NAME"
OPENSSL_CA_CERT = "SSL_CERT_FILE"
CA_DIRECTORY = "RAY_REDIS_CA_PATH"
PEM_FILES = (CA_CERT, CLIENT_CERT, CLIENT_KEY, OPENSSL_CA_CERT)
_PATHS = (*PEM_FILES, CA_DIRECTORY, "SSL_CERT_DIR")

# The volume types that Pod Security `restricted` allows, less those that only the head fills.
_JOB_VOLUMES = ("secret", "configMap", "projected", "csi", "persistentVolumeClaim")
_JOB_POD_FIELDS = (
    "imagePullSecrets",
    "tolerations",
    "nodeSelector",
    "dnsPolicy",
    "dnsConfig",
    "hostAliases",
)
_SYSTEM_ROOTS = (
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/usr/lib/ssl/certs",
)
# Any label may open a NetworkPolicy or keep a proxy out. These would queue the Job, or pass it off.
_UNWANTED_LABEL = re.compile(
    r"([^/]*\.)?(ray\.io|raywarden\.dev|x-k8s\.io|sigs\.k8s\.io|batch\.kubernetes\.io|volcano\.sh"
    r"|yunikorn\.apache\.org|kai\.scheduler|run\.ai)/.*"
    r"|runai/.*|queue|applicationId|job-name|controller-uid"
)
_NETWORK_ANNOTATION = re.compile(
    r"([^/]*\.)?(istio\.io|linkerd\.io|kuma\.io|consul\.hashicorp\.com|openservicemesh\.io"
    r"|appmesh\.k8s\.aws|cni\.cncf\.io)/.*"
)


class KeyRef(Stored, frozen=True):
    name: str = ""
    key: str = ""
    optional: bool = False


class Piece(Stored, frozen=True):
    """Secret text, by its key in the material. A file that only a pod can read has no key."""

    key: str = ""
    path: str = ""
    in_image: bool = False
    secret_key_ref: KeyRef | None = None
    config_map_key_ref: KeyRef | None = None

    @property
    def is_system_roots(self) -> bool:
        return self.in_image and posixpath.normpath(self.path) in _SYSTEM_ROOTS

    @property
    def source(self) -> Obj | None:
        """As a container's `valueFrom`. None for text that is written in the RayCluster."""
        return {k: ref for k, ref in msgspec.to_builtins(self).items() if k in KEY_REFS} or None


class Access(Stored, frozen=True):
    # As written, so that a Job resolves it as the head did: by search domain or host alias too.
    address: str = ""
    variables: dict[str, list[Piece]] = {}
    files: dict[str, Piece] = {}
    server_name: str = ""
    # These go into the Job's pod as they are.
    pod: Obj = {}
    volumes: list[Obj] = []
    volume_mounts: list[Obj] = []
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    # The head's, where a file is in its image.
    image: str = ""
    user: int = 0
    # A CSI driver may keep a Secret in being only while the head runs.
    has_csi_volume: bool = False

    @property
    def pieces(self) -> list[Piece]:
        parts = [part for parts in self.variables.values() for part in parts]
        return parts + [file for file in self.files.values() if file.key]


def credentials_from(values: dict[str, str]) -> Credentials:
    """From values named by Ray's variables, with each file's content in place of its path."""
    username, password = values.get(USERNAME_VARIABLE, ""), values.get(PASSWORD_VARIABLE, "")
    with suppress(BadAddress):
        url = parse_address(values.get(ADDRESS_VARIABLE, ""))
        username, password = username or url.username, password or url.password
    return Credentials(
        username=username,
        password=password,
        ca=values.get(CA_CERT) or values.get(OPENSSL_CA_CERT, ""),
        certificate=values.get(CLIENT_CERT, ""),
        key=values.get(CLIENT_KEY, ""),
        server_name=values.get(SERVER_NAME, ""),
        ca_directory=values.get(CA_DIRECTORY, ""),
    )


def describe_access(head: Head, *, tls: bool) -> tuple[Access, Material]:
    """The record for a claim, and as much of its material as can be read now."""
    material: Material = {}
    variables: Obj = {}
    for variable, value in head.credentials().items():
        variables[variable] = []
        for index, part in enumerate(value):
            key = f"{variable}.{index}"
            variables[variable].append({"key": key, **(part.source or {})})
            if part.text is not None:
                material[key] = part.text
    record = {
        "address": head.written_url(),
        "variables": variables,
        "pod": _pod_fields(head.pod_spec),
        "labels": _marks(head, "labels", lambda key: not _UNWANTED_LABEL.fullmatch(key)),
        "annotations": _marks(head, "annotations", _NETWORK_ANNOTATION.fullmatch),
        "hasCsiVolume": any("csi" in volume for volume in head.volumes),
    }
    if tls:
        _describe_tls(head, record, material)
    return msgspec.convert(record, Access), material


def _marks(head: Head, kind: str, is_wanted: Callable[[str], object]) -> dict[str, str]:
    written = mapping(head.template, "metadata", kind)
    return {
        key: value for key, value in written.items() if isinstance(value, str) and is_wanted(key)
    }


def _pod_fields(pod_spec: Obj) -> Obj:
    fields = {name: pod_spec[name] for name in _JOB_POD_FIELDS if pod_spec.get(name)}
    # Only some nodes may reach Redis. Rules about other pods could keep the Job from ever running.
    if nodes := mapping(pod_spec, "affinity", "nodeAffinity"):
        fields["affinity"] = {"nodeAffinity": nodes}
    account = text(pod_spec, "serviceAccountName") or text(pod_spec, "serviceAccount")
    return fields | {"serviceAccountName": account or "default"}


def _describe_tls(head: Head, record: Obj, material: Material) -> None:
    def read(variable: str) -> str:
        return plain(head.environment.get(variable) or (), f"env {variable}")

    record |= {"files": {}, "volumes": [], "volumeMounts": []}
    if server_name := read(SERVER_NAME):
        record["serverName"] = server_name
    for variable in _PATHS:
        if not (path := read(variable)):
            continue
        entry: Obj = {"path": path}
        record["files"][variable] = entry
        mount, volume, _ = file = head.mounted_at(path)
        if not mount:
            entry["inImage"] = True
            record |= {"image": text(head.container, "image"), "user": head.user}
        if any(kind in volume for kind in _JOB_VOLUMES) and mount not in record["volumeMounts"]:
            record["volumeMounts"].append(mount)
            if volume not in record["volumes"]:
                record["volumes"].append(volume)
        if variable in PEM_FILES and (source := file_source(file, head.lookup)):
            entry |= {"key": variable, **source}
            if (content := read_source(source, head.lookup)) is not None:
                material[variable] = content


def missing_piece(access: Access, material: Material) -> Missing | None:
    for piece in access.pieces:
        ref = piece.secret_key_ref or piece.config_map_key_ref
        if piece.key not in material and not (ref and ref.optional):
            source = piece.source
            what = describe_source(source) if source else "the text written in the RayCluster"
            return Missing(piece.key.partition(".")[0], what)
    return None


def assemble(access: Access, material: Material) -> Credentials:
    if problem := missing_piece(access, material):
        raise problem
    values = {
        variable: "".join(material.get(part.key, "") for part in parts)
        for variable, parts in access.variables.items()
    }
    values |= {name: material[name] for name in PEM_FILES if name in material}
    return credentials_from(values | {SERVER_NAME: access.server_name})
