"""A tool's terms at work on one call: its key, limits, cost, approval and subjects.

A planner judges a call when it submits it. A worker judges it if only the tool's own code can tell its values,
and again if a deploy has changed the terms.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from string import Formatter
from typing import Any, Self

from ..core import codec
from ..core.calls import as_subject
from ..core.results import MILLIONTHS
from ..core.wire import Input, Use
from .catalog import ToolSpec
from .conditions import DIGESTS
from .defaults import defaults_of, filled
from .digests import digests_for
from .expressions import Unworkable, number
from .other_keys import other_spellings
from .questions import Question
from .secrets import masked
from .values import canonical


def context_of(action: Mapping[str, Any], given: Input) -> dict[str, Any]:
    """What expressions read as `ctx`."""
    return {name: action.get(name) for name in ("tenant", "user", "planner")} | {"metadata": given.get("metadata")}


def limit_key(value: Any, salt: str | None = None) -> str:
    """Names the value of a `per` expression. With `salt`, it is a secret."""
    value = canonical(value)
    label = value if isinstance(value, str) and value else codec.dumps(value)
    return codec.digest(salt, label) if salt is not None or len(label) > 128 or not label.isprintable() else label


class Judge:
    """Works out one call's keys, limits, cost and approval. Its methods raise `Unworkable`.

    No digest depends on the parts of a schema that the call does not use.
    """

    def __init__(
        self,
        spec: ToolSpec,
        arguments: dict[str, Any],
        context: dict[str, Any],
        salt: str,
        *,
        secrets: Sequence[str] = (),
    ) -> None:
        self.spec, self._arguments, self._context, self._salt = spec, arguments, context, salt
        self._known_secrets = secrets
        self.defaults = defaults_of(spec, arguments)
        self.shown = masked(spec, arguments, secrets)
        self.secret_names = _secret_names(arguments, self.shown)

    def with_values(self, values: dict[str, Any]) -> Self:
        """Has it judge by what the tool's own code has made of the arguments, which only a worker can know."""
        self.values = self.values | values
        self.secret_names |= _secret_names(values, masked(self.spec, values, self._known_secrets))
        return self

    @cached_property
    def values(self) -> dict[str, Any]:
        """What the tool will get, by the names in its schema and with its defaults. All terms read these alone."""
        schema = self.spec.parsed.schema
        return schema.values({**schema.defaults, **filled(self._arguments, self.defaults)})

    @cached_property
    def scope(self) -> dict[str, Any]:
        """What expressions read."""
        return {**self.values, "ctx": self._context, DIGESTS: digests_for(self._salt)}

    def fingerprint(self, values: dict[str, Any] | None = None) -> str:
        """A digest of the arguments, less those that state a default. It is salted if they hold a secret."""
        schema = self.spec.parsed.schema
        spelled = canonical(schema.values(self._arguments) if values is None else values)
        stated = {name: value for name, value in spelled.items() if not schema.is_default(name, value)}
        return codec.digest(self._salt if self.secret_names else None, stated)

    def tool_keys(self) -> tuple[list[str], int]:
        """The tool's key, then what it would be under other schemas, and how many of those are for equal values."""
        template = self.spec.parsed.key
        if template is None:
            return [], 0
        values = canonical(template(self.scope))
        # The key of a tool that takes a secret, and reads none, may be stored with the salt or without it.
        salts = (self._salt, None) if self.secret_names & template.arguments else (None, self._salt)

        def digests(spellings: Iterable[Any], *, per_user: bool = bool(self.spec.account)) -> dict[str, None]:
            tenant = self._context["tenant"]
            head = (self.spec.name, [tenant, self._context["user"]] if per_user else tenant)
            distinct = {codec.dumps(each): each for each in spellings}.values()
            return dict.fromkeys(codec.digest("tool", salt, *head, each) for each in distinct for salt in salts)

        keys = digests([values])
        others = other_spellings(template, self.spec.parsed.schema, self._arguments, self.defaults, self._context)
        before_account = digests([values], per_user=False) if self.spec.account else {}
        return list(keys | before_account | digests(others)), len(keys) - 1

    def cache_key(self) -> str:
        """The key of a cached read. A tool can read all of `ctx`, so that is part of it unless it is `shared`."""
        audience = self._context["tenant"] if self.spec.shared else self._context
        salt = self._salt if self.secret_names else None
        return codec.digest("cache", salt, self.spec.name, self.spec.revision, audience, canonical(self.values))

    def cost(self) -> int | None:
        return self._amount(self.spec.cost, MILLIONTHS) if self.spec.cost else None

    def place_until_judged(self) -> dict[str, Any]:
        """For a call that a worker has yet to judge: its tenant's lane, and a place in the ordered lines it names."""
        uses = dict[str, Use]()
        for limit in (limit for limit in self.spec.limits if "per" in limit):
            with suppress(Unworkable):
                uses[limit["name"]] = {"key": self._label(limit["per"])}
        return codec.present(uses=uses or None, lane=self._tenants_lane() or None)

    def place(self) -> dict[str, Any]:
        """Where the call waits: its use of each limit, its breaker, and the lane that those and its tenant make."""
        spec, uses = self.spec, dict[str, Use]()
        for limit in spec.limits:
            use = uses[limit["name"]] = {}
            if "per" in limit:
                use["key"] = self._label(limit["per"])
            if "weight" in limit:
                use["weight"] = self._amount(limit["weight"])
        keys = {name: use["key"] for name, use in uses.items() if "key" in use}
        circuit = spec.breaker_per and codec.digest(self._label(spec.breaker_per))[:12]
        lane = self._tenants_lane() + (codec.digest(keys)[:16] if keys else "") + (circuit or "")
        return codec.present(terms=spec.parsed.terms, uses=uses or None, circuit=circuit, lane=lane or None)

    def needs_approval(self) -> bool:
        """Whether the call needs approval whatever the run's past is."""
        return self.approval_question() is True

    def approval_question(self) -> Question | bool:
        """Whether the call needs approval, or else what to ask the ledger."""
        try:
            answer = (approval := self.spec.parsed.approval) and approval(self.scope)
            return answer if isinstance(answer, Question) else bool(answer)
        except Unworkable:  # in doubt, a person decides
            return True

    def subjects(self) -> list[str]:
        """What the call is about. A template that reads a secret, or an argument with no value, names nothing."""
        subjects = []
        for text, template in self.spec.parsed.subjects.items():
            values = canonical(template(self.scope))
            if None not in values and not self.secret_names & template.arguments:
                words = (value if isinstance(value, str) else codec.dumps(value) for value in values)
                pieces = Formatter().parse(text)
                subject = "".join(fixed + ("" if field is None else next(words)) for fixed, field, _, _ in pieces)
                subjects.append(as_subject(subject))
        return list(filter(None, subjects))

    def _tenants_lane(self) -> str:
        tenant = self._context["tenant"]
        return f"{codec.digest_text(tenant)[:12]}~" if tenant else ""

    def _label(self, text: str) -> str:
        expression = self.spec.parsed.expressions[text]
        return limit_key(expression(self.scope), self._salt if self.secret_names & expression.arguments else None)

    def _amount(self, text: str, unit: int = 1) -> int:
        try:
            amount = number(self.spec.parsed.expressions[text](self.scope))
        except Unworkable:
            raise Unworkable(text) from None
        if not 0 <= amount < 10**13 // unit:
            raise Unworkable(text)
        return math.ceil(amount * unit)


def provider_key(key: str, tool: str, fingerprint: str) -> str:
    """What `ctx.idempotency_key` is for a call with this tool's or caller's key."""
    return codec.digest_text(f"{key} {tool} {fingerprint}")


def _secret_names(arguments: dict[str, Any], shown: dict[str, Any]) -> set[str]:
    return set() if shown is arguments else {name for name, value in arguments.items() if shown[name] != value}
