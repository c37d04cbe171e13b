"""Checks a call's arguments, and works out its keys, limits, cost and approval."""
