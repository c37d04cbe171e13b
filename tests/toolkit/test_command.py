import sys
from pathlib import Path

import pytest

from executor_pool import Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client import ConfigError

from ..support.processes import wait_for
from .helpers import is_running, outcome

PYTHON = Path(sys.executable).name


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("command")


@pytest.fixture(scope="module")
def local(folder):
    (folder / "broken").write_text("#!/no/such/interpreter\n")
    (folder / "broken").chmod(0o755)
    registry, programs = Registry(), ["echo", "cat", "env", "sh", sys.executable, str(folder / "broken")]
    toolkit.run_command(registry, programs, cwd=folder, env={"GIVEN": "1"}, memory_mb=100, max_bytes=1000)
    toolkit.run_command(registry, "sh", cwd=folder, name="hasty", timeout=1)
    toolkit.run_command(registry, "sh", cwd=folder, name="trusted", env={"API_TOKEN": "hunter2hunter2"}, max_bytes=20)
    (parted := folder / "parted").mkdir()
    toolkit.run_command(registry, ["cat", "sh"], cwd=parted, name="parted")
    toolkit.run_command(registry, ["cat", "sh"], cwd=parted, name="common", shared=True)
    toolkit.write_file(registry, parted)
    with LocalPool(registry) as pool:
        yield pool


def run(local, program, *args, **rest):
    return local.call("run_command", {"program": program, "args": args, **rest})


def test_arguments_and_input_pass_as_they_are(local):
    output = run(local, "echo", "$HOME; *", "`id`").unwrap()
    assert output == {"exit_code": 0, "stdout": "$HOME; * `id`\n", "stderr": "", "truncated": False}
    assert run(local, "cat", stdin="é\n").output["stdout"] == "é\n"
    failed = run(local, "cat", "missing").unwrap()
    assert failed["exit_code"] == 1 and "missing" in failed["stderr"]


def test_only_listed_programs_start(local):
    assert [run(local, program).status for program in ("ls", "/bin/echo", "./echo")] == ["rejected"] * 3
    assert outcome(run(local, "broken")) == outcome(run(local, "echo", "\0")) == "failed: start_failed"


def test_each_tenants_program_runs_in_the_folder_that_the_file_tools_give_it(local, folder):
    def cat(path, tenant):
        return local.call("parted", {"program": "cat", "args": [path]}, tenant=tenant)

    local.call("write_file", {"path": "own", "content": "acme's"}, tenant="acme").unwrap()
    assert cat(str(folder / "parted/.tenants/acme/own"), "globex").unwrap()["stdout"] == ""
    assert cat("own", "acme").unwrap()["stdout"] == "acme's"
    (folder / "parted/.tenants/linked").symlink_to("acme")
    assert outcome(cat("own", "linked")) == "failed: file_error"


@pytest.mark.parametrize(("tool", "tenant"), [("parted", None), ("common", "globex")])
def test_a_program_in_the_root_reaches_its_entries_but_no_tenants_folder(local, folder, tool, tenant):
    def works(script):
        return local.call(tool, {"program": "sh", "args": ["-c", script]}, tenant=tenant).unwrap()["exit_code"] == 0

    local.call("write_file", {"path": "own", "content": "acme's"}, tenant="acme").unwrap()
    for path in ("top", "work/old"):
        local.call("write_file", {"path": path, "content": "common"}).unwrap()
    (folder / "parted" / tool).symlink_to(".tenants/acme")
    assert works("cat top work/old && : >> top && echo new > work/new && chmod 600 top work/new")
    reaches = ["cat {}/own", "ls {}/", "echo new > {}/new", "chmod 600 {}/own"]
    assert not works(" || ".join(each.format(way) for each in reaches for way in (".tenants/acme", tool)))


def test_the_environment_is_clean(local):
    variables = dict(line.split("=", 1) for line in run(local, "env").output["stdout"].splitlines())
    assert variables.keys() == {"PATH", "LANG", "HOME", "TMPDIR", "GIT_CONFIG_NOSYSTEM", "GIVEN"}
    assert not Path(variables["HOME"]).exists()


def test_output_is_capped_and_the_program_still_finishes(local):
    output = run(local, "sh", "-c", "yes | head -c 20000000; echo done >&2").unwrap()
    assert (output["stdout"], output["stderr"], output["truncated"]) == ("y\n" * 500, "done\n", True)


def test_memory_is_capped(local):
    assert run(local, PYTHON, "-S", "-c", "bytearray(20 << 20)").output["exit_code"] == 0
    assert "MemoryError" in run(local, PYTHON, "-S", "-c", "bytearray(200 << 20)").output["stderr"]


def test_children_end_with_the_program(local):
    child = int(run(local, "sh", "-c", "sleep 100 & echo $!").output["stdout"])
    wait_for(lambda: not is_running(child))


@pytest.mark.parametrize("tool", ["hasty", "run_command"])
def test_a_timeout_or_a_cancel_ends_the_whole_group(local, folder, tool):
    script = f"trap '' TERM; sleep 100 & echo $! $$ > new; mv new {tool}; wait"
    while not (folder / tool).exists():  # on a busy machine, the timeout may pass before the script has begun
        handle = local.submit(tool, {"program": "sh", "args": ["-c", script]})
        wait_for(lambda handle=handle: (folder / tool).exists() or handle.state().status.ended)
    if tool != "hasty":
        handle.cancel()
    assert handle.result(30).status == "unknown"
    wait_for(lambda: not any(map(is_running, (folder / tool).read_text().split())))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux hands orphans to a process that asks for them.")
@pytest.mark.parametrize("ending", ["exit", "cancel"])
def test_processes_that_left_the_group_end_too(local, folder, ending):
    daemon = f"sleep 100 & echo $! $$ > {ending}.new; mv {ending}.new {ending}; wait"
    script = f"(setsid sh -c '{daemon}' &); until [ -e {ending}.go ]; do sleep 0.02; done"
    handle = local.submit("run_command", {"program": "sh", "args": ["-c", script]})
    wait_for((folder / ending).exists)
    pids = (folder / ending).read_text().split()
    assert all(map(is_running, pids))
    handle.cancel() if ending == "cancel" else (folder / "exit.go").touch()
    assert handle.result(30).ok == (ending == "exit")
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_secret_variable_is_masked_even_where_the_output_is_cut(local):
    script = "echo $API_TOKEN >&2; printf 12345678901234$API_TOKEN"
    output = local.call("trusted", {"program": "sh", "args": ["-c", script]}).unwrap()
    assert (output["stderr"], output["stdout"]) == ("**********\n", "12345678901234******")


def test_the_group_ends_with_a_killed_worker(pool):
    (pool.folder / "shell.py").write_text(
        "from executor_pool import Registry, toolkit\n"
        "registry = Registry()\n"
        "toolkit.run_command(registry, 'sh', cwd='.')\n"
    )
    worker, pids = pool.worker("shell.py", cwd=pool.folder), pool.folder / "pids"
    script = f"{'setsid ' * (sys.platform == 'linux')}sleep 100 & echo $! $$ > n; mv n pids; wait"
    with pool.sync_client() as client:
        client.submit("run_command", {"program": "sh", "args": ["-c", script]})
    wait_for(pids.exists)
    assert all(map(is_running, pids.read_text().split()))
    worker.kill()
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))


def test_a_missing_program_is_told_at_once(tmp_path):
    with pytest.raises(ConfigError, match="without arguments"):
        toolkit.run_command(Registry(), ["git status"], cwd=tmp_path)
