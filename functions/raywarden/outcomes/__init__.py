"""Passing outcomes on to Pub/Sub."""
