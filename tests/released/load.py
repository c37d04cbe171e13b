"""Puts a release's pinned data into a Redis, an SQLite file and a folder.

The data is moved in time, so that it stays usable with real workers on the real clock. Every Unix time in it, in
milliseconds or microseconds, is moved by the same amount, in Redis and the audit alike. That includes the journal's
ids and marks, which start from the clock. Action ids, digests and the manifest stay as they are.

    redis.json     each key's type, content and remaining life (-1 for none)
    audit.sql      the audit, which lags behind the journal
    files.json     the file store, from format 2 on
    digests.json   calls with their keys and fingerprints, and the pool's salt
    manifest.json  `actions` by name, as they stood, with `then` for how an open one should end; and `runs`

What waits in the data waits for a lease of 3 s, a backoff of 10 minutes, a rate window of an hour, an approval, or
the paused tool `publish`. Each make.py shows what else its data holds.
"""

import json
import re
import sqlite3
import time
from contextlib import closing
from functools import cached_property
from pathlib import Path

NAMESPACE = "released"
FILE_STORE = "file:///var/lib/pinned-files"

_TIME = re.compile(r"(?<![0-9a-f.])(\d{13})(\d{3})?(?![0-9a-f])")
_NEAR_MS = 60 * 86_400_000


class Release:
    def __init__(self, number, library=None):
        """`library` is the revision and the digest of its Lua."""
        self.library = library
        self.format, self.folder = number, Path(__file__).parent / f"format_{number}"
        self.tools = f"tests.released.format_{number}.tools"

    def __repr__(self):
        return self.folder.name

    @cached_property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    @cached_property
    def digests(self):
        return json.loads((self.folder / "digests.json").read_text())

    def actions(self):
        """As Redis held them, without the marks of calls that joined others."""
        keys = json.loads((self.folder / "redis.json").read_text()).items()
        return [each for key, each in keys if key.startswith(f"{NAMESPACE}:action:") and ">" not in each["value"][:1]]

    def load(self, redis, audit=None, files=None, *, namespace=NAMESPACE, seconds_ago=0):
        """Loads the data as if its processes had been killed `seconds_ago`, without the keys that have expired since.

        `redis` is a sync client, `audit` the path of a new SQLite file, and `files` the folder of the file store.
        Returns the milliseconds added to each time.
        """
        made_at, age = self.manifest["made_at_ms"], round(seconds_ago * 1000)
        shift = time.time_ns() // 1_000_000 - age - made_at

        def move(found):
            is_near = abs(int(found[1]) - made_at) < _NEAR_MS
            return f"{int(found[1]) + shift}{found[2] or ''}" if is_near else found[0]

        def read(name):
            text = _TIME.sub(move, (self.folder / name).read_text())
            text = text.replace(FILE_STORE, files.as_uri()) if files else text
            text = text.replace(_in_lua(FILE_STORE), _in_lua(files.as_uri())) if files else text
            return re.sub(rf"\b{NAMESPACE}\b", namespace, text)

        commands = redis.pipeline(transaction=False)
        for key, stored in json.loads(read("redis.json")).items():
            if not 0 <= stored["life_ms"] <= age:
                _write(commands, key, stored["type"], stored["value"])
                if stored["life_ms"] > 0:
                    commands.pexpire(key, stored["life_ms"] - age)
        commands.execute()
        if audit:
            with closing(sqlite3.connect(audit)) as database:
                database.executescript(read("audit.sql"))
        if files and self.format > 1:
            for name, text in json.loads(read("files.json")).items():
                (files / name).parent.mkdir(parents=True, exist_ok=True)
                (files / name).write_text(text)
        return shift

    def multiply(self, redis, namespace, name, count):
        """Adds copies of one of the manifest's ended actions to loaded data."""
        original = self.manifest["actions"][name]["id"]
        stored = (redis.hgetall if self.format == 1 else redis.get)(f"{namespace}:action:{original}")
        commands = redis.pipeline(transaction=False)
        for number in range(count):
            copy = f"{original[:-8]}{number:08x}"
            if self.format == 1:
                state = stored["state"].replace(original, copy)
                commands.hset(f"{namespace}:action:{copy}", mapping=stored | {"state": state})
            else:
                commands.set(f"{namespace}:action:{copy}", stored)
            if len(commands) == 5000:
                commands.execute()
        commands.execute()


RELEASES = FORMAT_1, FORMAT_2 = Release(1), Release(2, (1, "5aedf850d4338081"))


def _in_lua(url):
    """As redis.json has a URL that Lua has put into JSON."""
    return url.replace("/", "\\\\/")


def _write(commands, key, kind, value):
    match kind:
        case "string":
            commands.set(key, value)
        case "hash":
            commands.hset(key, mapping=value)
        case "list":
            commands.rpush(key, *value)
        case "set":
            commands.sadd(key, *value)
        case "zset":
            commands.zadd(key, value)
        case "stream":
            for entry_id, fields in value.items():
                commands.execute_command("XADD", key, entry_id, *fields)
