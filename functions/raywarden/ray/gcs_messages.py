"""The fields of Ray's protobuf messages that raywarden uses, so that it does not depend on Ray."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# By name, the number and the type. Text is read as bytes, so that no encoding fails a reply.
_FIELDS = {
    "Empty": {},
    "ClusterStatus": {"resources": (2, "ResourceState")},
    "ResourceState": {"nodes": (3, "repeated NodeState")},
    "NodeState": {
        "node_id": (1, "bytes"),
        "instance_id": (2, "bytes"),
        "status": (8, "int32"),
        "ip": (10, "bytes"),
        "activity": (12, "repeated bytes"),
    },
    "DrainRequest": {
        "node_id": (1, "bytes"),
        "reason": (2, "int32"),
        "reason_message": (3, "bytes"),
        "deadline_ms": (4, "int64"),
    },
    "DrainReply": {"is_accepted": (1, "bool")},
    "ActorsRequest": {"limit": (2, "int64"), "filters": (3, "ActorFilters")},
    "ActorFilters": {"state": (3, "int32")},
    "ActorsReply": {"actors": (2, "repeated Actor")},
    "Actor": {
        "state": (6, "int32"),
        "address": (9, "Address"),
        "name": (12, "bytes"),
        "class_name": (23, "bytes"),
    },
    "Address": {"node_id": (1, "bytes")},
}
NODE_DEAD, NODE_DRAINING = 2, 4
ACTOR_ALIVE = 2
# The other reason, idle termination, is refused by a busy node and does not stop new work.
PREEMPTION = 2


def _build() -> Any:
    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="gcs"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for message_name, fields in _FIELDS.items():
        described = file.message_type.add(name=message_name)
        for name, (number, written) in fields.items():
            repeated, _, kind = written.rpartition(" ")
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label)
            if kind in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build()


def message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
