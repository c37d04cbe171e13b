"""The ledger's operations that a planner calls, each as a typed function."""
