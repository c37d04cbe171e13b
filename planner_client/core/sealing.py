"""Encrypting a text so that only workers can read it. It uses HPKE (RFC 9180), with the workers' public key.

A sealed text is "<key's id>.<method>.<base64>".
"""

import hashlib
from base64 import b64encode
from typing import TYPE_CHECKING, NamedTuple

from .codec import present
from .errors import ConfigError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite

BY_PLANNER = "p"


class UserAccount(NamedTuple):
    """Whose credential something is, and for what."""

    tenant: str | None
    user: str
    account: str

    def __str__(self) -> str:
        """The credential's id in the ledger. What is sealed for one id opens for no other."""
        return f"{self.tenant or ''}\t{self.user}\t{self.account}"

    @classmethod
    def read(cls, text: str) -> "UserAccount":
        tenant, user, account = text.split("\t")
        return cls(tenant or None, user, account)

    @property
    def fields(self) -> dict[str, str]:
        return present(**self._asdict())


def suite() -> "Suite":
    try:
        from cryptography.hazmat.primitives import hpke
    except ImportError:
        raise ConfigError(
            "Accounts need cryptography 47 or later. Install the extra: pip install '.[accounts]'"
        ) from None
    return hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def key_id(public_key: str) -> str:
    return hashlib.sha256(public_key.encode()).hexdigest()[:12]


def seal(text: str, public_key: str, purpose: str) -> str:
    """`public_key` is in hexadecimal. The text opens only for the same `purpose`."""
    hpke = suite()
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    data = hpke.encrypt(text.encode(), X25519PublicKey.from_public_bytes(bytes.fromhex(public_key)), purpose.encode())
    return f"{key_id(public_key)}.{BY_PLANNER}.{b64encode(data).decode()}"
