"""What operators do, for Python, the command line and Flower alike.

An idle run moves to the audit in two steps (`operations/archiver.py`). The recorder commits a copy, and only then has
the ledger let go, if the run has not changed. Its rules stay in Redis, so the audit being down widens nothing. A
request that needs the rest is refused with `away` and sent again by the client, so no other operation knows of a run
that is half there.
"""
