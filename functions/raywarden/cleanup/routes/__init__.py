"""The two ways to a Redis: a direct connection, and a Job."""
