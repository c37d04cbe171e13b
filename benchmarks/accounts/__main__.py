"""`python -m benchmarks.accounts`. Exits with 1 unless every target is met."""

import argparse
import asyncio
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from planner_client import Client, Handle, WaitTimeout
from tests.accounts.provider import Provider
from tests.support.processes import Process

from ..stage import Finding, print_findings, stage
from . import __doc__ as summary

_TOKEN_SECONDS, _WORKERS, _CALLS_AT_ONCE, _USERS_AT_ONCE, _TENANTS = 5, 4, 4, 32, 10
_BACK = "http://127.0.0.1/connected"


@dataclass
class Trial:
    """Each tenant has users of the same names, and the provider knows each person as "<tenant> <user>"."""

    client: Client
    provider: Provider
    counts: Counter[str] = field(default_factory=Counter)
    asked: set[str] = field(default_factory=set)
    """The people who were asked to connect."""

    async def visit(self, person: str, calls: int = _CALLS_AT_ONCE) -> None:
        """Makes some calls at once, and connects whenever one asks for that."""
        tenant, user = person.split()
        handles = await asyncio.gather(*(self.client.submit("whoami", tenant=tenant, user=user) for _ in range(calls)))
        for handle in handles:
            while link := await _link_or_end(handle):
                self.asked.add(person)
                back = await asyncio.to_thread(self.provider.consent, link, person)
                await self.client.connect(back, tenant=tenant, user=user)
            result = await handle.result()
            self.counts["failed" if not result.ok else "right" if result.output == person else "wrong"] += 1

    def at_provider(self, what: str) -> Counter[str]:
        return +Counter({person: noted[what] for person, noted in self.provider.control().items()})


async def _link_or_end(handle: Handle) -> str | None:
    while True:
        try:
            await handle.result(0.2)
            return None
        except WaitTimeout:
            if link := (await handle.state()).connect_url:
                return link


async def _each(people: Iterable[str], visit: Callable[[str], Awaitable[None]]) -> None:
    left = iter(people)

    async def go_on() -> None:
        for person in left:
            await visit(person)

    await asyncio.gather(*(go_on() for _ in range(_USERS_AT_ONCE)))


async def _kill_in_refreshes(trial: Trial, workers: list[Process]) -> None:
    """The provider holds its answers back, so that the worker is sure to die with some refresh tokens spent."""
    before = trial.at_provider("refreshes").total()
    trial.provider.control(slow_ms=1000)
    while trial.at_provider("refreshes").total() < before + _USERS_AT_ONCE // 2:
        await asyncio.sleep(0.02)
    for worker in workers:
        worker.kill()
    trial.provider.control(slow_ms=0)


async def measure(trial: Trial, workers: list[Process], users: int) -> list[Finding]:
    people = [f"tenant{number % _TENANTS} user{number // _TENANTS}" for number in range(users)]
    await _each(people, lambda person: trial.visit(person, 1))
    connected, trial.asked = len(trial.asked), set()
    await asyncio.sleep(_TOKEN_SECONDS / 2)  # so that even the last token is due
    await _each(people, trial.visit)
    lost, refreshes = trial.asked | trial.at_provider("revoked").keys(), trial.at_provider("refreshes").total()

    trial.asked = set()
    await asyncio.gather(_kill_in_refreshes(trial, workers[:2]), _each(people[: users // 5], trial.visit))
    cut_short, asked = set(trial.at_provider("unanswered")), trial.asked
    revoked = set(trial.at_provider("revoked")) - lost
    otherwise, calls, counts = (asked | revoked) - cut_short, trial.counts.total(), trial.counts
    return [
        Finding("Users connected", f"{connected:,}", f"{users:,}", connected == users),
        Finding("Tokens used for the wrong user", f"{counts['wrong']} in {calls:,} calls", "0", not counts["wrong"]),
        Finding("Calls that failed", str(counts["failed"]), "0", not counts["failed"]),
        Finding("Grants lost to a race", f"{len(lost)} in {refreshes:,} refreshes", "0", not lost),
        Finding("Grants lost to two workers killed in refreshes", str(len(cut_short)), "counted apart", True),
        Finding("Of those, users who were asked again", str(len(cut_short & asked)), "all", cut_short <= asked),
        Finding("Other grants lost meanwhile", str(len(otherwise)), "0", not otherwise),
    ]


async def main() -> int:
    parser = argparse.ArgumentParser(description=summary)
    parser.add_argument("--users", type=int, default=1000, help="at least 200")
    users = max(200, parser.parse_args().users)
    with stage() as (pool, _):
        provider = Provider(pool, _BACK, _TOKEN_SECONDS)
        pool.env |= {"PROVIDER_URL": provider.url, "REDIRECT_URL": _BACK}
        workers = pool.workers(
            _WORKERS, "benchmarks.accounts.tools", "--concurrency", "16", secret_key="ab" * 32, lease_seconds=5
        )
        async with pool.client() as client:
            findings = await measure(Trial(client, provider), workers, users)
    print_findings(findings)
    return 0 if all(finding.met for finding in findings) else 1


sys.exit(asyncio.run(main()))
