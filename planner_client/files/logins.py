"""The providers' usual ways of logging in that obstore does not know. It reads all other variables itself."""

import os
from typing import Any

from ..core.errors import ConfigError

_AZURE_PARTS = {"accountname": "account_name", "accountkey": "account_key", "sharedaccesssignature": "sas_key"}


def login_for(url: str) -> dict[str, Any]:
    """obstore's options for the store at this URL."""
    if url.startswith("s3:") and (profile := os.environ.get("AWS_PROFILE")) and not os.environ.get("AWS_ACCESS_KEY_ID"):
        return _of_aws_profile(profile)
    if url.startswith("az:") and (text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING")):
        return _of_azure_connection(text)
    return {}


def _of_aws_profile(profile: str) -> dict[str, Any]:
    try:
        from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise ConfigError("AWS_PROFILE needs boto3. Run pip install boto3, or set AWS_ACCESS_KEY_ID instead.") from None
    try:
        session = Session(profile=profile)
        settings, options = session.get_scoped_config(), {"credential_provider": Boto3CredentialProvider(session)}
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(f"AWS_PROFILE names {profile!r}, which gives no credentials: {error}") from None
    for option, name, variables in (
        ("region", "region", {"AWS_REGION", "AWS_DEFAULT_REGION"}),
        ("endpoint", "endpoint_url", {"AWS_ENDPOINT_URL", "AWS_ENDPOINT"}),
    ):
        if name in settings and not variables & os.environ.keys():
            options[option] = settings[name]
    return options


def _of_azure_connection(text: str) -> dict[str, Any]:
    parts = {
        name.strip().lower(): value.strip() for name, _, value in (part.partition("=") for part in text.split(";"))
    }
    if parts.get("usedevelopmentstorage") == "true":
        return {"use_emulator": True}
    options = {option: parts[name] for name, option in _AZURE_PARTS.items() if name in parts}
    if not (options.keys() - {"account_name"} and parts.keys() & {"accountname", "blobendpoint"}):
        raise ConfigError(
            "AZURE_STORAGE_CONNECTION_STRING needs AccountName or BlobEndpoint, and a key or a signature."
        )
    scheme, suffix = parts.get("defaultendpointsprotocol", "https"), parts.get("endpointsuffix", "core.windows.net")
    endpoint = parts.get("blobendpoint") or f"{scheme}://{parts['accountname']}.blob.{suffix}"
    return {"account_name": "unused", **options, "endpoint": endpoint.rstrip("/")}  # a signature names no account
