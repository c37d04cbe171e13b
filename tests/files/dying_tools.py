"""The same tools, in a worker that dies as soon as it has written a file."""

import os

from planner_client.files.bucket import Bucket

from .tools import registry

__all__ = ["registry"]

_write = Bucket.write


async def _write_and_die(bucket, name, file):
    await _write(bucket, name, file)
    if not name.startswith("trial-"):  # which a worker writes as it starts
        os._exit(1)


Bucket.write = _write_and_die
