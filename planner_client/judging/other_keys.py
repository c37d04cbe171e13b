"""How a call's key may be spelled in the ledger, if the same call was made before a deploy or an upgrade.

Only a key's digest is stored, so it cannot be converted. A call therefore brings these other spellings with it, and
the ledger looks them up for actions of another revision.
"""

from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations, islice, product
from typing import Any

from ..core.codec import digest
from .defaults import Defaults, filled
from .expressions import Template, Unworkable, number
from .schemas import Schema
from .values import canonical

_MOST_SPELLINGS = 16


def other_spellings(
    key: Template, schema: Schema, arguments: dict[str, Any], defaults: Defaults, context: dict[str, Any]
) -> Iterator[list[Any]]:
    """The values of the key: as they were sent, with fewer defaults, and under other types."""
    read = {name: value for name, value in {**schema.defaults, **arguments}.items() if name in key.arguments}
    nested = [pair for pair in defaults if len(pair[0]) > 1 and pair[0][0] in key.arguments]

    def values_in(scope: dict[str, Any]) -> list[Any]:
        return [_rounded(value) if isinstance(value, Decimal) else value for value in key({**scope, "ctx": context})]

    def as_sent(some: dict[str, Any]) -> list[Any]:
        return values_in(_as_sent(schema, some))

    try:
        for some in (filled(read, fewer) for fewer in _with_fewer_fields(nested)):
            yield as_sent(some)
            yield canonical(key({**schema.values(some), "ctx": context}))
        whole = filled(read, nested)
        retyped = product(*map(_under_other_types, as_sent(whole), values_in(canonical(whole))))
        yield from map(list, islice(retyped, _MOST_SPELLINGS))
    except Unworkable:  # only the tool's own code makes a key of these arguments
        return


def other_fingerprints(schema: Schema, arguments: dict[str, Any], salt: str) -> set[str]:
    """Those of the arguments with and without the ones that only state a default, and with one of another type."""
    fingerprints = set[str]()
    for spell in (lambda some: _as_sent(schema, some), lambda some: canonical(schema.values(some))):
        spelled, defaults = spell(arguments), spell(schema.defaults)
        stated = {name: value for name, value in spelled.items() if defaults.get(name, ...) != value}
        for whole in (spelled, stated):
            spellings = [whole, *islice(_with_one_retyped(schema, whole), _MOST_SPELLINGS)]
            fingerprints |= {digest(each, some) for some in spellings for each in (None, salt)}
    return fingerprints


def _with_one_retyped(schema: Schema, spelled: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, value in spelled.items():
        if not schema.tells_apart(name):
            yield from (spelled | {name: other} for other in _under_other_types(value, value)[1:])


def _as_sent(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Of all spellings, only those of a decimal that is an argument of its own are made one."""
    spelled: dict[str, Any] = canonical(arguments)
    return spelled | {name: _rounded(spelled[name]) for name in filter(schema.takes_number_or_text, arguments)}


def _with_fewer_fields(nested: Defaults) -> Iterator[Defaults]:
    """The nested defaults: all, none, and those that a model had before it gained some of its fields."""
    yield nested
    if nested:
        yield []
    names = list(dict.fromkeys(path[-1] for path, _ in nested))[::-1]
    choices = (choice for count in range(1, len(names)) for choice in combinations(names, count))
    for gained in islice(choices, _MOST_SPELLINGS):
        yield [pair for pair in nested if pair[0][-1] not in gained]


def _rounded(value: Any) -> Any:
    """A number or a numeral as text of up to 28 digits. Anything else stays as it is."""
    try:
        return str(number(value).normalize())
    except (Unworkable, ArithmeticError):
        return value


def _under_other_types(value: Any, as_sent: Any) -> list[Any]:
    """A value of a key as text, as a number and as a decimal would each put it. "007" is only text."""
    text = str(as_sent)
    if (
        type(as_sent) not in (str, int, float)
        or len(text) > 40
        or not text.removeprefix("-").replace(".", "", 1).isdecimal()
        or text != format(Decimal(text), "f")
    ):
        return [value]
    plain = int(Decimal(text)) if Decimal(text) == int(Decimal(text)) else float(text)
    return list(dict.fromkeys([value, text, plain, _rounded(text)]))
