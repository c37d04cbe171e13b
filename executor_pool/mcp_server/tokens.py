"""The token file: which planner each bearer token stands for."""

import hashlib
import logging
import re
import tomllib
from pathlib import Path

from planner_client.protocol.calls import check_planner
from planner_client.protocol.errors import ConfigError

_log = logging.getLogger(__name__)

_TOKEN = re.compile(r"[\w.~+/=-]{24,512}", re.ASCII)
_FORM = 'Under [tokens], write one line for each planner: support = "TOKEN", or a list of tokens.'


class Tokens:
    """The file is read again when it changes, so a token is revoked by deleting it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._current_version()
        self._planners = self._read()

    def planner(self, token: str) -> str | None:
        if (version := self._current_version()) != self._version:
            self._version = version
            try:
                self._planners = self._read()
            except ConfigError as error:  # the change may have been meant to revoke a token
                self._planners = {}
                _log.error("Nobody is let in until this is mended. %s", error)
        return self._planners.get(_digest(token))

    def _current_version(self) -> tuple[int, ...] | None:
        try:
            facts = self._path.stat()
        except OSError:
            return None
        return facts.st_ino, facts.st_size, facts.st_ctime_ns

    def _read(self) -> dict[bytes, str]:
        try:
            return _parse(self._path.read_text("utf-8-sig"))
        except OSError as error:
            fault = f"It cannot be read: {error.strerror}."
        except UnicodeDecodeError:
            fault = "It is not UTF-8 text. Save it as UTF-8."
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            where = "".join(re.findall(r" \(at line \d+, column \d+\)$", str(error)))
            fault = f"It is not valid TOML{where}. Name each planner once, and use straight double quotes. {_FORM}"
        except ConfigError as error:
            fault = str(error)
        raise ConfigError(f"The token file {self._path}: {fault}")


def _parse(text: str) -> dict[bytes, str]:
    """Errors count entries and quote nothing, since a token may stand where a name should."""
    document = tomllib.loads(text)
    entries = document.get("tokens")
    if document.keys() != {"tokens"} or not (entries and isinstance(entries, dict)):
        raise ConfigError(f"It must hold one table, with at least one planner. {_FORM}")
    planners: dict[bytes, str] = {}
    for number, (planner, given) in enumerate(entries.items(), 1):
        try:
            check_planner(planner)
        except ConfigError:
            raise ConfigError(f"Entry {number}: a planner's name has letters, digits or any of _ . @ : -") from None
        if isinstance(given, dict):
            raise ConfigError(f'Entry {number}: a name with a dot needs quotes, as in "a.b" = "TOKEN".')
        for token in given if isinstance(given, list) else [given]:
            if not (isinstance(token, str) and _TOKEN.fullmatch(token.strip())):
                raise ConfigError(
                    f"Entry {number}: a token is quoted text of 24 or more letters, digits or any of `_.~+/=-`. "
                    "Make one with `openssl rand -hex 32`."
                )
            if planners.setdefault(_digest(token), planner) != planner:
                raise ConfigError(f"Entry {number}: an earlier planner has the same token. Give each its own.")
    return planners


def _digest(token: str) -> bytes:
    """Tokens are looked up by this, so the time that takes says nothing about them."""
    return hashlib.sha256(token.strip().encode()).digest()
