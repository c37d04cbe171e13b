"""What a run has seen, as the ledger keeps it: salted digests of values and words, never the text itself."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

from ..core import codec
from .values import canonical

MOST_WORDS = 8000
"""Of one message, and of the latest messages in which a phrase is looked for."""
MOST_VALUES = 5000
"""Of one output."""
_MOST_GIVEN = 1000
_DIGEST_CHARS = 12

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts in which each character counts as a word
_LETTERS = rf"[^\W{_UNSPACED}]++"
# An address, a path or a number is one word, so that a part of it was not said. Any other sign is a word by itself.
_WITHIN_WORD = r"[.@+/%~-]|://|['\u2019](?!s\b)|(?<=\d):(?=\d)|(?<=\d),(?=\d{3}\b)"
_WORD = re.compile(rf"{_LETTERS}(?:(?:{_WITHIN_WORD}){_LETTERS})*+|\S")
_NUMERAL = re.compile(r"-?[0-9][0-9,]*+(\.[0-9]++)?")
_PIECE = re.compile(r"[^\W_]+")
_PLAIN_WORD = re.compile(r"[a-z][a-z0-9_]*+(?:[.@-][a-z0-9_]++)*+")  # most ids, which are their own one word


def words_of(text: str) -> list[str]:
    """In lower case, and with one spelling for each number."""
    if text.isascii() and text.isalnum():
        return [text.lower()]
    return [_plain_numeral(word) for word in _WORD.findall(unicodedata.normalize("NFC", text).lower())]


def _plain_numeral(text: str) -> str:
    """ "1,250.50" becomes "1250.5"."""
    if not (text[-1:].isdigit() and (numeral := _NUMERAL.fullmatch(text))):
        return text
    return (text.rstrip("0").rstrip(".") if numeral[1] else text).replace(",", "")


def spelled(value: Any) -> str:
    """A single value as text, so that 7 and "7" are the same id."""
    if type(value) is str:
        return value
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        return _plain_numeral(f"{value:f}")
    return str(canonical(value))


def leaves_of(value: Any, *, with_keys: bool = False) -> list[Any]:
    """The single values in it, at any depth. The shallower come first."""
    found: list[Any] = []
    boxes: list[Any] = [[value]]
    for box in boxes:
        is_object = isinstance(box, dict)
        if is_object and with_keys:
            found += box
        for item in box.values() if is_object else box:
            (boxes if isinstance(item, (list, dict)) else found).append(item)
    return found


def _texts_of(value: Any) -> dict[str, None]:
    leaves = leaves_of(value, with_keys=True)
    return {leaf if type(leaf) is str else spelled(leaf): None for leaf in leaves if leaf is not None}


def cut(digests: str) -> list[str]:
    return [digests[at : at + _DIGEST_CHARS] for at in range(0, len(digests), _DIGEST_CHARS)]


class Digests:
    """Digests values and words under a salt. All have one length, so `cut` and past.lua can part a row of them."""

    def __init__(self, salt: str) -> None:
        self._salted = blake2b(salt.encode(), digest_size=_DIGEST_CHARS // 2)

    def of(self, text: str) -> str:
        digest = self._salted.copy()
        digest.update(text.encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    def sought(self, value: Any) -> str:
        """What to look for in a run's past: the value's digest, and then those of its words. Empty for no value."""
        if value is None or not (text := spelled(value)):
            return ""
        whole = self.of(text)
        if _PLAIN_WORD.fullmatch(text):
            return whole * 2
        words = words_of(text)
        can_be_said = len(words) <= MOST_WORDS and _PIECE.search(text)
        return whole + "".join(map(self.of, words)) if can_be_said else whole

    def heard(self, message: str) -> str:
        """The words of a user's message; of a very long one, the first and the last."""
        words = words_of(message)
        if len(words) > MOST_WORDS:
            words[MOST_WORDS // 2 - 1 : -MOST_WORDS // 2] = [""]
        return "".join(map(self.of, words))

    def returned(self, output: Any, arguments: Any) -> tuple[str, bool]:
        """The values and keys of an output, and whether it has more than are kept.

        One that is made up of pieces of the arguments is left out: the tool may only have tidied what it was given.
        """
        if isinstance(output, str) and output.startswith(("{", "[")):  # many tools return their JSON as text
            with suppress(codec.NotJSON):
                output = codec.decode(output)
        given = set(_PIECE.findall(" ".join(_texts_of(list(arguments.values()))).lower()))
        texts, found = _texts_of(output), []
        for text in islice(texts, MOST_VALUES):
            lowered = text.lower()
            if not (lowered in given if lowered.isalnum() else given.issuperset(_PIECE.findall(lowered))):
                found.append(text)
                if "." in text and (plain := _plain_numeral(text)) != text:  # a decimal travels as text
                    found.append(plain)
        return "".join(map(self.of, found)), len(texts) > MOST_VALUES

    def given(self, values: Iterable[Any]) -> str:
        """Values that a tool may store, and the ids and addresses in their texts.

        Those in lower case come first. After a space, each other is followed by its lower-case form.
        """
        texts = _texts_of(list(values))
        for text in [text for text in texts if not (text.isalnum() or _PLAIN_WORD.fullmatch(text))]:
            texts |= dict.fromkeys(word for word in _WORD.findall(text) if len(word) > 4 and not word.isalpha())
        lower, pairs = [], []
        for text in islice(texts, _MOST_GIVEN):
            if (lowered := text.lower()) == text:
                lower.append(self.of(text))
            else:
                pairs.append(self.of(text) + self.of(lowered))
        return "".join([*lower, " ", *pairs])


@lru_cache(maxsize=8)
def digests_for(salt: str) -> Digests:
    return Digests(salt)
