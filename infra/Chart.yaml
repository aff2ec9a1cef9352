apiVersion: v2
name: raywarden
description: Knative functions that keep KubeRay's Ray clusters safe to change and to delete
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [ray, kuberay, knative, redis]
