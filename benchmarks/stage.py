"""What the benchmarks start from, and how they report."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO

from tests.support.pool import Pool
from tests.support.processes import RedisServer


@dataclass(frozen=True)
class Finding:
    work: str
    measured: str
    target: str
    met: bool


@contextmanager
def stage(*redis_options: str) -> Iterator[tuple[Pool, RedisServer]]:
    """An empty Redis of its own. The processes' logs are printed only if the scenario fails."""
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder, *redis_options)
        pool = Pool(server.url, folder, database_url=f"sqlite:///{folder}/audit.db")
        try:
            yield pool, server
            with redirect_stdout(StringIO()):
                pool.__exit__()
            pool.processes.clear()
        finally:
            server.kill()
            pool.__exit__()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def print_findings(findings: Iterable[Finding]) -> None:
    rows = ((each.work, each.measured, each.target, "yes" if each.met else "**no**") for each in findings)
    print_table(("work", "measured", "target", "met"), rows)
