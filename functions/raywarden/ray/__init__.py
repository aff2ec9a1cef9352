"""What Ray and KubeRay mean: Redis settings, key layouts, pods and worker groups."""
