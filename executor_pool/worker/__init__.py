"""The Celery worker. A call's way through it: node.py, intake.py, engine.py, attempt.py, outcomes.py, reports.py.

- Workers with the same tools share a Celery queue. A wake-up thus never reaches a worker that cannot use it, also in
  the middle of a deploy. A worker asks for one only while it has a free slot.
- Flower's rows come from the journal, which also knows the actions that wait, were rejected or outlived their worker.
  One worker at a time turns it into Celery events, and only while a monitor listens.
"""
