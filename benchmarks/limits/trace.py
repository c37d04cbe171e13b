"""A trace of LLM requests: read from a CSV file, or made up from a seed."""

import csv
import random
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")


class BadTrace(Exception):
    pass


@dataclass(frozen=True)
class Request:
    at: float
    """Seconds after the first request."""
    prompt: int
    generated: int

    @property
    def tokens(self) -> int:
        return self.prompt + self.generated


def read(path: Path) -> list[Request]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise BadTrace(f"{path} cannot be read as CSV in UTF-8: {error}") from None
    header = [name.lower() for name in rows[0][1]] if rows else []
    if len(rows) < 3 or any(header.count(name.lower()) != 1 for name in COLUMNS):
        raise BadTrace(f"{path} needs a first line with the columns {','.join(COLUMNS)}, and two or more requests.")
    found = []
    for line, row in rows[1:]:
        cells = dict(zip(header, row, strict=False))
        stamp, prompt, generated = (cells.get(name.lower(), "") for name in COLUMNS)
        try:
            if len(row) > len(header) or not (prompt.isdigit() and generated.isdigit()):
                raise ValueError
            at = datetime.fromisoformat(stamp)
            found.append((at.replace(tzinfo=at.tzinfo or UTC).timestamp(), int(prompt), int(generated)))
        except ValueError:
            raise BadTrace(
                f"{path}, line {line}: {','.join(row)!r} must be a time like 2023-11-16 18:17:03.98 and two counts."
            ) from None
    found.sort()
    return [Request(at - found[0][0], prompt, generated) for at, prompt, generated in found]


def synthetic(seed: int, minutes: float = 50) -> list[Request]:
    """Spells of light and heavy traffic. In some the prompts are short, so that each limit binds at times."""
    chance, requests, at = random.Random(seed), [], 0.0
    while at < minutes * 60:
        until = min(minutes * 60, at + chance.uniform(40, 240))
        per_second, size = chance.choice([0.3, 0.3, 1, 2, 4, 8]), chance.choice([6.2, 7.3, 7.3, 7.7])
        while at < until:
            prompt, generated = chance.lognormvariate(size, 0.8), chance.lognormvariate(2.8, 1)
            requests.append(Request(at, min(8000, round(prompt)), min(2000, round(generated))))
            at += chance.expovariate(per_second)
    return requests
