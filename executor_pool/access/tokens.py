"""The token file: which planner, approver or operator each bearer token stands for."""

import hashlib
import logging
import re
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from planner_client.core.calls import check_label, check_planner
from planner_client.core.errors import ConfigError

from .identity import Identity, Role

_log = logging.getLogger(__name__)

_TOKEN = re.compile(r"[\w.~+/=-]{24,512}", re.ASCII)
_FORM = 'Under [tokens], write one line for each planner: support = "TOKEN", or a list of tokens.'
_BOUND_FORM = '{ token = "TOKEN", tenants = ["acme"] }'
_NO_NAMES = ("tenants", "tenant", "tenant_ids", "token", "tokens")
_ONE_OF_SEVERAL = re.compile(r"tenant([-_.:]?\d+|[-_.:]\w)", re.IGNORECASE)  # a planner such as tenant-a
_TABLES: dict[str, Role] = {"tokens": "planner", "approvers": "approver", "operators": "operator"}


class Tokens:
    """The file is read again when it changes, so a token is revoked by deleting it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._current_version()
        self._identities = self._read()

    def identify(self, token: str) -> Identity | None:
        if (version := self._current_version()) != self._version:
            self._version = version
            try:
                self._identities = self._read()
            except ConfigError as error:  # the change may have been meant to revoke a token
                self._identities = {}
                _log.error("Nobody is let in until this is mended. %s", error)
        return self._identities.get(_digest(token))

    def _current_version(self) -> tuple[int, ...] | None:
        try:
            facts = self._path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_size, facts.st_ctime_ns

    def _read(self) -> dict[bytes, Identity]:
        try:
            return _parse(self._path.read_text("utf-8-sig"))
        except OSError as error:
            fault = f"It cannot be read: {error.strerror}."
        except UnicodeDecodeError:
            fault = "It is not UTF-8 text. Save it as UTF-8."
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            where = "".join(re.findall(r" \(at line \d+, column \d+\)$", str(error)))
            fault = f"It is not valid TOML{where}. Name each planner once, with plain spaces and quotes. {_FORM}"
        except ConfigError as error:
            fault = str(error)
        raise ConfigError(f"The token file {self._path}: {fault}")


def _parse(text: str) -> dict[bytes, Identity]:
    """Each token's identity, by its digest. Errors quote nothing, since a token may stand where a name should."""
    document = tomllib.loads(text)
    tables = document.values()
    if document.keys() - _TABLES.keys() or not (all(isinstance(table, dict) for table in tables) and any(tables)):
        raise ConfigError(
            f"It must hold only the tables [tokens], [approvers] and [operators], with at least one planner, "
            f"approver or operator. {_FORM}"
        )
    identities: dict[bytes, Identity] = {}
    for table, entries in document.items():
        for number, (name, given) in enumerate(entries.items(), 1):
            try:
                for token, identity in _entry(_TABLES[table], name, given):
                    if identities.setdefault(_digest(token), identity) != identity:
                        raise ConfigError("an earlier entry has the same token. Give each its own.")
            except ConfigError as error:
                raise ConfigError(f"Entry {number} of [{table}]: {error}") from None
    return identities


def _entry(role: Role, name: str, given: object) -> Iterator[tuple[str, Identity]]:
    try:
        check_planner(name)
    except ConfigError:
        raise ConfigError("a name has letters, digits or any of _ . @ : -") from None
    meant = get_close_matches(name.lower(), _NO_NAMES, 1, 0.82)
    if meant and not _ONE_OF_SEVERAL.fullmatch(name):  # or a tenant's id would become a token
        raise ConfigError(
            f"a line of its own for {meant[0]} binds nothing, and no {role} may have such a name. "
            f"Write name = {_BOUND_FORM}."
        )
    for item in _listed(given):
        tokens, tenants = _bound(item) if isinstance(item, dict) else ([item], None)
        for token in tokens:
            if not (isinstance(token, str) and _TOKEN.fullmatch(token.strip())):
                raise ConfigError(
                    "a token is quoted text of 24 or more letters, digits or any of `_.~+/=-`. "
                    "Make one with `openssl rand -hex 32`."
                )
            yield token, Identity(role, name, tenants)


def _bound(table: dict[str, object]) -> tuple[list[object], tuple[str, ...]]:
    if table.keys() != {"token", "tenants"}:
        raise ConfigError(
            f'a token that is bound to tenants is written {_BOUND_FORM}. A name with a dot needs quotes: "a.b" = ...'
        )
    tenants = [tenant.strip() if isinstance(tenant, str) else tenant for tenant in _listed(table["tenants"])]
    if not tenants:
        raise ConfigError("its list of tenants is empty. Name at least one, or delete the token.")
    for tenant in tenants:
        check_label("a tenant", tenant)
        if tenant == "*":
            raise ConfigError('* is no wildcard here. A token for every tenant is written name = "TOKEN".')
    return _listed(table["token"]), tuple(sorted(set(map(str, tenants))))


def _listed(given: object) -> list[object]:
    return given if isinstance(given, list) else [given]


def _digest(token: str) -> bytes:
    """Tokens are looked up by this, so the time that takes says nothing about them."""
    return hashlib.sha256(token.strip().encode()).digest()
