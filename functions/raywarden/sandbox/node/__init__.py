"""The one node: its kubelet, and what its pods are made of."""
