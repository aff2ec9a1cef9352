"""The Ray objects in a file as people have it: any encoding, YAML or JSON, lists, other kinds."""

import json
import re
from collections.abc import Iterator

from raywarden.platform.bounds import MIB, Limit, OutOfBounds, TooDeep, cost_of
from raywarden.platform.eventing.hints import RAY_KINDS
from raywarden.platform.kube.objects import Obj, dig, name_of, namespace_of, text
from raywarden.platform.safe_yaml import BadYaml, load_documents
from raywarden.ray.groups import SPEC_PATHS

Identity = tuple[str, str, str]

# `kubectl get -o json` of 3,000 clusters.
FILE = Limit(128 * MIB, 2_000_000)
SMALLER_FILES = "give it only the Ray objects, or one namespace at a time"
_NOT_SPACE = re.compile(r"\S")


class BadManifest(ValueError):
    pass


def decode(content: bytes) -> str:
    # Everything that is compared is ASCII, so a byte of a Windows code page may become any sign.
    decoded = content.decode(json.detect_encoding(content), errors="replace")
    # Files joined with `cat` keep the mark of each.
    return decoded.replace("\ufeff", "")


def ray_objects(content: bytes) -> dict[Identity, Obj]:
    """By kind, namespace and name."""
    source = decode(content)
    found: dict[Identity, Obj] = {}
    for obj in (each for document in _documents(source) for each in _flatten(document, "", 0)):
        if not _is_judged(obj):
            continue
        name = name_of(obj) or text(obj, "metadata", "generateName")
        if not name:
            raise BadManifest(f"has a {obj['kind']} without a name")
        identity = (obj["kind"], namespace_of(obj), name)
        _check_groups(obj, f"{obj['kind']} {name}")
        if found.setdefault(identity, obj) != obj and name_of(obj):
            raise BadManifest(f"defines {obj['kind']} {name} twice, differently")
    return found


def _is_judged(obj: Obj) -> bool:
    """A Ray object that is misspelt must not pass for somebody else's."""
    kind, version = obj["kind"], text(obj, "apiVersion")
    if version.partition("/")[0].strip().lower() != "ray.io":
        return False
    if kind not in (*RAY_KINDS, "RayCronJob"):
        raise BadManifest(f"has a ray.io object of kind {kind[:64]!r}, which KubeRay does not know")
    if not re.fullmatch(r"ray\.io/v\w+", version):
        raise BadManifest(f"has a {kind} whose apiVersion is {version[:64]!r}, not ray.io/v1")
    return kind in RAY_KINDS


def _documents(source: str) -> list[object]:
    # `helm install --dry-run` and `helm get all` put a report around the manifests.
    if helm := re.search(r"^MANIFEST:\r?$(.*?)(^NOTES:|\Z)", source, re.MULTILINE | re.DOTALL):
        source = helm[1]
    source = re.sub(r"\A(?:(?:Pulled|Digest): .*\n)++", "", source)
    try:
        return _json_stream(source) or list(load_documents(source, most_values=FILE.values))
    except TooDeep as error:
        raise BadManifest(str(error)) from None
    except OutOfBounds as error:
        raise BadManifest(f"{error}; {SMALLER_FILES}") from None
    except BadYaml as error:
        hint = "; render Helm templates first" if "{{" in source else ""
        raise BadManifest(f"{error}{hint}") from None


def _json_stream(source: str) -> list[object]:
    """Nothing if it is not JSON."""
    documents = list[object]()
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(source, position):
        if start[0] not in "[{":
            return []
        if not documents:
            cost_of(source.encode(errors="replace"), FILE)
        try:
            document, position = decoder.raw_decode(source, start.start())
        except ValueError:
            return []
        documents.append(document)
    return documents


def _flatten(document: object, item_kind: str, depth: int) -> Iterator[Obj]:
    if document is None:
        return
    if depth > 10:
        raise BadManifest("has lists that are nested too deeply")
    kind = text(document, "kind") or item_kind
    items = document if isinstance(document, list) else dig(document, "items")
    if isinstance(items, list) and (kind.endswith("List") or not kind):
        for item in items:
            yield from _flatten(item, kind.removesuffix("List"), depth + 1)
    elif isinstance(document, dict) and kind:
        if kind in RAY_KINDS and not (text(document, "apiVersion") or item_kind):
            raise BadManifest(f"has a {kind} without an apiVersion")
        yield {"apiVersion": "ray.io/v1" if kind in RAY_KINDS else ""} | document | {"kind": kind}
    else:
        raise BadManifest("holds something that is not a Kubernetes object: it has no kind")


def _check_groups(obj: Obj, subject: str) -> None:
    """A list that cannot be read must not pass for a list from which nothing was removed."""
    if not isinstance(obj.get("spec"), dict):
        raise BadManifest(f"has no spec in {subject}")
    groups = dig(obj, *SPEC_PATHS[obj["kind"]], "workerGroupSpecs")
    if groups is not None and not isinstance(groups, list):
        raise BadManifest(f"has workerGroupSpecs that are not a list in {subject}")
    for position, group in enumerate(groups or ()):
        if not isinstance(dig(group, "groupName"), str):
            raise BadManifest(
                f"has a groupName that is missing or not text, in workerGroupSpecs[{position}] "
                f"of {subject}"
            )


def pair_up(old: dict[Identity, Obj], new: dict[Identity, Obj]) -> list[tuple[Obj, Obj]]:
    """A manifest often leaves out the namespace that `kubectl get` prints."""
    unpaired: dict[tuple[str, str], list[Obj]] = {}
    for (kind, namespace, name), earlier in old.items():
        if (kind, namespace, name) not in new:
            unpaired.setdefault((kind, name), []).append(earlier)
    pairs = []
    for (kind, namespace, name), obj in new.items():
        if (kind, namespace, name) in old:
            pairs.append((old[kind, namespace, name], obj))
        elif not namespace:
            pairs += [(earlier, obj) for earlier in unpaired.get((kind, name), ())]
        elif (kind, "", name) in old and (kind, "", name) not in new:
            pairs.append((old[kind, "", name], obj))
    return pairs
