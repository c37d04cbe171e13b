"""A file of calls, one JSON object on each line."""

import io
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, Any

from planner_client.core import codec
from planner_client.core.calls import Call, start_time
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.submission import checked_metadata
from planner_client.judging.values import with_long_numbers

_FIELDS = [field.name for field in fields(Call)]
_ONE_A_LINE = "Write one whole JSON object on each line; `jq -c '.[]'` does so for an array."
_FORM = '{"tool": "search", "arguments": {"query": "lost parcel"}}'


@dataclass(frozen=True)
class CallFile:
    count: int
    calls: Iterator[tuple[int, Call]]
    """Each with its line's number."""


@contextmanager
def open_calls(path: Path, tool: str | None, options: dict[str, Any]) -> Iterator[CallFile]:
    """Checks the whole file before it yields, so that a fault on its last line leaves nothing half sent.

    With `tool`, a line holds only arguments. `options` apply where a line gives none of its own.
    """
    name = "standard input" if str(path) == "-" else str(path)
    # A copy, because a pipe can be read only once and a file may change meanwhile.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        count = 0
        for number, line in enumerate(_lines(path, name), 1):
            try:
                count += _parse(line, tool, options) is not None
            except ConfigError as error:
                raise ConfigError(f"Line {number} of {name}: {error} Nothing was sent.") from None
            copy.write(line)
        copy.seek(0)
        yield CallFile(count, _calls(copy, tool, options))


def _lines(path: Path, name: str) -> Iterator[str]:
    try:
        source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        with io.TextIOWrapper(source, encoding="utf-8-sig") as file:
            yield from iter(lambda: file.readline(codec.MAX_BYTES + 1), "")
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8. Nothing was sent.") from None


def _calls(lines: IO[str], tool: str | None, options: dict[str, Any]) -> Iterator[tuple[int, Call]]:
    seen = Counter[tuple[str, str | None]]()
    for number, line in enumerate(lines, 1):
        if call := _parse(line, tool, options):
            if options.get("key") and call.key is None:
                # Made of the call and not of its line's number, so that it survives edits to other lines.
                content = codec.digest(options["key"], call.tool, call.arguments, call.tenant)
                seen[content, call.user] += 1  # keys are each user's own
                call.key = f"{options['key'][:400]}:{content}:{seen[content, call.user]}"
            yield number, call


def _parse(line: str, tool: str | None, options: dict[str, Any]) -> Call | None:
    if line.isspace() and len(line) <= codec.MAX_BYTES:
        return None
    try:
        given = with_long_numbers(line, codec.decode(line.rstrip("\n").encode()))
    except codec.TooLarge as error:
        raise ConfigError(f"it {error}.") from None
    except codec.NotJSON as error:
        cause = str(error).replace(" line 1 column", " column")
        raise ConfigError(f"it {cause}. {_ONE_A_LINE}") from None
    if not isinstance(given, dict):
        raise ConfigError(f"it is not a JSON object. {_ONE_A_LINE}")
    shared: dict[str, Any] = {**options, "key": None}
    if tool:
        return Call(tool, given, **shared)
    if "tool" not in given:
        raise ConfigError(f'it has no "tool". Write {_FORM}, or name the tool on the command line.')
    for field in given:
        if field not in _FIELDS:
            hint = did_you_mean(field, _FIELDS) or f" It may have: {', '.join(_FIELDS)}."
            raise ConfigError(f"a call has no field {field[:100]!r}.{hint}")
    if isinstance(given.get("priority"), float) and given["priority"].is_integer():  # as pandas writes it
        given["priority"] = int(given["priority"])
    if given.get("start_at") is not None or given.get("delay") is not None:  # it replaces either of the command's
        shared |= {"start_at": None, "delay": None}
        given["start_at"] = None if given.get("start_at") is None else start_time(given["start_at"])
    call = Call(**{**shared, **codec.present(**given), "tool": given["tool"]})
    checked_metadata(call.metadata or {})  # its size is otherwise checked only when it is sent
    return call
