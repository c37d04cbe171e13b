"""The types, errors and JSON that planners and the pool share. Nothing here is public."""

PROTOCOL = 2
"""Raised when a planner asks for what earlier ledgers do not know. A ledger serves all since its format began."""
