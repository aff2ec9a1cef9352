"""The sentences that a user reads. No I/O, and no decision reads them."""
