"""Kills, freezes and cuts off workers, planners and Redis under load, and counts the broken promises."""
