"""The names under which the HTTP server answers, and the web pages that may call it."""

import re
from collections.abc import Sequence
from ipaddress import ip_address

from mcp.server.transport_security import TransportSecuritySettings

from planner_client.core.errors import ConfigError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HOST = re.compile(r"(?:https?://)?([\w.-]+|\[[\da-f:.]+\])(:\d+)?(?:/.*)?", re.ASCII | re.IGNORECASE)


def allowed_host(text: str) -> str:
    """A name, with its port if it has one. It may be given as a whole URL."""
    if not (found := _HOST.fullmatch(text.strip())):
        raise ConfigError(f"--allowed-host takes one name, like pool.example.com or pool:8765, and not {text!r}.")
    return found[1] + (found[2] or "")


def security(address: str, allowed: Sequence[str]) -> TransportSecuritySettings:
    """A server that is open to a network and was told none of its names cannot check `Host`, but checks `Origin`."""
    is_loopback = ip_address(address).is_loopback
    own = [address] if is_loopback and ":" not in address else []
    hosts = [form for name in (*_LOOPBACK, *own, *allowed) for form in _forms(name)]
    return TransportSecuritySettings(
        allowed_hosts=hosts,
        allowed_origins=[f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts],
        validate_host=is_loopback or bool(allowed),
    )


def _forms(name: str) -> tuple[str, ...]:
    """A name without a port stands for any, and clients leave a default port out."""
    return (name, re.sub(r":(80|443)$", "", name)) if re.search(r":\d+$", name) else (name, f"{name}:*")
