"""What stands in for Knative and KubeRay where the real ones do not run."""
