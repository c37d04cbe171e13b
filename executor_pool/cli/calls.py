"""`executor-pool call`."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from planner_client import ActionState, Call, Client, Handle, Result
from planner_client._caller import submit_as_is
from planner_client.core import codec
from planner_client.core.calls import Arguments, start_time
from planner_client.core.errors import ConfigError, PoolError, WaitTimeout

from ..operations.finder import OPEN
from ..operations.showing import counted, public_fields
from .call_file import CallFile, open_calls
from .options import AsJson, Namespace, RedisUrl
from .output import note, print_json, progress_bar, say, tally, to_json

commands = typer.Typer()

_EXPLAIN_SECONDS = 2


def _option(text: str, *names: str, panel: str = "The call", **limits: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **limits)


@commands.command(rich_help_panel="Call and look")
def call(
    tool: Annotated[str | None, typer.Argument(metavar="[TOOL]", help="The tool's name.")] = None,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGUMENTS]...", help="name=value pairs, or one JSON object.")
    ] = None,
    planner: Annotated[str, _option("Who calls, for the policy and the audit.")] = "cli",
    key: Annotated[str | None, _option("An idempotency key. With --file, each call gets one made from it.")] = None,
    priority: Annotated[int, _option("Higher starts first.")] = 0,
    expires_in: Annotated[float | None, _option("Seconds within which it must start.")] = None,
    tenant: Annotated[str | None, _option("The customer or account that the call is for.")] = None,
    user: Annotated[str | None, _option("The person of that tenant that it is for.")] = None,
    metadata: Annotated[str | None, _option("A JSON object for the tool and the audit.")] = None,
    subject: Annotated[list[str] | None, _option("What it is about, such as order:A17. It may be repeated.")] = None,
    delay: Annotated[float | None, _option("Seconds before it may start.")] = None,
    start_at: Annotated[str | None, _option("When it may start, with a zone: 2030-01-02T09:00+01:00.")] = None,
    file: Annotated[
        Path | None,
        _option(
            'One {"tool": ..., "arguments": ...} on each line; with TOOL, only arguments. - is standard input.',
            *("--file", "-f"),
            panel="Many calls",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        _option("A new file for the results. Default: standard output.", "--output", "-o", panel="Many calls"),
    ] = None,
    in_flight: Annotated[int, _option("The most calls open at once.", panel="Many calls", min=1, max=10_000)] = 1000,
    timeout: Annotated[float | None, typer.Option(min=0, help="Seconds to wait for a call. It stays alive.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Only submit, and print the id.")] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Call a tool and print its output, or make the calls in a JSONL file. Exits with 1 unless all succeed.

    Example: executor-pool call search query="lost parcel" limit=3
    """
    options: dict[str, Any] = {"key": key, "priority": priority, "expires_in": expires_in, "tenant": tenant}
    options |= {
        "metadata": _metadata(metadata),
        "user": user,
        "subject": subject,
        "delay": delay,
        "start_at": None if start_at is None else start_time(start_at),
    }
    Call("", **options)  # a wrong option is not to be blamed on a line of the file
    sender = _Sender(Client(redis_url, planner=planner, namespace=namespace), timeout, no_wait)
    if file is not None:
        if words:
            raise ConfigError("With --file the arguments come from the file. Leave them out here.")
        with open_calls(file, tool, options) as calls, _results_file(output) as results:
            succeeded = asyncio.run(sender.many(calls, results, in_flight))
    elif tool is None:
        raise ConfigError("Name a tool, as in `executor-pool call search query=parcel`, or give --file calls.jsonl.")
    elif tool.endswith(".jsonl") and Path(tool).exists():
        raise ConfigError(f"To make the calls in a file, write: executor-pool call --file {tool}")
    elif output is not None:
        raise ConfigError("--output is for the results of --file. For one call, redirect standard output.")
    else:
        succeeded = asyncio.run(sender.one(Call(tool, _arguments(words or []), **options), as_json))
    raise typer.Exit(not succeeded)


def _arguments(words: list[str]) -> Arguments:
    """Reads name=value pairs or JSON. Values stay text for the tool's schema to read, so zip=01234 keeps its zero."""
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        return words[0]
    arguments: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise ConfigError(
                f"Cannot read {word[:100]!r}. Give name=value pairs, or one JSON object in single quotes."
            )
        if name in arguments:
            raise ConfigError(f'{name} is given twice. For a list, write {name}=\'["a", "b"]\'.')
        arguments[name] = value
    return arguments


def _metadata(text: str | None) -> Any:
    try:
        return None if text is None else codec.decode(text)
    except codec.NotJSON as error:
        raise ConfigError(f"--metadata {error}. Write it as in '{{\"ticket\": 7}}'.") from None


@contextmanager
def _results_file(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    try:
        file = path.open("x", encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Give another --output.") from None
    try:
        with file:
            yield file
    except PoolError:
        if not path.stat().st_size:  # or it would stand in the way of the next try
            path.unlink()
        raise


class _Sender:
    def __init__(self, client: Client, timeout: float | None, no_wait: bool) -> None:
        self._client, self._timeout, self._no_wait = client, timeout, no_wait
        self._open: dict[Handle, int] = {}
        """The calls that were accepted and are still waited for, oldest first, with their lines."""

    async def one(self, call: Call, as_json: bool) -> bool:
        async with self._session():
            handle = await submit_as_is(self._client, call)
            self._open[handle] = 0
            try:
                outcome = await (self._outcome(handle) if self._no_wait else handle.result(self._timeout))
            except asyncio.CancelledError:
                note(f"Stopped waiting. The action goes on; `executor-pool cancel {handle.id}` stops it.")
                raise
        if as_json:
            print_json(outcome)
        else:
            if self._no_wait:
                say(handle.id)
            if isinstance(outcome, Result):
                _tell(outcome, with_output=not self._no_wait)
        return not isinstance(outcome, Result) or outcome.ok

    async def many(self, file: CallFile, results: TextIO, in_flight: int) -> bool:
        counts: Counter[str] = Counter()
        duplicates = 0

        def write(line: int, fields: dict[str, Any]) -> None:
            print(to_json({"line": line, **fields}), file=results, flush=True)

        async def work_through_calls() -> None:
            nonlocal duplicates
            for line, call in file.calls:
                handle = await submit_as_is(self._client, call)
                self._open[handle] = line
                outcome = await self._outcome(handle)
                del self._open[handle]
                write(line, public_fields(outcome))
                counts[outcome.status] += 1
                duplicates += handle.duplicate
                on_progress(counts.total(), file.count)

        async with self._session():
            await self._client.catalog()  # a wrong URL is told once, before anything is in doubt
            # Results on the terminal are their own sign of progress, and would tear a bar.
            with progress_bar("Calling", shown=not results.isatty()) as on_progress:
                on_progress(0, file.count)
                senders = [asyncio.create_task(work_through_calls()) for _ in range(min(in_flight, file.count))]
                try:
                    await asyncio.gather(*senders)
                except (PoolError, asyncio.CancelledError):
                    for sender in senders:
                        sender.cancel()
                    for handle, line in self._open.items():
                        write(line, {"id": handle.id, "status": None})
                    note(
                        f"Stopped with {counts.total():,} of {file.count:,} calls done. Those already sent go on. "
                        "Only a call with a key is safe to send again: see --key."
                    )
                    raise
        repeated = f" {duplicates:,} had been sent before, and did not run again." if duplicates else ""
        note(f"{counted(file.count, 'call')}{': ' if counts else ''}{tally(counts)}.{repeated}")
        return counts.keys() <= {"succeeded", *(OPEN if self._no_wait else ())}

    async def _outcome(self, handle: Handle) -> Result | ActionState:
        """Its result, or where it stands when the wait is over."""
        if not self._no_wait:
            with suppress(WaitTimeout):
                return await handle.result(self._timeout)
        state = await handle.state()
        return await handle.result() if state.status.ended else state

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[None]:
        async with self._client:
            explaining = asyncio.create_task(self._explain_waits())
            try:
                yield
            finally:
                explaining.cancel()

    async def _explain_waits(self) -> None:
        """Says once, for each reason, why the oldest call has not ended."""
        told = {"", "it is running"}
        while True:
            await asyncio.sleep(_EXPLAIN_SECONDS)
            if oldest := next(iter(self._open), None):
                with suppress(PoolError):
                    state = await oldest.state()
                    if (reason := (state.waiting or "").partition(" for ")[0]) not in told:
                        told.add(reason)
                        note(f"Waiting for {state.tool} ({state.id}): {state.waiting}.")


def _tell(result: Result, *, with_output: bool) -> None:
    if result.ok and with_output:
        say(result.output if isinstance(result.output, str) else to_json(result.output, indent=2))
    if result.duplicate:
        note(f"This is the result of {result.id}, which had the same key. Nothing ran again.")
    if result.error:
        note(f"{result.status} ({result.error.code}): {result.error.message}", "red")
    if not result.ok and result.attempts:
        note(f"See: executor-pool show {result.id}")
