"""Measures the pool beside plain queues, beside durable engines, and then by itself."""
