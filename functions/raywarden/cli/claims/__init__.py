"""Commands about clusters and their claims."""
