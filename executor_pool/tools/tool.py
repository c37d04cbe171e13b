"""One registered tool: its code, and what is published about it."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

from pydantic_core import to_jsonable_python

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.catalog import JUDGING, ToolSpec
from planner_client.judging.defaults import at
from planner_client.judging.expressions import CONTEXT_FIELDS
from planner_client.judging.limits import limit_use
from planner_client.judging.values import canonical

from .context import Context
from .limits import Limit
from .options import Options
from .reading import ArgumentReader, Reading
from .signature import InvalidArguments, Signature

RECONCILE_SUFFIX = ".reconcile"
UNDO_SUFFIX = ".undo"
WEBHOOK_SUFFIX = ".webhook"
KILL_MARGIN = 1.0
"""Seconds that an isolated tool has, past its timeout or a cancel, to stop before it is killed."""


def main_tool(name: str) -> str:
    """The tool whose reconcile, undo or webhook function has this name."""
    return name.removesuffix(RECONCILE_SUFFIX).removesuffix(UNDO_SUFFIX).removesuffix(WEBHOOK_SUFFIX)


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        given: dict[str, Any],
        schema: dict[str, Any] | None,
        *,
        hidden: bool = False,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError("A tool returns one value. Return a list, and report progress with ctx.progress().")
        self.function = function
        self.undoes: Tool | None = None
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._signature = Signature(function) if schema is None else None
        if self._signature:
            given, schema = {"description": self._signature.description, **given}, self._signature.schema
        elif not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise ConfigError('schema must be a JSON Schema of type "object", whose properties are the arguments.')
        options = self.options = Options.check(given)
        self.name = options.name
        self.on_end: list[str] = []
        """The hidden tools that are told when a call of it ends."""
        own = Limit(self.name, rate=options.rate, concurrency=options.concurrency, pace=options.pace)
        self.limits = {limit.name: limit for limit in (own, *options.limits)}
        if len(self.limits) <= len(options.limits):
            raise ConfigError("Each of its limits needs a name of its own, other than the tool's.")
        self.spec = ToolSpec(
            name=self.name,
            description=options.description,
            schema={"type": "object", **codec.loads(codec.dumps(schema))},
            effect=options.effect,
            queue=options.queue,
            key=options.key,
            limits=[limit_use(limit) for limit in options.limits if limit.per or limit.weight is not None],
            cost=None if options.cost is None else str(options.cost),
            approval=str(options.approval) if options.approval else None,
            fallback=options.fallback,
            expires_in=options.expires_in,
            hidden=hidden,
            cache_for=options.cache_for,
            shared=options.shared or None,
            approvers=options.approvers,
            account=options.account.name if options.account else None,
            breaker_per=options.breaker_per,
            subject=list(options.subject) or None,
        )
        self._check_references()
        if (approval := self.spec.parsed.approval) and approval.reads_past:
            self.spec = replace(self.spec, reads_past=True)
        self.takes_files: bool = getattr(self._signature or function, "takes_files", False)
        if self._signature and not hidden:
            interpreted, by_worker = sorted(self._signature.interpreted), self._needs_worker(self._signature)
            self.spec = replace(self.spec, interpreted=interpreted or None, by_worker=by_worker or None)

    @cached_property
    def reader(self) -> ArgumentReader | None:
        """None for a tool with a schema of its own, which gets its arguments as they were sent."""
        return self._signature.reader(self.spec.parsed.schema) if self._signature else None

    def _needs_worker(self, signature: Signature) -> bool:
        """Whether a planner, which has only the schema, could misjudge a call. A plain read may have any default."""
        spec, read = self.spec, self._read_by_terms()
        has_own_defaults = signature.has_factories or spec.parsed.schema.has_secret_defaults
        return bool(read & signature.interpreted or (has_own_defaults and (spec.effect != "read" or spec.parsed.terms)))

    def _read_by_terms(self) -> set[str]:
        spec = self.spec
        return (
            spec.parsed.schema.names
            if spec.cache_for
            else {name for each in spec.parsed.readers for name in each.arguments}
        )

    def seal(self, reading: Reading, salt: str, also: Collection[str] = ()) -> dict[str, Any]:
        """Digests of the values that the terms read, and `also` the rules; and of defaults that no approver sees."""
        read = {name: canonical(reading.values.get(name)) for name in sorted({*self._read_by_terms(), *also})}
        unseen = [canonical(at(reading.values, way)) for way in (*reading.made, *reading.secret_defaults)]
        return codec.present(
            read=codec.digest(salt, read),
            unseen=codec.digest(salt, unseen) if unseen else None,
            also=sorted(also) or None,
        )

    def is_misjudged(self, arguments: dict[str, Any], judged: Mapping[str, Any], salt: str) -> bool:
        """Whether this code makes other values of the arguments than were judged, as after a deploy of a validator.

        A value that comes out differently each time, such as the present moment, cannot be held to a verdict.
        """
        also = judged.get("also", ())
        if not ((self.spec.by_worker or also) and self.reader):
            return False
        seal = self.seal(self.reader.read(arguments), salt, also)
        if not (moved := [part for part in seal if seal[part] != judged.get(part)]):
            return False
        again = self.seal(self.reader.read(arguments), salt, also)
        return any(again.get(part) == seal[part] for part in moved)

    def _check_references(self) -> None:
        names, readers = self.spec.parsed.schema.names, self.spec.parsed.readers
        for name in sorted({name for reader in readers for name in reader.arguments} - names):
            hint = f" Did you mean 'ctx.{name}'?" if name in CONTEXT_FIELDS else ""
            raise ConfigError(f"An option reads {name!r}, which is no argument.{hint or did_you_mean(name, names)}")
        for reader in readers:
            for fault in filter(None, map(self.spec.parsed.schema.fault_in_path, sorted(reader.paths, key=str))):
                raise ConfigError(f"In {reader.text!r}, {fault}")

    @cached_property
    def revision(self) -> str:
        """Of what decides whether a call is valid and safe to repeat."""
        spec = self.spec
        return codec.digest(JUDGING, spec.schema, spec.effect, spec.by_worker, *filter(None, [spec.account]))[:8]

    def published(self, notifier: str | None) -> str:
        spec = replace(self.spec, revision=self.revision, notifier=notifier if self.spec.approval else None)
        return codec.dumps(codec.present(**asdict(spec)))

    def rules(self, notifier: str | None) -> str:
        """The part that the ledger reads."""
        options = self.options
        return codec.dumps(
            codec.present(
                revision=self.revision,
                terms=self.spec.parsed.terms,
                effect=options.effect,
                queue=options.queue,
                timeout=round(options.timeout * 1000),
                notifier=notifier,
                max_attempts=options.max_attempts,
                limits=list(self.limits),
                breaker=options.breaker and {"failures": options.breaker[0], "ms": round(options.breaker[1] * 1000)},
                fallback=options.fallback,
                reconcile=options.reconcile and self.name + RECONCILE_SUFFIX,
                reconcile_after=options.reconcile and math.ceil(options.reconcile_after * 1000),
                key_for=options.key_for and math.ceil(options.key_for * 1000),
                undo=options.undo and self.name + UNDO_SUFFIX,
                webhook=options.webhook and self.name + WEBHOOK_SUFFIX,
                on_end=self.on_end or None,
                approvers=options.approvers,
                account=self.spec.account,
                killed_after=options.isolation and round(options.timeout * 1000),
                hidden=self.spec.hidden or None,
                untrusted=options.untrusted or None,
                reads_past=self.spec.reads_past,
                program=self.spec.program is not None or None,
                interpreted=bool(self.spec.interpreted) or None,
            )
        )

    def bind(self, ctx: Context, arguments: dict[str, Any]) -> partial[Any]:
        """The call, ready to make. Raises `InvalidArguments`."""
        if self._signature:
            return partial(self.function, **self._signature.bind(ctx, arguments))
        arguments, faults = self.spec.parsed.schema.check(arguments)
        if faults:
            raise InvalidArguments(faults)
        return partial(self.function, ctx, self.undoes.as_validated(arguments) if self.undoes else arguments)

    def as_validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, still as JSON, with what the tool's validators make of them. Raises `InvalidArguments`."""
        if not (self.spec.interpreted and self.reader):
            return arguments
        values = self.reader.read(arguments).values
        return arguments | {name: to_jsonable_python(values[name]) for name in self.spec.interpreted if name in values}

    def arguments_in(self, bound: partial[Any]) -> dict[str, Any]:
        """The validated arguments of a call that `bind` has made ready."""
        return {name: bound.keywords[name] for name in self._signature.names} if self._signature else {**bound.args[-1]}

    def secrets(self, arguments: dict[str, Any]) -> list[str]:
        found: list[str] = []
        self.spec.parsed.schema.mask(arguments, found)
        return found
