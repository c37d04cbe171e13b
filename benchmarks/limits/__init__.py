"""Measures how closely the pool holds limits, how fully it uses them, and what waiting costs."""
