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
        "totals": (5, "repeated Amount"),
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
        "job": (4, "bytes"),
        "state": (6, "int32"),
        "address": (9, "Address"),
        "is_detached": (11, "bool"),
        "name": (12, "bytes"),
        "namespace": (19, "bytes"),
        "started_ms": (20, "uint64"),
        "class_name": (23, "bytes"),
    },
    "Address": {"node_id": (1, "bytes")},
    "TasksRequest": {"limit": (3, "int64"), "filters": (4, "TaskFilters")},
    "TaskFilters": {"states": (6, "repeated StateFilter")},
    "StateFilter": {"state": (2, "bytes")},
    "TasksReply": {"tasks": (2, "repeated Task"), "filtered": (6, "int64")},
    "Task": {"info": (3, "TaskInfo"), "updates": (4, "TaskUpdates"), "job": (6, "bytes")},
    "TaskInfo": {"name": (2, "bytes")},
    "TaskUpdates": {"node_id": (1, "bytes"), "times": (14, "repeated StateTime")},
    "StateTime": {"state": (1, "int32"), "ns": (2, "int64")},
    "Reply": {"status": (1, "Status")},
    "Status": {"code": (1, "int32")},
    "JobsRequest": {
        "limit": (1, "int32"),
        "skip_submission": (3, "bool"),
        "skip_tasks": (4, "bool"),
    },
    "JobsReply": {"status": (1, "Status"), "jobs": (2, "repeated Job")},
    "Job": {"id": (1, "bytes")},
    "CreateGroupRequest": {"spec": (1, "Group")},
    "GroupRequest": {"id": (1, "bytes")},
    "GroupReply": {"group": (2, "GroupState")},
    "GroupState": {"bundles": (3, "repeated Bundle")},
    "Group": {
        "id": (1, "bytes"),
        "name": (2, "bytes"),
        "bundles": (3, "repeated Bundle"),
        "job": (5, "bytes"),
        "is_detached": (9, "bool"),
    },
    "Bundle": {
        "id": (1, "BundleId"),
        "resources": (2, "repeated Amount"),
        "node_id": (3, "bytes"),
        "labels": (4, "repeated Label"),
    },
    "BundleId": {"group": (1, "bytes")},
    # On the wire, a map is a list of such pairs.
    "Amount": {"key": (1, "bytes"), "value": (2, "double")},
    "Label": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Raylets": {"nodes": (2, "repeated Raylet")},
    "Raylet": {"node_id": (1, "bytes"), "port": (5, "int32")},
    "NodeStats": {"workers": (1, "repeated bytes")},
    "WorkerStats": {"id": (15, "bytes"), "objects": (20, "int64"), "actors": (21, "int64")},
    "OldWorkerStats": {"id": (20, "bytes"), "objects": (25, "int64"), "actors": (26, "int64")},
}
NODE_DEAD, NODE_DRAINING = 2, 4
ACTOR_ALIVE, TASK_RUNNING = 2, 8
# A busy node refuses the first, which then does not stop new work.
IDLE_TERMINATION, PREEMPTION = 1, 2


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
