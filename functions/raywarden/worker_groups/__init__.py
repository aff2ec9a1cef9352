"""Refusing and reporting the removal of a worker group, and draining one that may go.

An event arrives after the write is stored, so the refusal is an admission policy, and the guard
reports what gets through. It never edits a spec. It deletes a pod only with consent, or where
suspension or `Recreate` should have had KubeRay do so.

A drain begins when the group has left the spec, since KubeRay then neither replaces nor deletes its
pods. The guard holds each node, asks the GCS to drain it as for a preemption, and deletes a pod
once its node is dead and its container has not restarted. The annotation that says so is written
before Ray is told, and only if the cluster is still as it was read. The drain's start and its holds
are in the baseline and each pod's progress is on the pod, so a restart loses nothing.
"""
