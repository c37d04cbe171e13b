"""Made the data in this folder, once. It is kept to show what the data holds; do not make the data anew.

It runs only on commit ae671b3: copy tests/released into a checkout of it, and run this module.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from executor_pool import SyncOperator
from planner_client import File, SyncClient
from tests.planners.chats import serving
from tests.support.pool import Pool
from tests.support.processes import RedisServer, wait_for

from ..format_1 import make as earlier
from ..format_1.tools import MAKING
from ..load import FILE_STORE, FORMAT_1, FORMAT_2, NAMESPACE
from .agent import AGENTS, crasher

OK = "succeeded"
DIGESTED = [
    ("close_account", {"account": "8F14E45F-CEEA-467F-A0E6-5C1B2D3E4F50"}, {}),
    ("close_account", {"account": "c9f0f895-fb98-4b91-99f5-1fd0297e236d"}, {"key": "k5"}),
    ("reserve", {"at": "2030-01-02T03:04:05Z"}, {}),
    ("reserve", {"at": "2030-02-02T03:04:05+00:00"}, {"tenant": "acme"}),
    ("reserve", {"at": "2030-03-02T03:04:05+02:00"}, {}),
    ("donate", {"money": {"amount": "9.50"}}, {}),
    ("donate", {"money": {"amount": 8.5, "currency": "EUR"}}, {"key": "k6"}),
    ("restart", {"env": "PROD"}, {}),
    ("restart", {"env": "stage"}, {}),
]
# This worker never reports its review of `repriced`, so that the call is caught on that hold.
WORKER = """
from executor_pool.cli import main
from executor_pool.worker.engine import Engine
review = Engine._review
Engine._review = lambda self, claim, items: review(self, claim, [i for i in items if i["action"]["tool"] != "repriced"])
main()
"""


class Maker(earlier.Maker):
    digested = earlier.DIGESTED + DIGESTED

    def on_hold(self, name, reason, status, tool, arguments, **options):
        action_id = self.submit(name, status, tool, arguments, **options)
        self.until_held(name, reason)
        return action_id

    def until_held(self, name, reason):
        self.actions[name]["hold"] = reason
        self.until(self.actions[name]["id"], lambda record: record._state.get("hold", {}).get("reason") == reason)

    def before_the_deploy(self):
        """There is no file store yet."""
        self.submit("file-in-redis", OK, "report", {"name": "early"}, tenant="acme", key="file-in-redis")
        self.operator.pause("repriced", by="on-call")
        self.submit("in-review", "queued", "repriced", {}, then=(OK, "Repriced"))

    def features(self):
        submit, operator, support = self.submit, self.operator, self.clients["support"]
        submit("file-in-store", OK, "report", {"name": "late"}, key="file-in-store")
        submit("stowed-output", OK, "echo", {"text": "0123456789", "times": 27000}, key="stowed-output")
        submit("cached", OK, "rate_of", {"currency": "NOK"}, tenant="acme")
        changed = submit("changed", "awaiting_approval", "pay", {"order_id": "P4", "amount": "700"}, key="changed")
        operator.wait(operator.approve(changed, by="on-call", arguments={"amount": "600"}).id)
        submit("outer-failed", "failed", "checkout", {"order_id": "O1", "then": "fail"})
        trip, undone = support.run("trip-1", tenant="acme", subject="customer:17"), support.run("trip-2")
        submit("undoable", OK, "take_seat", {"seat": "1A"}, run=trip)
        submit("undone", OK, "take_seat", {"seat": "2B"}, run=undone)
        assert all(result.ok for result in undone.undo())
        mixed = support.run("two-tenants")
        for name, tenant in (("first", "acme"), ("between", "globex"), ("last", "acme")):
            submit(f"mixed-{name}", OK, "send", {"to": f"{name}@example.com"}, run=mixed, tenant=tenant)
        support.run("cancelled", tenant="globex").cancel("a mistake")
        support.schedule("weekly", "echo", {"text": "weekly"}, cron="0 15 * * mon", tenant="acme", metadata={"a": 1})
        self.clients["billing"].schedule("nightly", "echo", {"text": "nightly"}, cron="0 16 * * *")

    def holds(self):
        hold, asked = self.on_hold, "awaiting_approval"
        hold("later", "later", "queued", "send", {"to": "later"}, delay=600, then=(OK, "Hello to later"))
        self.submit("head-of-line", "unknown", "label", {"parcel": "X", "how": "doubt"})
        hold("in-line", "ordered", "queued", "label", {"parcel": "X"}, then=(OK, "Labelled X"))
        hold("deferred", "deferred", "running", "render", {"job": "job-1"}, tenant="acme", then=(OK, "rendered"))
        self.clients["support"].complete("job-2", "came early")
        self.submit("polling", "running", "encode", {"video": "v"}, then=(OK, "Encoded job-v"))
        self.until_held("polling", "poll")
        hold("first-question", "approval", asked, "delete_account", {"account": "D1"}, then=(OK, "Deleted D1"))
        second = self.submit("second-question", asked, "delete_account", {"account": "D2"}, then=(OK, "Deleted D2"))
        self.operator.approve(second, by="on-call")
        self.until(second, lambda record: record._state.get("asked") == 2)
        hold("unpinned-default", "approval", asked, "invoice", {"customer": "I1"}, then=(OK, "Invoiced I1"))
        hold("with-file", "approval", asked, "file_away", {"file": File("a note", "note.txt")}, then=(OK, "a note"))
        self.actions["with-file"]["call"]["arguments"] = self.operator.show(self.actions["with-file"]["id"]).arguments
        for name, reason, status, then in (("O2", "backoff", "queued", "retry"), ("O3", "approval", asked, "ask")):
            arguments, sent = {"order_id": name, "then": then}, (OK, f"Hello to {name}@example.com")
            hold(f"outer-in-{reason}", reason, status, "checkout", arguments, then=sent)

    async def chats(self):
        """Each is described by how it stands, and by its answer once nothing holds it back."""
        async with self.pool.client("support") as client, serving(client, *AGENTS):
            chats = {}

            async def say(name, agent, *messages, then, tenant="acme"):
                run = client.run(name, tenant=tenant, subject=f"chat:{name}")
                for number, message in enumerate(messages):
                    await run.send(message, agent=agent, key=f"message-{number}")
                    state = await run.wait(30)
                chats[name] = {"tenant": tenant, "stop": state.stop, "pending": state.pending, "then": then}

            await say("idle", "parrot", "One", ["Two", File("attached", "two.txt")], then=None, tenant=None)
            await say("unread", "mailer", "Mail me.", then="Mail me. | Are you there?")
            await say("aside", "waiter", "Pay.", "How is it going?", then="It is paid.")
            await say("deferred", "renderer", "Render.", then="It is rendered.", tenant="globex")
            await say("question", "asker", "Cancel my order.", then=None)
            await say("delegated", "manager", "Have it paid.", then="The manager is done.")
        return chats

    def unserved(self, chats):
        """A message that no planner has read, and a turn whose planner is killed while its call waits."""
        support = self.clients["support"]
        support.run("unread").send("Are you there?", key="message-1")
        support.run("new", tenant="globex", metadata={"plan": "gold"}).send("Hello", agent="parrot")
        chats["new"] = {"tenant": "globex", "stop": None, "pending": [], "then": "Hello"}
        support.run("killed").send("Publish.", agent="crasher")
        planner = self.pool.start(sys.executable, "-m", __spec__.name, "serve")
        wait_for(lambda: any(each.run_id == "killed" for each in self.operator.actions(tool="publish")))
        planner.kill()
        chats["killed"] = {"tenant": None, "stop": None, "pending": [], "then": "It is published."}
        for name, chat in chats.items():
            messages = support.run(name).messages()
            chat |= {"messages": [[each.role, each.text] for each in messages], "cursor": messages.cursor}


def main(folder):
    server, database, files = RedisServer(folder), f"sqlite:///{folder}/audit.db", Path(folder, "files")
    pool, redis = Pool(server.url, folder, NAMESPACE, database_url=database, lease_seconds=3), server.client()

    def write(name, content):
        text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        for slash in ("/", "\\\\/"):
            text = text.replace(files.as_uri().replace("/", slash), FILE_STORE.replace("/", slash))
        earlier.write(name, text, FORMAT_2)

    try:
        with pool, SyncOperator(server.url, namespace=NAMESPACE, database_url=database) as operator:
            worker = pool.worker(FORMAT_2.tools, "--name", "older@host", env={MAKING: "before the deploy"})
            operator.set_policy(FORMAT_1.folder / "policy.toml", by="on-call")
            maker = Maker(pool, operator, redis)
            maker.before_the_deploy()
            worker.stop()
            command = (sys.executable, "-c", WORKER, "worker", FORMAT_2.tools, "--name", "old@host")
            worker = pool.start(*command, env={MAKING: "1"}, files_url=files.as_uri()).wait_for_log(" ready.")
            operator.resume("repriced", by="on-call")
            digests = maker.digests()
            maker.ended()
            runs = maker.runs()
            maker.features()
            chats = asyncio.run(maker.chats())
            pool.cli("recorder", "--once")
            recorded = set(maker.actions)
            maker.submit("unrecorded", OK, "send", {"to": "c@example.com"}, key="unrecorded")
            maker.holds()
            maker.waiting()
            maker.limited()
            maker.unserved(chats)
            maker.running()
            maker.until_held("in-review", "review")
            worker.kill()
            actions = {name: {**each, "in_audit": name in recorded} for name, each in maker.describe().items()}
            actions["stowed-output"]["output"] = "270,000 digits"
            seconds, micros = redis.time()
            write("redis.json", earlier.dump(redis))
            write("digests.json", digests)
            made_at = seconds * 1000 + micros // 1000
            write("manifest.json", {"made_at_ms": made_at, "actions": actions, "runs": runs, "chats": chats})
            stored = sorted(path for path in files.rglob("*") if path.is_file())
            write("files.json", {str(path.relative_to(files)): path.read_text() for path in stored})
            with closing(sqlite3.connect(f"{folder}/audit.db")) as audit:
                write("audit.sql", "\n".join(audit.iterdump()))
    finally:
        server.kill()


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        SyncClient(planner="support").serve([crasher])
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
