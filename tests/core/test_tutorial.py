"""docs/tutorial.md from its second step on: its files, its commands and their output, and its clicks in Flower."""

import re
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.monitor.browser import confirm, open_browser, open_tab, press
from tests.support.docs import examples
from tests.support.pool import Pool
from tests.support.processes import free_port, is_listening, wait_for

PAGE = "docs/tutorial.md"
ACTION_ID = re.compile(r"\b[0-9a-f]{27}\b")


def step(block):
    """A console block's commands, and what they print."""
    return "\n".join(re.findall(r"(?m)^\$ (.*)", block)), re.sub(r"(?m)^\$ .*\n", "", block)


def same(printed, shown):
    return sorted(ACTION_ID.sub("ID", printed).splitlines()) == sorted(ACTION_ID.sub("ID", shown).splitlines())


def test_the_tutorial(tmp_path):
    for source in examples(PAGE):
        (tmp_path / source.split()[1]).write_text(source)
    (tmp_path / "policy.toml").write_text(*examples(PAGE, "toml"))
    _, start, kill_and_restart = examples(PAGE, "sh")
    call, bad_call, burst, agent, second_refund, stuck_agent, outbox, misled = map(step, examples(PAGE, "console"))
    port = free_port()
    flower = f"http://127.0.0.1:{port}"

    with Pool(f"redis://127.0.0.1:{free_port()}/0", tmp_path, lease_seconds=4) as pool:
        pool.env |= {"PATH": f"{Path(sys.executable).parent}:{pool.env['PATH']}", "PYTHONUNBUFFERED": "1"}

        def run(commands):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return subprocess.run(commands, shell=True, cwd=tmp_path, env=pool.env, **pipes).stdout

        def follow(commands, shown):
            assert same(printed := run(commands), shown), printed

        dev = pool.start(*start.split(), "--flower-port", port, cwd=tmp_path)
        try:
            dev.wait_for_log("Serving on")
            follow(*call)
            follow(*bad_call)
            starts = [float(seconds) for seconds in run(burst[0]).partition(":")[2].split()]
            assert len(starts) == 6 and starts[2] >= 1 and starts[4] >= 2
            follow(*agent)

            wait_for(lambda: is_listening(port))
            with open_browser() as browser, open_tab(browser, flower) as (page, faults):
                page.goto(f"{flower}/pool/approvals")
                with page.expect_response("**/approve"):
                    press(page, "Approve")
                follow(*second_refund)

                stuck = pool.start("sh", "-c", stuck_agent[0], cwd=tmp_path).wait_for_log("Sending from process")
                worker = re.search(r"from process (\d+)", stuck.log)[1]
                pool.start("sh", "-ec", kill_and_restart.replace("4242", worker), cwd=tmp_path)
                wait_for(lambda: not stuck.alive)
                assert same(stuck.log.replace(worker, "4242"), stuck_agent[1] + examples(PAGE, "text")[0]), stuck.log
                assert not (tmp_path / "outbox.txt").exists()

                page.goto(f"{flower}/pool/failed")
                page.get_by_role("link", name="Resolve…").click()
                page.locator("#actions a[href*='/actions/']").click()
                press(page, "It did not")
                confirm(page, "took no effect")
                expect(page.locator("#status")).to_have_text("failed")
                press(page, "Replay")
                with page.expect_navigation():  # to the replay's own page
                    confirm(page, "again?")
                wait_for(lambda: same(run(outbox[0]), outbox[1]))
                assert faults == []
            follow(*misled)
        finally:
            dev.stop()  # by SIGTERM, since only the command itself knows its children
