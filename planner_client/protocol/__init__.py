"""The versioned contract between planners and the pool. Private: import from `planner_client`."""

FORMAT = 1
