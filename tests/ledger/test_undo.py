"""No write is undone twice, or while another run relies on it."""

from .nesting import call_within, start

TRIP, OTHER = [{"planner": "agent", "id": "trip"}], [{"planner": "agent", "id": "other"}]
UNDOABLE = {"effect": "write", "undo": lambda ctx, arguments, output: None}
KEYED = {**UNDOABLE, "key": "{account}"}


def undo(pool, runs=TRIP):
    """By write, its undo's id or the code of what stands against one."""
    return {each["id"]: each.get("undo") or each["error"]["code"] for each in pool.undo(runs)}


def nest(pool, *tools, **options):
    """The ids of a call of `outer` and of its inner calls, which have all succeeded."""
    outer = pool.add("outer", runs=TRIP)
    lease = start(pool, outer)
    inner = [call_within(pool, outer, tool, **options) for tool in tools]
    pool.work()
    pool.finish(outer, lease, "returned")
    return outer, *inner


def test_an_outer_call_is_not_undone_while_another_run_relies_on_its_inner_write(simulate):
    pool = simulate(outer=UNDOABLE, book=KEYED)
    outer, inner = nest(pool, "book")
    assert pool.add("book", runs=OTHER) == inner
    assert undo(pool) == {outer: "shared", inner: "shared"}
    start(pool)
    undo(pool, OTHER)
    assert undo(pool) == {outer: f"{outer}-u", inner: f"{outer}-u"}
    start(pool, f"{outer}-u")


def test_an_inner_write_is_not_undone_while_another_run_relies_on_its_outer_call(simulate):
    pool = simulate(outer={"effect": "write", "key": "{account}"}, book=UNDOABLE)
    outer, inner = nest(pool, "book")
    assert pool.add("outer", runs=OTHER) == outer
    assert undo(pool)[inner] == "shared"
    start(pool)


def test_a_run_is_undone_though_its_own_sub_run_relies_on_the_write(simulate):
    pool = simulate(book=KEYED)
    first, second = ([*TRIP, {"planner": "agent", "id": name}] for name in ("first", "second"))
    write = pool.add("book", runs=first)
    pool.work()
    assert pool.add("book", runs=second) == write
    assert undo(pool, first) == {write: "shared"}
    assert undo(pool) == {write: f"{write}-u"}


def test_an_outer_call_is_not_undone_as_a_whole_once_a_part_of_it_was(simulate):
    pool = simulate(outer=UNDOABLE, book=KEYED)
    write = pool.add("book", runs=TRIP)
    pool.work()
    outer = pool.add("outer", runs=TRIP)
    lease = start(pool, outer)
    assert call_within(pool, outer, "book") == write
    pool.finish(outer, lease, "crashed")
    pool.replay(outer, allow_unknown=True)
    pool.work("refused")
    assert undo(pool)[write] == f"{write}-u"
    pool.work()
    pool.decide(outer, "succeeded")
    assert undo(pool) == {write: f"{write}-u", outer: "no_undo"}
    start(pool)


def test_a_failed_undo_is_not_replayed_once_another_run_relies_on_the_write(simulate):
    pool = simulate(book=KEYED)
    write = pool.add("book", runs=TRIP)
    pool.work()
    undo(pool)
    pool.work("refused")
    assert pool.add("book", runs=OTHER) == write
    assert "relies on it" in str(pool.replay_undo(f"{write}-u", "again"))
    start(pool)


def test_an_inner_write_that_is_made_again_after_its_undo_shows_the_provider_a_new_key(simulate):
    pool = simulate(outer={"effect": "write", "key": "{account}"}, send=UNDOABLE)
    _, first = nest(pool, "send", key="same")
    undo(pool)
    pool.work()
    _, second = nest(pool, "send", key="same")
    assert pool.state(first)["idempotency_key"] != pool.state(second)["idempotency_key"]


def test_a_sub_run_of_another_parent_cannot_be_reached_to_call_or_undo(simulate):
    pool, errand = simulate(book=UNDOABLE), {"planner": "agent", "id": "errand"}
    write = pool.add("book", runs=[*TRIP, errand])
    pool.work()
    assert pool.submit("book", runs=[*OTHER, errand])["action"]["error"]["code"] == "forbidden"
    assert pool.store.send("undo", {"runs": [*OTHER, errand], "ids": [write]})["error"]["code"] == "forbidden"
    start(pool)


def test_an_undo_that_covers_an_inner_write_frees_its_key_and_no_later_ones(simulate):
    pool = simulate(outer=UNDOABLE, book={"effect": "write", "key": "{account}"})
    outer = pool.add("outer", runs=TRIP)
    lease = start(pool, outer)
    covered = call_within(pool, outer, "book")
    pool.work()
    later = call_within(pool, outer, "book", {"account": "later"}, awaited=False, delay=60)
    pool.finish(outer, lease, "returned")
    assert undo(pool)[outer] == f"{outer}-u"
    pool.work()
    pool.pass_time(60_000)
    pool.work()
    assert pool.add("book") != covered and pool.add("book", {"account": "later"}) == later


def test_a_second_try_makes_again_what_was_undone_two_calls_deep_and_nothing_else(simulate):
    write = {"effect": "write"}
    pool, made = simulate(outer={**write, "key": "{account}"}, middle=write, book=UNDOABLE, send=write), []
    for _ in range(2):
        outer = pool.add("outer", runs=TRIP)
        lease = start(pool, outer)
        middle = call_within(pool, outer, "middle", key="middle")
        its_lease = start(pool, middle)
        made.append([call_within(pool, middle, tool, key=tool) for tool in ("book", "send")])
        pool.work()
        pool.finish(middle, its_lease, "returned")
        pool.finish(outer, lease, "returned")
        undo(pool)
        pool.work()
    assert [first == second for first, second in zip(*made, strict=True)] == [False, True]
