"""The audit on SQLite: how fast it is recorded, searched and exported."""
