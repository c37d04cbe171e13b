"""A tool's terms at work on one call: its key, limits, cost, approval and subjects.

A planner judges a call when it submits it. A worker judges it again if a deploy has changed the terms since.
"""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import chain, combinations, islice, product
from string import Formatter
from typing import Any

from ..core import codec
from ..core.results import MILLIONTHS
from ..core.wire import Input, Use
from .catalog import ToolSpec
from .defaults import defaults_of, filled
from .expressions import Unworkable, number
from .schemas import Schema

_NO_SCHEMA = Schema({})
_MOST_SPELLINGS = 16


def context_of(action: Mapping[str, Any], given: Input) -> dict[str, Any]:
    """What expressions read as `ctx`."""
    return {name: action.get(name) for name in ("tenant", "user", "planner")} | {"metadata": given.get("metadata")}


class Judge:
    """Its methods raise `Unworkable`. No digest depends on the parts of a schema that the call does not use."""

    def __init__(self, spec: ToolSpec, arguments: dict[str, Any], context: dict[str, Any], salt: str) -> None:
        self.spec, self._arguments, self._context, self._salt = spec, arguments, context, salt
        self.defaults = defaults_of(spec, arguments)
        self.shown = spec._schema.mask(arguments)
        self._spelled = spec._schema.canonical(arguments)
        self._secrets = set[str]()
        if self.shown is not arguments:
            self._secrets = {name for name, value in arguments.items() if self.shown[name] != value}

    @cached_property
    def _scope(self) -> dict[str, Any]:
        schema = self.spec._schema
        whole = schema.canonical(filled(self._arguments, self.defaults)) if self.defaults else self._spelled
        return {**schema.defaults, **whole, "ctx": self._context}

    def fingerprint(self) -> str:
        """Stating a default makes no other call. The salt keeps a secret from being guessed from the digest."""
        is_default = self.spec._schema.is_default
        stated = {name: value for name, value in self._spelled.items() if not is_default(name, value)}
        return codec.digest(self._salt if self._secrets else None, stated)

    def tool_keys(self) -> tuple[list[str], int]:
        """The tool's key, then what it would be under other schemas, and how many of those are for equal values."""
        template, schema = self.spec._key, self.spec._schema
        if template is None:
            return [], 0
        values = template(self._scope)
        # Format 1 read no nested default, and salted the key of any tool that takes a secret.
        exact = [values, template({**schema.defaults, **self._spelled, "ctx": self._context})]
        as_sent = template({**self._scope, **_NO_SCHEMA.canonical(self._arguments)})
        retyped = islice(product(*map(_spellings, values, as_sent)), _MOST_SPELLINGS)
        salts = (self._salt, None) if self._secrets & template.arguments else (None, self._salt)

        def digests(spellings: Any) -> dict[str, None]:
            head = (self.spec.name, self._context["tenant"])
            distinct = {codec.dumps(each): each for each in spellings}.values()
            return dict.fromkeys(codec.digest("tool", salt, *head, each) for each in distinct for salt in salts)

        keys = digests(exact)
        others = (each for each in chain(retyped, self._with_fewer_fields()) if list(each) != values)
        return list(keys | digests(others)), len(keys) - 1

    def _with_fewer_fields(self) -> Iterator[Any]:
        """The key's values before a model in it gained some of the fields that the call leaves to their defaults."""
        template, schema = self.spec._key, self.spec._schema
        assert template
        nested = [pair for pair in self.defaults if len(pair[0]) > 1 and pair[0][0] in template.arguments]
        names = list(dict.fromkeys(path[-1] for path, _ in nested))[::-1]
        choices = (choice for count in range(1, len(names)) for choice in combinations(names, count))
        for gained in islice(choices, _MOST_SPELLINGS):
            earlier = filled(self._arguments, (pair for pair in nested if pair[0][-1] not in gained))
            yield template({**schema.defaults, **schema.canonical(earlier), "ctx": self._context})

    def cache_key(self) -> str:
        """A tool can read all of `ctx`, so its output is only for calls with the same, unless it is `shared`."""
        audience = self._context["tenant"] if self.spec.shared else self._context
        arguments = {name: value for name, value in self._scope.items() if name != "ctx"}
        salt = self._salt if self._secrets else None
        return codec.digest("cache", salt, self.spec.name, self.spec.revision, audience, arguments)

    def cost(self) -> int | None:
        return self._amount(self.spec.cost, MILLIONTHS) if self.spec.cost else None

    def place(self) -> dict[str, Any]:
        """Where the call waits: its use of each limit, its breaker, and the lane that those and its tenant make."""
        spec, tenant, uses = self.spec, self._context["tenant"], dict[str, Use]()
        for limit in spec.limits:
            use = uses[limit["name"]] = {}
            if "per" in limit:
                use["key"] = self._label(limit["per"])
            if "weight" in limit:
                use["weight"] = self._amount(limit["weight"])
        keys = {name: use["key"] for name, use in uses.items() if "key" in use}
        circuit = spec.breaker_per and codec.digest(self._label(spec.breaker_per))[:12]
        lane = f"{codec.digest_text(tenant)[:12]}~" if tenant else ""
        lane += (codec.digest(keys)[:16] if keys else "") + (circuit or "")
        return codec.present(terms=spec._terms, uses=uses or None, circuit=circuit, lane=lane or None)

    def needs_approval(self) -> bool:
        try:
            return bool(self.spec.approval and self.spec._expressions[self.spec.approval](self._scope))
        except Unworkable:  # in doubt, a person decides
            return True

    def subjects(self) -> list[str]:
        """A template that reads a secret, or an argument that has no value, names nothing."""
        subjects = []
        for text, template in self.spec._subjects.items():
            values = template(self._scope)
            if None not in values and not self._secrets & template.arguments:
                words = (value if isinstance(value, str) else codec.dumps(value) for value in values)
                pieces = Formatter().parse(text)
                subject = "".join(fixed + ("" if field is None else next(words)) for fixed, field, _, _ in pieces)
                subjects.append(codec.clean(subject, 512))
        return subjects

    def _label(self, text: str) -> str:
        expression = self.spec._expressions[text]
        value = expression(self._scope)
        label = value if isinstance(value, str) and value else codec.dumps(value)
        if self._secrets & expression.arguments:
            return codec.digest(self._salt, label)
        return codec.digest(None, label) if len(label) > 128 or not label.isprintable() else label

    def _amount(self, text: str, unit: int = 1) -> int:
        try:
            amount = number(self.spec._expressions[text](self._scope))
        except Unworkable:
            raise Unworkable(text) from None
        if not 0 <= amount < 10**13 // unit:
            raise Unworkable(text)
        return math.ceil(amount * unit)


def _spellings(value: Any, as_sent: Any) -> list[Any]:
    """A value of a key as text, as a number and as a decimal would each put it. "007" is only text."""
    text = str(as_sent)
    if (
        type(as_sent) not in (str, int, float)
        or len(text) > 40
        or not text.removeprefix("-").replace(".", "", 1).isdecimal()
    ):
        return [value]
    if text != format(Decimal(text), "f"):
        return [value]
    plain = int(Decimal(text)) if Decimal(text) == int(Decimal(text)) else float(text)
    return list(dict.fromkeys([value, text, plain, str(Decimal(text).normalize())]))
