"""Tries the file store as a worker starts, so that a wrong setting shows then and not at the first file."""

import logging

from planner_client.core import codec
from planner_client.core.errors import ConfigError, FilesUnavailable
from planner_client.files import blobs
from planner_client.files.bucket import StoreRefuses
from planner_client.redis.store import Store

from ..settings import Settings

_log = logging.getLogger(__name__)

_STORE_PATIENCE = 10


async def check_file_store(store: Store, settings: Settings) -> None:
    """Raises `ConfigError` for a file store that this worker cannot use.

    An outage of the store that the pool already has is no reason to leave the tools without files unserved.
    """
    in_use = codec.loads(await store.command("HGET", store.key("meta"), "config") or "{}").get("files_url")
    url = settings.files_url if "files_url" in settings.model_fields_set else in_use
    if not url:
        return
    blobs.make_folder(settings.files_url or "", store)
    try:
        await blobs.try_out(blobs.open_blobs(url, store, _STORE_PATIENCE))
    except FilesUnavailable as error:
        if isinstance(error, StoreRefuses) or url != in_use:
            raise ConfigError(
                f"{str(error).rstrip('. ')}. Check EXECUTOR_POOL_FILES_URL, and that this worker may write, read and "
                "delete there, as with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3."
            ) from None
        _log.warning("%s Calls with files wait until it is back.", error)
