"""The audit on SQLite or PostgreSQL: how fast it is recorded, searched, summed up and exported."""
