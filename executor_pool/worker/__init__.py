"""The Celery worker. A call's way through it: node.py, engine.py, attempt.py, outcomes.py."""
