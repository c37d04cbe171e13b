"""Measures the pool beside stock Celery, dramatiq and taskiq, and then by itself."""
