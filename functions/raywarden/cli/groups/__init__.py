"""Commands about worker groups."""
