"""Real servers and operators: fetched or built once, and started on loopback."""
