"""Takes one guard out of a throwaway copy of the pool, to show that the checker notices."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import executor_pool
import planner_client


@dataclass(frozen=True)
class Guard:
    what: str
    count: str
    """The count that must rise without it."""
    text: str
    """It occurs exactly once in the two packages' Lua and Python files."""
    replacement: str
    system: str = "pool"


APPROVED = "ran otherwise than approved"

GUARDS = {
    "reaping": Guard(
        "upkeep takes back the actions of a lapsed lease", "lost actions", "then reap_lapsed() end", "then end"
    ),
    "write-rule": Guard(
        "a write in doubt ends `unknown`",
        "repeated writes",
        "DOUBTFUL[kind] then return lifecycle.finish(action, 'unknown', outcome) end",
        "DOUBTFUL[kind] then kind = 'retry' end",
    ),
    "tool-key": Guard(
        "a call joins the action that holds its key",
        "repeated writes",
        "holder, digest = tool_key_holder(item)",
        "holder, digest",
    ),
    "rate-window": Guard("a full window holds calls back", "limit overruns", "if excess > 0 then", "if false then"),
    "lease-token": Guard(
        "a report needs the lease of the latest attempt",
        "wrong or missing results",
        "action.lease == report.lease",
        "true",
    ),
    "expiry": Guard("an ended action gets an expiry", "leaked keys", "call('PEXPIRE', key, left)", "return"),
    "evidence": Guard(
        "a reconcile function's no counts only once the attempt is over",
        "repeated writes",
        "outcome.kind == 'refused' and too_early(action, asker.started_at)",
        "false",
    ),
    "own-word": Guard(
        "middleware cannot answer for a reconcile function",
        "repeated writes",
        "outcome if is_own else outcomes.no_verdict(outcome, function)",
        "outcome",
    ),
    "plain-keys": Guard(
        "a tool's key does not depend on the rest of its schema",
        "repeated writes",
        "salts = (self._salt, None) if self.secret_names & template.arguments else (None, self._salt)",
        "salts = (self._salt if self.spec.parsed.schema.has_secrets else None,)",
    ),
    "defaults": Guard(
        "a call runs with the defaults that it was accepted with",
        APPROVED,
        'if "defaults" in given and not has_stowed(given):',
        "if False:",
    ),
    "review": Guard(
        "a waiting call is judged again by a tool's new terms",
        APPROVED,
        "review.is_needed(action, catalog.rules(tool), claims.served_as(tool))",
        "false",
    ),
    "replicas": Guard(
        "submits and writes wait for the replica",
        "repeated writes",
        "server.wait_for = needed",
        "server.wait_for = nil",
    ),
    "order": Guard(
        "only the first call of an ordered line may start",
        "early or out of order",
        "if id and id ~= action.id then return line, id end",
        "",
    ),
    "inner-key": Guard("a retry joins its inner calls", "repeated writes", "key=call.key or key,", "key=call.key,"),
    "whole-slot": Guard(
        "a master that has only half of the slot is not used",
        "lost actions",
        "[_check_has_no_keys(address, master, slot, fully) for master in masters]",
        "[]",
        "cluster",
    ),
}


def sources(folder: Path) -> list[Path]:
    return [*folder.rglob("*.lua"), *folder.rglob("*.py")]


def copy_without(guard: Guard, folder: Path) -> None:
    """Puts both packages in `folder`, which then goes first on the import path."""
    for package in (executor_pool, planner_client):
        source = Path(package.__path__[0])
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    found = [path for path in sources(folder) for _ in range(path.read_text().count(guard.text))]
    if len(found) != 1:
        raise LookupError(f"{guard.text!r} occurs {len(found)} times in the code. Bring {__file__} up to date.")
    found[0].write_text(found[0].read_text().replace(guard.text, guard.replacement))
