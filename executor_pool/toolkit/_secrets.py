"""The credentials that a tool was given, kept out of what servers and programs answer."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from planner_client.core.files import PIECE, File, read_part
from planner_client.core.masking import Secrets

from ..tools.context import Context, keep_secret

PAST_THE_CUT = 8192
"""Bytes to read beyond a limit, so that the cut cannot leave half a credential unmasked."""

_SHORTEST = 8  # a shorter one would also match ordinary words
_SECRET_NAME = re.compile(
    "AUTH|BEARER|COOKIE|CREDENTIAL|JWT|KEY|PASS|SECRET|SIGNATURE|TOKEN"
    "|(?<![A-Z])(?:CREDS?|DSN|PAT|PIN|PW|SALT|SESSION|SIG)(?![A-Z])|[_-]PWD",
    re.IGNORECASE,
)
_PUBLIC_NAME = re.compile(r"(?<![A-Z])(?:COMMIT|IDS?|REVISION|SHA|VERSION)$", re.IGNORECASE)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")
_HEADER = re.compile(r"""(?:^|[\s{,])"?([\w-]+)"?: *"?([^"\n]+)""")
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_PAIR = re.compile(r"(?:^|[\s;,?&])([\w.-]+)=\"?([^\s;,&\"]+)")


class GivenSecrets(Secrets):
    def __init__(self, values: Iterable[str] = ()) -> None:
        super().__init__([])
        self.add_all(values)

    def add_all(self, values: Iterable[str]) -> None:
        """A server may echo a value without its scheme, such as "Bearer", or one cookie of several."""
        for value in map(str.strip, values):
            parts = (value, value.rpartition(" ")[2], *(pair[1] for pair in _PAIR.findall(value)))
            for part in parts:
                if len(part) >= _SHORTEST:
                    self.add(part)

    def _is_too_much(self, text: str) -> bool:
        """The tool's author chose these, and no caller can add to them."""
        return False

    def keep_out_of_logs(self, ctx: Context, url: object) -> None:
        """Those that are in the URL. HTTP clients log each URL, and the attempt's lines go on record."""
        for secret in self:
            if secret in str(url):
                keep_secret(ctx, secret)

    def are_in(self, file: File) -> bool:
        """Whether the file holds one of the credentials. A file cannot be masked, since that would damage it."""
        spellings = [spelling.encode(errors="replace") for spelling in self._spellings]
        pieces = (
            read_part(file, start, PIECE + PAST_THE_CUT) for start in range(0, file.size if spellings else 0, PIECE)
        )
        return any(spelling in piece for piece in pieces for spelling in spellings)


def secrets_among(variables: Mapping[str, str]) -> Iterator[str]:
    """The values whose name or look is a credential's. A model needs to see the others, such as paths, in outputs."""
    for name, value in variables.items():
        if _SECRET_NAME.search(name):
            yield value
        if not _PUBLIC_NAME.search(name):
            yield from secrets_within(value)


def secrets_within(text: str) -> Iterator[str]:
    """The password of a URL, what follows the likes of `?api_key=` and `Authorization:`, and what looks random."""
    named = [value for name, value in (*_PAIR.findall(text), *_HEADER.findall(text)) if _SECRET_NAME.search(name)]
    for value in (*_PASSWORD_IN_URL.findall(text), *named):
        yield from (value, unquote(value))
    if not text.startswith(("/", "~", "./", "../")):
        yield from filter(_looks_random, re.findall(r"[\w+-]+", text))


def _looks_random(word: str) -> bool:
    return any(not (run.isalpha() or run.isdigit()) for run in _LONG_WORD.findall(word))
