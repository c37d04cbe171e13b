"""The loop: goal, reason, act, observe, repeat, with every step saved."""
