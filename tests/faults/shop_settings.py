"""Celery settings for the shop's own app, which the pool must not take up."""

worker_concurrency = 3
