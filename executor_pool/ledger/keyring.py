"""The workers' secret keys, with which credentials are encrypted."""

import os
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from planner_client.core import sealing

from ..settings import LOST_KEY

_BY_WORKER = "w"
_NONCE_BYTES = 12


class Unreadable(Exception):
    """None of the keys opens the text."""


class _Key:
    def __init__(self, secret: str) -> None:
        derived = HKDF(SHA256(), 64, None, b"executor-pool credentials").derive(bytes.fromhex(secret))
        self.private, self.cipher = X25519PrivateKey.from_private_bytes(derived[:32]), AESGCM(derived[32:])
        self.public = self.private.public_key().public_bytes_raw().hex()
        self.id = sealing.key_id(self.public)


class Keyring:
    """The first key encrypts, and any of them decrypts.

    Anybody can seal a text with the public key. What workers seal takes the secret one, so that no planner can forge
    tokens that name an endpoint of its own, to which a worker would send the app's client secret.
    """

    def __init__(self, setting: str) -> None:
        """`setting` is EXECUTOR_POOL_SECRET_KEY, as `Settings` has checked it."""
        words = setting.split(",")
        keys = [_Key(word) for word in words if word != LOST_KEY]
        self._first, self._keys = keys[0], {key.id: key for key in keys}
        self.public_key, self.id, self.ids = keys[0].public, keys[0].id, set(self._keys)
        self.has_lost_some = LOST_KEY in words

    def seal(self, text: str, purpose: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        data = nonce + self._first.cipher.encrypt(nonce, text.encode(), purpose.encode())
        return f"{self.id}.{_BY_WORKER}.{b64encode(data).decode()}"

    def open(self, sealed: str, purpose: str) -> tuple[str, bool]:
        """The text, and whether a worker sealed it. Raises `Unreadable`."""
        try:
            key_id, method, encoded = sealed.split(".")
            key, data = self._keys[key_id], b64decode(encoded)
            if method == _BY_WORKER:
                return key.cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], purpose.encode()).decode(), True
            return sealing.suite().decrypt(data, key.private, purpose.encode()).decode(), False
        except (KeyError, ValueError, InvalidTag):
            raise Unreadable from None

    def reseal(self, sealed: str, purpose: str) -> str:
        """The same text under the first key. Raises `Unreadable`."""
        text, is_by_worker = self.open(sealed, purpose)
        return self.seal(text, purpose) if is_by_worker else sealing.seal(text, self.public_key, purpose)
