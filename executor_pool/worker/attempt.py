"""One try at one action."""

import asyncio
import contextvars
import inspect
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from planner_client.core import codec
from planner_client.core.errors import FilesUnavailable
from planner_client.core.files import fetched, ids_in

from ..ledger.record import tool_of
from ..ledger.stowed import has_stowed
from ..ledger.tool_values import arguments_to_run
from ..ledger.work import Claimed, Seen
from ..tools import django_connections
from ..tools.account import Account
from ..tools.context import Context, end_notes
from ..tools.memory import Memory
from ..tools.registry import Wrappers
from ..tools.signals import ToolError
from ..tools.tool import Tool, main_tool
from . import logs, outcomes, reports, seen
from .attempt_files import WorkerFiles
from .claim import Claim
from .link import AttemptLink, InnerCalls
from .outbox import Turns
from .outcomes import NotYet, Outcome
from .program_link import ProgramAttemptLink
from .threads import run_hooked, to_the_end
from .witness import Witness, as_verdict

if TYPE_CHECKING:
    from .accounts import Accounts, Credential

_log = logging.getLogger(__name__)

_UNWIND_SECONDS = 0.5  # for a tool that was told to stop to clean up before its outcome is reported


class _Stale(BaseException):
    """The claim is too old to start, or the attempt was stopped first."""


class _Misjudged(_Stale):
    """The tool would get other values than those that were judged, so the call goes back to be judged again."""


class AttemptHost(reports.ReportSender, Protocol):
    """What an attempt needs of the engine that runs it."""

    threads: ThreadPoolExecutor
    tools: dict[str, Tool]
    """Those that this worker serves."""
    registered: dict[str, Tool]
    middleware: Wrappers
    guard: Callable[["Attempt"], AbstractContextManager[object]]
    state: Any
    inner_calls: InnerCalls
    files: WorkerFiles
    turns: Turns
    accounts: "Accounts | None"

    def lingers(self, attempt: "Attempt", report: Any) -> None: ...
    def ended(self, attempt: "Attempt", report: Any) -> None: ...


class Attempt:
    """Reports once when its code has ended, and once before that if it is stopped and lingers."""

    def __init__(self, engine: AttemptHost, claim: Claim, claimed: Claimed) -> None:
        action, given = claimed["action"], claimed["input"]
        self.id: str = action["id"]
        self.claim = claim
        self.tool = engine.tools[tool_of(action)]
        self.trace: dict[str, str] | None = given.get("trace")
        self._engine, self._action, self._given = engine, action, given
        self._salt, self._stored_credential = claimed["salt"], claimed.get("credential")
        self._credential: Credential | None = None
        if "defaults" in given and not has_stowed(given):
            given["arguments"] = arguments_to_run(self.tool, action, given)
        self._link = (AttemptLink if self.tool.spec.program is None else ProgramAttemptLink)(
            engine.inner_calls, claimed
        )
        self._memory = Memory(claimed.get("memory"))
        self.ctx = Context(
            action_id=self.id,
            idempotency_key=action.get("idempotency_key", self.id),
            tool=self.tool.name,
            planner=action["planner"],
            attempt=action["attempts"],
            run_id=action.get("run_id"),
            tenant=action.get("tenant"),
            user=action.get("user"),
            metadata=given.get("metadata", {}),
            state=engine.state,
            checkpoint=claimed.get("checkpoint"),
            memory=self._memory,
            should_stop="cancel" in action,  # a deferred call's tool is called again to hear of that
            _note=self._note,
            _link=self._link,
        )
        self.log = self._new_log()
        self._begun_at: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.called = self._has_returned = self._awaits_turn = self.lingered = self._ended = False
        self._was_checked = self._awaits_store = False
        """Its claim was checked before a wait for its files; and the store has yet to send a byte of those."""
        self._storing: asyncio.Task[Outcome] | None = None
        self._witness: Witness | None = None
        self.executor: Executor | None = None
        """Where a sync tool runs, if not on the engine's threads."""
        self.stopped: str | None = None
        """Why it was told to stop."""
        self._notes = reports.Notes(engine, self.id, claim.lease)
        self._seen: Seen | None = None
        self._task = engine.loop.create_task(self._run(), name=f"{self.tool.name} ({self.id})")

    def stop(self, why: str) -> None:
        """`why` is timeout, cancelled, shutdown or lost. Only an async tool can be made to stop."""
        if self._ended or self.lingered or why == self.stopped or (self._awaits_turn and why == "timeout"):
            return
        self.stopped, self.ctx.should_stop = why, True
        self._link.stop(why)
        if self._awaits_turn:  # the tool has returned, and its outcome is moments away
            return
        if self._storing:
            self._stop_storing()
        elif self._begun_at and (self.tool.is_async or not self.called):
            self._task.cancel()
            self._engine.loop.call_later(_UNWIND_SECONDS, self._report_early)
        elif self.called and why == "shutdown":  # it may yet save a checkpoint, or vouch that nothing happened
            self._engine.loop.call_later(_UNWIND_SECONDS, self._report_early)
        elif self.called and not (why == "cancelled" and self.is_write):  # a write's real outcome is worth the wait
            self._report_early()

    def set_timer(self) -> None:
        if not (self._ended or self._storing):
            spent = time.monotonic() - self._begun_at if self._begun_at else 0
            self._timer = self._engine.loop.call_later(self.tool.options.timeout - spent, self.stop, "timeout")

    @property
    def is_write(self) -> bool:
        return bool(self._action["effect"] == "write")

    @property
    def _judges(self) -> str | None:
        """The kind of its function, if what that says becomes the outcome of another call."""
        return "reconcile" if "reconciles" in self._action else "webhook" if "callback_of" in self._action else None

    def _new_log(self) -> logs.AttemptLog:
        action, arguments = self._action, self._given["arguments"]
        secrets = [*self.tool.secrets(arguments), *self._given.get("secrets", ())]
        if "via" in action or "internal" in action:  # this tool may take as plain text what the first kept secret
            name = main_tool(action["tool"])
            secrets += first.secrets(arguments) if (first := self._engine.registered.get(name)) else ()
        return logs.AttemptLog(self.ctx, secrets)

    async def _run(self) -> None:
        self._begun_at = time.monotonic()
        logs.current.set(self.log)
        failure = None
        try:
            with self._engine.guard(self):
                try:
                    outcome = await self._returned(await self._call())
                except BaseException as error:
                    await self._outlast_helpers(error)
                    raise
        except BaseException as error:  # also SystemExit: no tool may end the worker's loop
            failure, outcome = error, self._raised(error)
        if self._witness or failure is not None:
            outcome = self._settled(outcome, failure)
            del failure
        if self._timer:
            self._timer.cancel()
        self._link.stop("ended")
        outcome = self._in_view_of_stop(outcome)
        if "counted" in self._action and outcome.output is not None:  # before a large one goes to the file store
            self._seen = seen.returned(self.tool, self._given["arguments"], outcome.output, self._salt)
        if self._engine.files.must_store(outcome):
            outcome = await self._stored(outcome)
        self.log.close()
        self._ended = True
        end_notes(self.ctx)  # which also spares the garbage collector a cycle
        self._engine.ended(self, self._report(outcome))

    async def _fetch_files(self, takes_files: bool) -> None:
        self._check_claim()  # here, or a large file would make every claim stale
        self._was_checked = self._awaits_store = True
        was_stowed = has_stowed(self._given)
        note_piece = partial(setattr, self, "_awaits_store", False)
        try:
            fetched.set(await self._engine.files.fetch(self._action, self._given, note_piece, takes_files=takes_files))
        except FilesUnavailable as error:
            _log.warning("%s (%s) goes back to the queue: %s", self.tool.name, self.id, error)
            raise _Stale from None
        note_piece()
        if was_stowed:
            self._given["arguments"] = arguments_to_run(self.tool, self._action, self._given)
        self.log.close()
        trace_id = self.log.trace_id
        self.log = self._new_log()  # a large value may hold secrets
        self.log.trace_id = trace_id
        logs.current.set(self.log)

    async def _authorize(self, account: Account) -> None:
        accounts = self._engine.accounts
        assert accounts
        if not (credential := accounts.at_hand(account, self._action, self._stored_credential)):
            if not self._was_checked:
                self._check_claim()  # here, or a slow provider would make every claim stale
            self._was_checked, credential = True, await accounts.obtain(account, self._action)
            if "start_by" in self._action and self.claim.is_overdue():  # or all that waited would start at once
                raise _Stale
        self._credential, self.ctx.credential = credential, credential.grant.token
        for form in credential.forms:
            self.log.keep_secret(form)

    async def _stored(self, outcome: Outcome) -> Outcome:
        """Puts the outcome's files and large output in the store.

        The tool has returned, so its timeout no longer counts.
        """
        self._storing = asyncio.create_task(self._store(outcome))
        if self.stopped:
            self._stop_storing()
        try:
            return await self._storing
        except asyncio.CancelledError:
            if self.stopped != "shutdown" or self._action["effect"] == "read":
                return outcomes.cut_short(self.tool, self.stopped or "shutdown")
            # The work is done, and must not be done again for want of its output.
            late = codec.NotJSON("has files, and the worker shut down before it could store them")
            kept = outcomes.without_files(outcome, late, self.log.mask)
            return Outcome("returned", output=kept.output, more=kept.more)
        except Exception as error:
            return outcomes.without_files(outcome, codec.NotJSON(f"could not be stored: {error!r}"), self.log.mask)

    async def _store(self, outcome: Outcome) -> Outcome:
        files = (outcome.files or {}).values()
        if self._credential is not None and await asyncio.to_thread(self._credential.is_in, files):
            return outcomes.without_files(outcome, codec.NotJSON("has a file that holds the credential"), self.log.mask)
        return await self._engine.files.store(self._action, outcome, self.log)

    def _stop_storing(self) -> None:
        assert self._storing
        if self.stopped == "shutdown":
            self._engine.loop.call_later(_UNWIND_SECONDS, self._storing.cancel)
        elif not self.is_write:
            self._storing.cancel()

    async def _outlast_helpers(self, error: BaseException) -> None:
        """Waits for the threads that an async tool gave up on, since they may yet take effect."""
        is_vouched = outcomes.vouches(self.tool, error) and not (self._witness and self._witness.in_doubt)
        if self.log.helpers and self._action["effect"] != "read" and not is_vouched:
            for helper in list(self.log.helpers):
                await to_the_end(helper)

    async def _returned(self, value: Any) -> Outcome:
        if Turns.is_needed(value) and not self.stopped:
            self._awaits_turn = True
            await self._engine.turns.take(value)
            self._awaits_turn = False
        is_final = self.is_write or bool(self._judges)
        outcome = outcomes.returned(value, self.log.mask, self._engine.files.most_bytes, is_final=is_final)
        if self._credential and outcome.output:
            outcome.output = self._credential.hidden_in(outcome.output)
        return outcome

    def _raised(self, error: BaseException) -> Outcome:
        if isinstance(error, NotYet):
            return error.outcome
        if isinstance(error, _Stale) and not self.called:
            return Outcome("unstarted", more={"misjudged": True} if isinstance(error, _Misjudged) else None)
        in_doubt = self._witness.in_doubt and self.called if self._witness else self._has_returned
        in_doubt = in_doubt and self._action["effect"] != "read"
        return outcomes.raised(self.tool, error, called=self.called, in_doubt=in_doubt)

    def _settled(self, outcome: Outcome, failure: BaseException | None) -> Outcome:
        """Holds a verdict on another call, and a poll, to the function's own word, and lets go of the exceptions."""
        witness, self._witness = self._witness, None
        own_error = witness.error if witness and self.called else None
        if judges := self._judges:
            outcome = as_verdict(outcome, judges, witness, is_own_error=failure is own_error)
        elif outcome.kind == "refused" and "deferred" in self._action and self._action["effect"] != "read":
            has_refused = isinstance(own_error, ToolError) if witness else self.called
            outcome = outcome if has_refused else outcomes.no_word_on_job(outcome)
        for error in (failure, own_error):
            if error is not None:
                outcomes.release(error)
        return outcome

    async def _call(self) -> Any:
        takes_files = self.tool.takes_files and bool(ids_in(self._given["arguments"]))
        if takes_files or has_stowed(self._given):
            await self._fetch_files(takes_files)
        seal = None if "deferred" in self._action else self._action.get("judged")
        if seal and self.tool.is_misjudged(self._given["arguments"], seal, self._salt):
            raise _Misjudged
        bound, middleware = self.tool.bind(self.ctx, self._given["arguments"]), self._engine.middleware.around_attempt
        if (account := self.tool.options.account) and "connects" not in self._action:
            await self._authorize(account)
        self.ctx.arguments = self.tool.arguments_in(bound)
        if not (middleware or self._judges):
            value = await self._invoke(bound)
            self._has_returned = True
            return value
        if not self._was_checked:
            self._check_claim()  # here, or slow middleware would make every claim stale; `_enter` reports its delay
        witness = self._witness = Witness(self.tool, is_write=self.is_write)
        call: Callable[[], Awaitable[Any]] = partial(witness.call_next, partial(self._invoke, bound))
        for wrapper in reversed(middleware):
            call = partial(wrapper, self.ctx, call)
        try:
            return await call()
        finally:
            await witness.close(cancel=bool(self.stopped))

    async def _invoke(self, bound: Callable[[], Any]) -> Any:
        if self.tool.is_async:
            if django_connections.MODULE in sys.modules:
                return await django_connections.around_async(partial(self._enter, bound))
            return await self._enter(bound)
        running = self._on_thread(bound)
        await to_the_end(running)
        value = running.result()
        return await value if inspect.iscoroutine(value) else value  # an async function behind a plain decorator

    def _on_thread(self, bound: Callable[[], Any]) -> Future[Any]:
        call = partial(self._enter, bound)
        if (hooks := self._engine.middleware.around_sync) or django_connections.MODULE in sys.modules:
            call = partial(run_hooked, hooks, self.ctx, call)
        once = [call]
        try:
            return (self.executor or self._engine.threads).submit(contextvars.copy_context().run, lambda: once.pop()())
        except RuntimeError:  # no thread could be started, but the call stays queued for the next that comes free
            try:
                once.pop()
            except IndexError:
                self.called = True
            raise

    def _enter(self, bound: Callable[[], Any]) -> Any:
        if not (self._engine.middleware.around_attempt or self._was_checked):
            self._check_claim()
        elif self.stopped:
            raise _Stale
        elif "start_by" in self._action and self.claim.is_overdue():
            self._note("late_start", str(self.claim.margin_ms))
        self.called = True
        return bound()

    def _check_claim(self) -> None:
        if self.stopped or not self.claim.is_fresh(rate_limited="start_by" in self._action):
            raise _Stale

    def _in_view_of_stop(self, outcome: Outcome) -> Outcome:
        if not self.stopped or outcome.kind in ("unstarted", "invalid"):
            return outcome
        if not self.called:
            timed_out = self.stopped == "timeout" and not self._awaits_store
            return (
                Outcome("retry", "timeout", "The call timed out before the tool began.")
                if timed_out
                else Outcome("unstarted")
            )
        # A repeatable tool that was told to stop may have returned half of its work.
        if outcome.kind == "crashed" or not self.is_write:
            return outcomes.cut_short(self.tool, self.stopped)
        return outcome

    def _report_early(self) -> None:
        if self.stopped and not (self._ended or self.lingered or self._storing):
            self.lingered = True
            self._engine.lingers(self, self._report(outcomes.cut_short(self.tool, self.stopped)))

    def _report(self, outcome: Outcome) -> dict[str, Any]:
        """The outcome as a `Report`. It must not raise, or the action would run for as long as the worker."""
        self._notes.send(last=True)
        is_news = not (self.lingered and self._ended)
        try:
            report = reports.describe(outcome, self.tool, self.log, is_news=is_news)
            self._add_effects_on_run(report)
            if self._credential:
                self._credential.complete(report)
        except Exception as error:
            report = {"kind": "crashed"}
            reports.add_fault(report, outcomes.unreadable(error), self.tool, self.log, is_news=is_news)
        report["id"], report["lease"] = self.id, self.claim.lease
        return report

    def _add_effects_on_run(self, report: dict[str, Any]) -> None:
        if "run" in self._action and self._ended:  # until then, the tool's thread may be changing the memory
            report |= reports.memory_changes(self._memory, self.ctx.memory)
        if "counted" in self._action and "memory" in report:
            self._seen = (self._seen or {}) | seen.remembered(self._given["arguments"], report["memory"], self._salt)
        if self._seen:
            report["seen"] = self._seen

    def _note(self, kind: str, text: str) -> None:
        self._notes.add(kind, self._credential.hidden_in(text) if self._credential and kind == "checkpoint" else text)
