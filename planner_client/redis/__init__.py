"""The way to Redis: where a pool lives, and requests that ride out an outage."""
