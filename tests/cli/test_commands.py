"""`call`, `show`, `list` and `status`, against a real worker."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from executor_pool.cli import output
from executor_pool.local.servers import free_port

from ..support.pool import Pool
from ..support.processes import CLI, ROOT, RedisServer, wait_for

ECHO = '{"tool": "echo", "arguments": {"text": "é"}}'


def by_line(text):
    return {row["line"]: row for row in map(json.loads, text.splitlines())}


@pytest.mark.parametrize(
    "words", [("item=007", "count=2", 'tags=["a=b"]'), ('{"item": "007", "count": 2, "tags": ["a=b"]}',)]
)
def test_arguments_are_pairs_or_json(cli, words):
    done = cli("call", "order", *words)
    assert (done.code, json.loads(done.out)) == (0, {"item": "007", "count": 2, "tags": ["a=b"]})


def test_options_reach_the_tool_and_a_key_runs_once(cli, served):
    words = ("call", "charge", "card=one", "--key", "k", "--tenant", "t", "--planner", "p", "--metadata", '{"n": 7}')
    assert json.loads(cli(*words).out) == {"tenant": "t", "planner": "p", "metadata": {"n": 7}}
    assert "Nothing ran again" in cli(*words).err
    assert json.loads(cli(*words, "--json").out)["duplicate"]
    assert [effect["card"] for effect in served.effects("charge")].count("one") == 1


def test_text_is_never_markup_or_a_terminal_code(cli):
    assert cli("call", "echo", "text=[red]\x1b[2J").out == "[red]\\x1b[2J\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("call",), "Name a tool"),
        (("call", "ordr"), "Did you mean 'order'?"),
        (("call", "order", "item=pen", "count=many"), "count"),
        (("call", "order", "count=many", "--no-wait"), "invalid_arguments"),
        (("call", "order", "pen"), "name=value"),
        (("call", "order", "item=a", "item=b"), "given twice"),
        (("call", "order", '{"item": '), "cannot be read as JSON"),
        (("call", "order", "--metadata", "x"), "--metadata cannot be read"),
        (("call", "order", "--priority", "9999"), "priority must be"),
        (("call", "--file", "missing.jsonl"), "Cannot read missing.jsonl"),
        (("call", "echo", "text=a", "--file", "calls.jsonl"), "Leave them out"),
        (("call", "echo", "text=a", "--output", "out.jsonl"), "redirect standard output"),
        (("limit", "--rate", "1/s"), "Name the limit"),
        (("limit", "scarse"), "Did you mean 'scarce'?"),
        (("limit", "scarse", "--rate", "1/s"), "Did you mean 'scarce'?"),
        (("limit", "scarce", "--rate", "1/s", "--reset"), "one or the other"),
        (("budget", "--calls", "1"), "Name the tenant"),
        (("budget", "acme", "--calls", "1", "--reset"), "one or the other"),
        (("usage", "--month", "2026-01", "--since", "1d"), "not both"),
        (("complete", "token", "done"), "double quotes"),
        (("unschedule", "nightly"), "no schedule named"),
        (("mcp", "--http", "--tokens", "tokens.toml", "--tenant", "acme"), "are for stdio"),
        (("show", "nothing"), "no action"),
        (("list", "--status", "faild"), "Did you mean 'failed'?"),
    ],
)
def test_bad_input_is_explained(cli, words, said):
    done = cli(*words)
    assert done.code == 1 and said in done.err


@pytest.mark.parametrize("words", [("call", "echo"), ("show", "x"), ("list",), ("status", "--watch")])
def test_redis_out_of_reach_is_explained(run, tmp_path, words):
    done = run(Pool(f"redis://127.0.0.1:{free_port()}/0", tmp_path), *words)
    assert done.code == 1 and "out of reach" in done.err


def test_an_outage_fails_the_health_check_unless_it_is_allowed(run, tmp_path):
    away = Pool(f"redis://127.0.0.1:{free_port()}/0", tmp_path)
    assert (run(away, "health").code, run(away, "health", "--allow-outage").code) == (1, 0)


def test_a_file_that_could_not_be_sent_leaves_no_results_in_the_way_of_the_next_try(run, tmp_path):
    Path("calls.jsonl").write_text(ECHO, "utf-8")
    done = run(Pool(f"redis://127.0.0.1:{free_port()}/0", tmp_path), "call", "-f", "calls.jsonl", "--output", "out")
    assert done.code == 1 and not Path("out").exists()


def test_a_budget_is_set_listed_and_reset(cli):
    assert cli("budget", "globex", "--calls", "5", "--per", "month").code == 0
    assert [each["tenant"] for each in json.loads(cli("budget", "--json").out)] == ["globex"]
    assert cli("budget", "globex", "--reset").code == 0
    assert cli("budget").out == "No tenant has a budget.\n"


def test_a_schedule_that_two_planners_have_is_dropped_only_for_the_one_named(cli, served):
    for name in ("ann", "bob"):
        with served.sync_client(name) as planner:
            planner.schedule("leap-day", "echo", {"text": "a"}, cron="0 0 29 2 *")
    assert "Choose with --planner" in cli("unschedule", "leap-day").err
    assert cli("unschedule", "leap-day", "--planner", "ann").code == 0
    assert [each["planner"] for each in json.loads(cli("schedules", "--json").out)] == ["bob"]
    assert cli("unschedule", "leap-day").code == 0


def test_a_file_reads_alike_however_it_was_saved(cli):
    Path("calls.jsonl").write_bytes(
        f'\ufeff{ECHO}\r\n\r\n  {{"tool": "ecko", "key": null, "priority": 1.0}}\r\n{ECHO}'.encode()
    )
    done = cli("call", "--file", "calls.jsonl", "--output", "out.jsonl")
    rows = by_line(Path("out.jsonl").read_text())
    assert {line: row["output"] for line, row in rows.items()} == {1: "é", 3: None, 4: "é"}
    assert rows[3]["error"]["code"] == "unknown_tool"
    assert (done.code, done.err) == (1, "3 calls: 2 succeeded, 1 rejected.\n")
    assert "File exists" in cli("call", "--file", "calls.jsonl", "--output", "out.jsonl").err


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b'{"tool": "echo",', "Line 2 of calls.jsonl: it cannot be read as JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"text": "a"}', 'has no "tool"'),
        (b'{"tool": "echo", "argument": {}}', "Did you mean 'arguments'?"),
        (b'{"tool": null}', "by its name"),
        (b'{"tool": "echo", "priority": "high"}', "priority must be"),
        (b'{"tool": "echo", "metadata": {"a": "%s"}}' % (b"x" * 70_000), "The metadata"),
        (b'{"tool": "%s"}' % (b"x" * 2**21), "which is the limit"),
        (b"[" * 5000, "nested"),
        ("é".encode("latin-1"), "Save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_a_file_sends_nothing(cli, served, line, said):
    Path("calls.jsonl").write_bytes(b'{"tool": "charge", "arguments": {"card": "never"}}\n' + line)
    done = cli("call", "-f", "calls.jsonl")
    assert done.code == 1 and said in done.err and "Nothing was sent" in done.err
    assert "never" not in [effect["card"] for effect in served.effects("charge")]


def test_a_keyed_file_can_be_edited_and_sent_again(cli, served):
    Path("cards.jsonl").write_text('{"card": "a"}\n{"card": "a"}\n{"card": "b"}\n')
    assert cli("call", "charge", "-f", "cards.jsonl", "--key", "batch", "--in-flight", "2").code == 0
    Path("cards.jsonl").write_text('{"card": "c"}\n' + Path("cards.jsonl").read_text())
    assert "3 had been sent before" in cli("call", "charge", "-f", "cards.jsonl", "--key", "batch").err
    assert sorted(e["card"] for e in served.effects("charge") if len(e["card"]) == 1) == ["a", "a", "b", "c"]


def test_a_file_goes_on_past_a_call_that_times_out(cli):
    Path("calls.jsonl").write_text('{"tool": "risky"}\n{"tool": "ecko"}\n')
    done = cli("call", "-f", "calls.jsonl", "--timeout", "0.05", "--in-flight", "1")
    assert [row["status"] for row in by_line(done.out).values()] == ["awaiting_approval", "rejected"]
    Path("calls.jsonl").write_text('{"tool": "risky"}\n')
    assert cli("call", "-f", "calls.jsonl", "--no-wait").code == 0


def test_ctrl_c_gives_the_ids_of_piped_calls_that_go_on(served, cli):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CLI, "call", "-f", "-"], env=served.env, text=True, **pipes) as process:
        process.stdin.write('{"tool": "risky"}\n')
        process.stdin.close()
        assert "awaits a person's approval" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "0 of 1 calls done" in process.stderr.read()
        action_id = json.loads(process.stdout.read())["id"]
    assert process.returncode == 130
    assert f"executor-pool approve {action_id}" in cli("show", action_id).out


def test_a_failure_can_be_listed_and_shown(cli):
    done = cli("call", "refuse", "why=[b]No stock")
    assert done.code == 1 and "failed (tool_error): [b]No stock" in done.err
    action_id = done.err.split()[-1]
    assert action_id in cli("list", "--status", "failed", "--tool", "refuse").out
    assert [row["id"] for row in json.loads(cli("list", "--tool", "refuse", "--json").out)] == [action_id]
    shown = cli("show", action_id).out
    for fact in ('{"why": "[b]No stock"}', "WARNING About to refuse.", f"executor-pool replay {action_id}"):
        assert fact in shown
    assert json.loads(cli("show", action_id, "--json").out)["error"]["code"] == "tool_error"


def test_a_listing_keeps_each_action_on_one_line_in_a_narrow_terminal(cli, monkeypatch):
    monkeypatch.setattr(output.console, "_width", 40)
    cli("call", "two\nlines", "--planner", "narrow")
    header, row = cli("list", "--planner", "narrow").out.splitlines()
    assert row[header.index("status") :].split() == ["rejected", "unknown_tool"]


def test_results_are_utf_8_whatever_the_locale(served):
    env = {**served.env, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*CLI, "call", "-f", "-"], input=ECHO.encode(), env=env, capture_output=True)
    assert json.loads(done.stdout)["output"] == "é"


def test_status_names_the_limit_that_calls_wait_on(cli):
    assert cli("call", "scarce").code == 0
    again = ("call", "scarce", "--key", "second", "--timeout", "0.05")
    wait_for(lambda: "rate limit scarce" in cli(*again).err)  # which shows once a worker has tried to start it
    wait_for(lambda: "scarce: 1 queued; it waits on the rate limit scarce" in cli("status").out)
    assert "1 of 1/h" in cli("status").out
    assert len(json.loads(cli("status", "--json").out)["workers"]) == 1


def test_watch_owns_up_to_an_outage_and_outlasts_it(tmp_path):
    server = RedisServer(tmp_path)
    try:
        with Pool(server.url, tmp_path) as pool:
            watch = pool.start(*CLI, "status", "--watch", "--interval", "0.1").wait_for_log("No worker is up")
            server.kill()
            watch.wait_for_log("Redis has not answered")
            server.start()
            wait_for(lambda: "calls/s" in watch.log.partition("Redis has not answered")[2])
    finally:
        server.kill()


def test_the_command_starts_without_its_heavy_libraries():
    heavy = {"celery", "sqlalchemy", "flower", "httpx", "fakeredis"}
    code = f"import sys, executor_pool.cli as cli; cli.make_app(); print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_version_is_the_projects(pool):
    assert f'version = "{pool.cli("--version").stdout.strip()}"' in (ROOT / "pyproject.toml").read_text()
