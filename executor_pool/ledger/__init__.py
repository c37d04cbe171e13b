"""The pool's data in Redis: every Lua script, every key name, the records and their migrations."""

FORMAT = 3
"""Of the stored data and the journal. Within a format, releases run side by side."""
