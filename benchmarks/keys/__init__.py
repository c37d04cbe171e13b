"""What remembered keys cost: bytes of Redis for each, and the time of a call beside millions of them."""
