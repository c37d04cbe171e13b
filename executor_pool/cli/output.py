"""Printing. Users' text is shown as text: never as markup, and never with control characters."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..operations.showing import public_fields

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(stderr=True, markup=False, highlight=False, emoji=False)

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DEEPEST_INDENT = 21
_LATEST = datetime(9999, 12, 30, tzinfo=UTC).timestamp()  # it is a date in every zone
_STYLES = {"succeeded": "green", "failed": "red", "unknown": "bold magenta", "rejected": "yellow", "running": "cyan"}


def text(value: object, style: str = "") -> Text:
    plain = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], "" if value is None else str(value))
    return Text(plain, style=style)


def status_text(status: str) -> Text:
    return text(status, _STYLES.get(status, ""))


def say(message: object, style: str = "") -> None:
    console.print(text(message, style), soft_wrap=True)


def note(message: object, style: str = "dim") -> None:
    """A remark beside a command's output, on standard error."""
    errors.print(text(message, style), soft_wrap=True)


def complain(message: object) -> None:
    errors.print(Text("Error: ", "red") + text(message), soft_wrap=True)


def when(seconds: float | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(min(seconds, _LATEST)):%Y-%m-%d %H:%M:%S}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items(), key=lambda item: -item[1]))


def note_if_cut(found: int, limit: int) -> None:
    if found > limit:
        note(f"These are the newest {limit:,}. Raise --limit to see others.")


@contextmanager
def progress_bar(title: str, *, shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yields what takes `done` and `total`. The bar is drawn on standard error, if that is a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not (shown and errors.is_terminal)
    with Progress(*columns, console=errors, transient=True, redirect_stdout=False, disable=hidden) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> Table:
    """A table that wraps its cells. A column called "id" is never cut, so that it can be copied."""
    made = Table(title=title, title_justify="left", title_style="bold", box=None, pad_edge=False, header_style="dim")
    for column in columns:
        made.add_column(column, no_wrap=column == "id", overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return made


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned, and never wrapped to the terminal's width, so that ids and codes can be copied and searched for.

    Only the last column may take several lines, which are indented. With no `columns` there is no header.
    """
    header = [[text(column, "dim") for column in columns]] if columns else []
    cells = header + [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) + 2 for column in zip(*cells, strict=True)][:-1]
    indent = Text("\n" + " " * min(sum(widths), _DEEPEST_INDENT))
    for *leading, last in cells:
        for cell, width in zip(leading, widths, strict=True):
            cell.plain = cell.plain.replace("\n", " ").replace("\t", " ")
            cell.align("left", width)
        line = Text().join([*leading, indent.join(last.split())])
        line.rstrip()
        console.print(line, soft_wrap=True)


def to_json(value: object, indent: int | None = None) -> str:
    encoded = json.dumps(value, default=public_fields, indent=indent, ensure_ascii=False)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def print_json(value: object) -> None:
    print(to_json(value, indent=2))
