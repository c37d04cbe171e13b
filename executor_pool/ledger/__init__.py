"""All of the pool's access to Redis. Each change is one script in lua/."""
