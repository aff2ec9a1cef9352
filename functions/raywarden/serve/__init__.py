"""Comparing a RayService's Serve config with what runs."""
