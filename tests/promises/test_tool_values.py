"""Real workers judge calls on what the tool's own code makes of them. One deploy comes last."""

import pytest

from executor_pool import Filter
from executor_pool.worker.salvage import salvaged
from planner_client import Agent, File, OutputLost, ToolCall
from planner_client.core import codec
from planner_client.frameworks._bridge import Bridge
from planner_client.models import Scripted
from tests.planners.turns import calling, chat, replies
from tests.support.processes import wait_for

from .conftest import opened

TOOLS = "tests.promises.validated_tools"


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    places = {"files_url": (folder / "files").as_uri(), "database_url": f"sqlite:///{folder}/audit.db"}
    with opened(redis_server.url, folder, **places) as pool:
        pool.old = pool.worker(TOOLS)
        yield pool


def request_of(handle):
    """The number of the request for approval that the call comes to wait on."""
    return wait_for(lambda: handle.state().request)


def test_an_undo_gets_what_validators_made_of_the_arguments(pool):
    run = pool.planner.run("transfer")
    assert (
        run.call("transfer", {"cents": 5, "to": {"name": "ANN"}, "slip": File(b"x", "a.txt")}, timeout=60).output == 500
    )
    got = run.undo(timeout=60)[0].unwrap()
    assert "file_id" in got.pop("slip") and got == {"cents": 500, "to": {"name": "ann"}, "note": "-"}


def test_equal_calls_wait_for_one_approval_and_run_once(pool):
    with pool.sync_client("other") as other:
        first, again = pool.planner.submit("deploy", {"env": "PROD"}), other.submit("deploy", {"env": "Prod"})
        own_id = again.id
        assert request_of(first) == request_of(again) == 1
        assert (again.id, again.duplicate, again.state().planner) == (first.id, True, "other")
        assert other.handle(own_id).cancel() and first.state().status == "awaiting_approval"  # it only stops waiting
        run, agent = pool.planner.run("chat"), Agent(Scripted(calling("deploy", env="pROD"), "Done."))
        paused = run.start(agent, "Go")
        assert (paused.stop, list(paused.pending)) == ("awaiting_approval", [first.id])

        pool.ops.approve(first.id)

        results = [handle.result(60) for handle in (first, again, other.handle(own_id))]
    assert run.resume(agent).answer == "Done."
    assert [(each.id, each.output, each.duplicate) for each in results] == [
        (first.id, "prod", is_repeat) for is_repeat in (False, True, True)
    ]
    assert [line["env"] for line in pool.effects("deployed")].count("prod") == 1


async def test_a_framework_hears_of_an_approval_that_a_worker_has_asked_for(pool):
    async with pool.client() as client:
        bridge, call = Bridge(client, 4000, 10, False), ToolCall("pay", {})
        answer = await bridge.call(client.run("graph"), call, 1, "stop", wait_for_approval=False)
    assert answer.result.status == "awaiting_approval"


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [("moon", "rejected", "no such place"), ("broken", "rejected", "ConnectionError"), ("shaky", "succeeded", "")],
)
def test_a_validator_may_refuse_a_call_or_fail_for_a_while(pool, env, status, words):
    result = pool.planner.call("deploy", {"env": env}, timeout=60)
    assert result.status == status and words in repr(result) and "hunter2" not in repr(result)


def test_a_validators_words_give_no_secret_away(pool):
    assert "********** is too weak" in pool.planner.call("set_pin", {"pin": "hunter2"}, timeout=60).error.message


def test_inner_calls_are_judged_too_and_borrow_the_limit_that_their_values_name(pool):
    assert pool.planner.call("release", {"env": "inner"}, timeout=60).output == ["inner", "inner"]
    assert [line["env"] for line in pool.effects("deployed")].count("inner") == 1


def test_defaults_within_a_large_argument_are_made_once(pool):
    assert pool.planner.call("invoice", {"lines": [{"text": "x" * 200_000}] * 3}, timeout=60).ok
    first, second = (line["ids"] for line in pool.effects("invoiced"))
    assert first == second and len(set(first)) == 3


def test_a_validator_may_read_a_file(pool):
    first, again = (pool.planner.call("archive", {"scan": File(text, "a.txt")}, timeout=60) for text in "aA")
    assert (first.output, again.id) == ("a", first.id)


def test_a_value_that_is_never_the_same_does_not_keep_its_call_from_running(pool):
    assert pool.planner.call("stamp", {"at": "now"}, timeout=60).ok


def test_empty_arguments_of_a_write_run_only_if_the_turn_is_known_to_be_whole(pool):
    run, message = pool.planner.run("cut"), chat(("book", ""), ("costly", ""))
    bare = run.execute(message, turn=1)
    whole = run.execute({"message": message, "finish_reason": "tool_calls"}, turn=2)
    assert [each.status for each in (*bare.results, whole.results[0])] == ["rejected", "succeeded", "succeeded"]
    assert "may have been cut off" in replies(bare)[0]["error"]["message"]


def test_any_cost_reaches_the_audit(pool):
    result = pool.planner.call("costly", timeout=60)
    assert result.cost == pytest.approx(1.8e13)
    pool.cli("recorder", "--once")
    assert {action.status for action in pool.ops.recorded(Filter(tool="costly"))} == {"succeeded"}


@pytest.mark.parametrize(
    ("tool", "arguments", "kept"),
    [
        ("book", {"odd": "object"}, {"booking": 7, "legs": [{"seat": "1A", "raw": None}], "log": "x" * 9}),
        ("book", {"odd": "text"}, {"booking": 7, "legs": [{"seat": "1A", "raw": None}], "log": "x" * 9}),
        ("opaque", {}, None),
    ],
)
def test_a_write_keeps_what_it_can_of_its_output_and_its_undo_gets_no_more(pool, tool, arguments, kept):
    run = pool.planner.run(f"{tool} {arguments}")
    turn = run.execute(chat((tool, codec.dumps(arguments))), turn=1)
    (result,) = turn.results
    assert result.ok and result.output_lost and (kept is None or result.output == kept)
    assert "Do not repeat" in replies(turn)[0]["warning"]
    with pytest.raises(OutputLost):
        result.unwrap()
    assert run.undo(timeout=60)[0].ok
    assert pool.effects("undone")[-1]["output"] == kept


@pytest.mark.parametrize("most", [60, 100, 1000])
def test_of_an_output_that_is_too_large_the_small_parts_are_kept(most):
    cycle = []
    cycle += [cycle, cycle]
    text = salvaged({"log": "x" * 5000, "rows": ["é"] * 5000, "id": 7, "c": cycle}, most)
    kept = codec.loads(text)
    assert len(text.encode()) <= most
    assert (kept["id"], kept["log"], kept["c"]) == (7, None, None) and len(kept["rows"] or ()) >= (most - 60) // 5


def test_a_deploy_changes_nothing_that_was_approved_and_asks_about_what_it_must(pool):
    calls = {"pay": {}, "wire": {}, "drop": {"env": "PROD"}}
    for tool in calls:
        pool.ops.pause(tool)
    pay, wire, drop = (pool.planner.submit(*call) for call in calls.items())
    wait_for(lambda: "judged" in pool.ops.show(drop.id)._state)
    for handle in (pay, wire):
        pool.ops.approve(handle.id, request=request_of(handle))
    assert pool.ops.show(pay.id).arguments == {"currency": "USD"}

    assert pool.old.stop() == 0
    pool.worker(TOOLS, env={"DEPLOYED": "1"})
    for tool in calls:
        pool.ops.resume(tool)

    assert pay.result(60).output == "USD"
    assert (request_of(wire), request_of(drop)) == (2, 1)
    pool.ops.approve(wire.id, request=2)
    assert wire.result(60).output == len("offshore")
