"""A pool of this release that has started on pinned data."""

from contextlib import contextmanager

from executor_pool import SyncOperator
from tests.support.pool import Pool
from tests.support.processes import wait_for


@contextmanager
def upgraded(release, redis_server, folder, edit=None):
    """Its backoffs, delays and polls are over. Its rate windows, its pause and its approvals still hold.

    `edit` is called with the pool before its worker starts.
    """
    database, files = f"sqlite:///{folder}/audit.db", folder / "files"
    with Pool(redis_server.url, folder, database_url=database, lease_seconds=4, files_url=files.as_uri()) as pool:
        audit = folder / "audit.db"
        pool.shift = release.load(redis_server.client(), audit, files, namespace=pool.namespace, seconds_ago=700)
        pool.release, manifest = release, release.manifest
        pool.actions, pool.runs, pool.chats = manifest["actions"], manifest["runs"], manifest.get("chats", {})
        if edit:
            edit(pool)
        pool.worker(release.tools)
        with SyncOperator(pool.url, namespace=pool.namespace, database_url=database) as pool.seen:
            yield pool


def wait_until_nothing_is_open(operator):
    wait_for(lambda: not any(operator.status().totals[name] for name in ("queued", "running", "awaiting_approval")))
