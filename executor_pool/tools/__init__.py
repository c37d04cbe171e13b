"""Tools and their options. Nothing here does I/O."""
