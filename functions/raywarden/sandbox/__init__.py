"""A local control plane that runs the real functions. Production code never imports it."""
