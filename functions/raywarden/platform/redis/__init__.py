"""Addresses of Redis servers, and connections to them."""
