"""An action's record, as the ledger stores it. Times are milliseconds, and cost is in millionths.

This is the one declaration for Lua and Python. Redis holds each field under its short code, and the
library refuses to store a field that is not declared. A field may be added; a code is never reused.
"""

from typing import Annotated, Any, Literal, Required, TypedDict, get_args, get_type_hints

from planner_client.core.refs import Ref
from planner_client.core.wire import Fault, RunSpec, StatusName, Use
from planner_client.judging.catalog import Effect

from .record_parts import Callbacks, Hold, Lineage, Question, Refusals, Ruling, Seal, Signed, Told


class Record(TypedDict, total=False):
    id: Required[str]
    """It is in the key's name, and so has no code."""

    # The call.
    tool: Required[Annotated[str, "t"]]
    """The tool that was asked for."""
    planner: Required[Annotated[str, "p"]]
    """Who asked."""
    tenant: Annotated[str, "te"]
    """For which customer or account."""
    user: Annotated[str, "ur"]
    """For which person of that tenant."""
    subjects: Annotated[list[str], "su"]
    """What it is about, for searches."""
    priority: Annotated[int, "pr"]
    """Higher goes first."""
    run_id: Annotated[str, "ri"]
    """The id of its run."""
    run: Annotated[str, "ru"]
    """The ref of the run that it is charged to."""
    ancestors: Annotated[list[str], "an"]
    """That run's ancestors, nearest first."""
    acts_in: Annotated[list[str], "aI"]
    """For the inner calls of a callback or a reconcile: its call's run, and then that run's ancestors."""
    waiter: Annotated[str, "wa"]
    """The client that submitted it, until that has been sent the result."""
    internal: Annotated[bool, "in"]
    """The pool made it as a follow-up, so no policy or budget applies."""
    reconciles: Annotated[str, "rc"]
    """The `unknown` write that it asks about."""
    undoes: Annotated[str, "un"]
    """The write that it undoes."""
    undone_by: Annotated[str, "ub"]
    """The action that undoes it."""
    parent: Annotated[str, "pa"]
    """The action whose tool made this call."""
    awaited: Annotated[bool, "aw"]
    """That tool waits for it."""
    borrows: Annotated[dict[str, str], "bo"]
    """By gate, the outer call whose share of concurrency it runs under."""
    express: Annotated[bool, "xp"]
    """It waits in no lane, since an outer call could hold that up."""
    has_inner: Annotated[bool, "hi"]
    """Its tool has made calls, which it keeps."""
    lineage: Annotated[Lineage, "lv"]
    """Fixed when its tool first makes a call, or inherited from the call whose work it takes up."""
    writes: Annotated[list[str], "wr"]
    """The inner calls other than reads that it has made, joined or inherited."""
    more_writes: Annotated[bool, "mr"]
    """There were too many to list."""
    outers: Annotated[list[str], "ou"]
    """The latest outer calls, beside its parent, that count it among their writes."""
    partial: Annotated[bool, "pt"]
    """It did not succeed, but one of its inner writes may have taken effect."""
    reversed: Annotated[bool, "rv"]
    """One of its inner writes has been undone."""
    resumes: Annotated[str, "rm"]
    """The partial or reversed call whose work it takes up."""
    cleanup: Annotated[bool, "cu"]
    """It is an inner call of an undo, a callback or a reconcile, which no cancelled run or spent budget stops."""
    from_model: Annotated[bool, "fm"]
    """A model made it outside any run, so it joins an unsettled write as a run's call would."""
    recalled: Annotated[bool, "rl"]
    """It came back from the audit, and nothing has joined it since."""
    relied_on: Annotated[dict[str, bool], "ry"]
    """The other runs and planners that have joined it, for whose sake its own run may not undo it."""
    lost_worker: Annotated[str, "lw"]
    """That write's worker, if it was given up without a word."""

    # What it was judged by, and what followed from that.
    revision: Annotated[str, "r"]
    """Of the schema that its arguments were checked against."""
    terms: Annotated[str, "tm"]
    """A digest of the tool's terms when it was last judged."""
    reviewed_for: Annotated[str, "rf"]
    """The terms of a worker that differs from the catalog, by which it was also judged."""
    other_terms: Annotated[str, "ot"]
    """The terms of other live releases, by whose approval rules it was also judged."""
    unjudged: Annotated[dict[str, Any], "uj"]
    """It has no tool's key, cost or approval until a worker has worked out its values. See unjudged.lua."""
    judged: Annotated[Seal, "ju"]
    """The values that a worker has judged it by."""
    reviews: Annotated[dict[str, int], "rw"]
    """{round, faults}: how many verdicts workers have given, and how many of the latest were a validator's crash."""
    same_as: Annotated[str, "sm"]
    """The action that it was found to be a repeat of, after it had been accepted."""
    uses: Annotated[dict[str, Use], "us"]
    """Its key and weight under the limits that have them."""
    lane: Annotated[str, "ln"]
    """The part of its lane's name that its tenant and limit keys make."""
    circuit: Annotated[str, "ci"]
    """Its key under `breaker_per`."""
    cost: Annotated[int, "co"]
    """Declared, or reported by the tool."""
    cost_reported: Annotated[bool, "cr"]
    """`cost` is no longer the declared one."""
    accounts: Annotated[dict[str, int], "ac"]
    """The planners' budgets that it was charged to, each with the end of its period."""
    fallback: Annotated[dict[str, Any], "fb"]
    """The tool that it may fall back to, with its revision, terms, keys, cost and place there."""
    via: Annotated[str, "vi"]
    """The tool that it has fallen back to."""
    via_key: Annotated[str, "vk"]
    """The digest of that tool's key, which it holds beside its own."""
    via_cost: Annotated[int, "vc"]
    """That tool's declared cost, as part of `cost`; 0 once the tool has reported the true one."""

    # Rules. See features/rulings.lua and runs/past.lua.
    ruled: Annotated[str, "rj"]
    """The version of the rules that it was put to."""
    rulings: Annotated[list[Ruling], "rg"]
    """Those that it has not passed."""
    amounts: Annotated[dict[str, str], "ao"]
    """What it adds to each of its run's totals, in millionths; -1 where that is unknown."""
    counted: Annotated[str, "ct"]
    """How far its run's past counts it."""
    via_counted: Annotated[bool, "vn"]
    """That goes for its fallback too."""
    untrusted: Annotated[str, "ut"]
    """The untrusted tool whose text one of its inner calls has brought it."""
    shares: Annotated[list[str], "sz"]
    """The open calls that its inner calls have joined."""

    # Keys.
    key: Annotated[str, "k"]
    """The caller's key, as given."""
    caller_key: Annotated[str, "c"]
    """Its digest, if this action took it."""
    tool_key: Annotated[str, "tk"]
    """The digest of the tool's key."""
    cached: Annotated[int, "ch"]
    """The tool's key stands for a cached read, which is good for this long."""
    read_shared: Annotated[bool, "rd"]
    """Another call joined that read before it had ended."""
    key_from: Annotated[str, "kf"]
    """The action in doubt that lent it the tool's key."""
    fingerprint: Annotated[str, "f"]
    """A digest of its arguments."""
    sent_as: Annotated[str, "fs"]
    """The same without the defaults that it has from an earlier call, if it has any."""
    changed_to: Annotated[str, "fc"]
    """The same of the arguments that an approver has given it."""
    idempotency_key: Annotated[str, "i"]
    """What the provider is shown. Without it, the id is."""

    # Where it stands.
    status: Required[Annotated[StatusName, "s"]]
    """Absent only from the `submitted` event of a call that is rejected at once."""
    order: Required[Annotated[int, "o"]]
    """Its place among all submits."""
    hold: Annotated[Hold, "h"]
    """Why it waits outside any lane."""
    error: Annotated[Fault, "er"]
    """Why it ended badly; while it is retried, why the last attempt did."""
    submitted_at: Required[Annotated[int, "b"]]
    """When it was accepted or rejected."""
    start_at: Annotated[int, "sa"]
    """When it may start."""
    dated: Annotated[bool, "dd"]
    """That is a date that the caller gave, and not the end of a delay."""
    lines: Annotated[list[str], "li"]
    """The ordered lines that it has a place in, as "<limit>|<key>"."""
    sublines: Annotated[dict[str, Literal["own", "behind"]], "sl"]
    """Where it stands among the inner calls that borrow a place in one of those."""
    lent_till: Annotated[dict[str, int], "lt"]
    """By line, the `order` of the latest inner call that has borrowed its place."""
    deferred: Annotated[dict[str, int], "df"]
    """Its tool has started work that ends elsewhere: {till, poll, cancellable}."""
    completed: Annotated[str, "cp"]
    """The token of the completion that counts."""
    expires_at: Annotated[int, "ex"]
    """When it must have started by."""
    first_started_at: Annotated[int, "g"]
    """When its first attempt was claimed."""
    ended_at: Annotated[int, "e"]
    """When it came to an end."""
    amended_at: Annotated[int, "am"]
    """When that end was changed."""

    # Waits for other calls.
    follows: Annotated[dict[str, Any], "fw"]
    """The calls whose changes it hears of: {seen, interest}. See features/awaiting.lua."""
    followed: Annotated[str, "fo"]
    """Another action follows it, and was last told of this standing."""

    # A program: see features/programs.lua.
    program: Annotated[bool, "pg"]
    """It runs one, and so changes nothing but through its inner calls."""
    steps: Annotated[int, "ns"]
    """How many it has recorded."""
    clock: Annotated[int, "ck"]
    """The time that it sees, if it takes up another's work. Otherwise that is `first_started_at`."""
    of_program: Annotated[bool, "op"]
    """Its parent is a program, and it may not start once that has stopped."""

    # A step action, which has a planner's process go on with a run.
    step_of: Annotated[str, "so"]
    """That run's ref."""
    limits: Annotated[list[str], "lm"]
    """Those of the request to a model that it waits to make, or is making."""
    permit: Annotated[str, "pm"]
    """Names the request for which it has passed them."""
    waits_in_place: Annotated[bool, "ip"]
    """It waits for them under its lease, and not in a lane."""

    # Attempts.
    attempts: Required[Annotated[int, "a"]]
    """How many count toward `max_attempts`."""
    earlier_attempts: Annotated[int, "ea"]
    """How many of them came before it fell back."""
    interrupted: Annotated[bool, "it"]
    """An attempt ran that does not count."""
    started_at: Annotated[int, "d"]
    """When the latest was claimed."""
    worker: Annotated[str, "w"]
    """Who claimed it."""
    effect: Annotated[Effect, "x"]
    """The effect that it was claimed with."""
    lease: Annotated[str, "l"]
    """Its lease, for as long as it may still report."""
    over_at: Annotated[int, "ov"]
    """Since when the attempt of an `unknown` write is taken to run no more."""
    start_by: Annotated[int, "sb"]
    """When a rate-limited attempt must have reached its provider by."""
    logged: Annotated[dict[str, int], "lg"]
    """Its entry in each rate limit's log."""
    doubt: Annotated[bool, "do"]
    """An attempt of a repeatable tool may have taken effect."""
    losses: Annotated[int, "lo"]
    """How many workers were lost under it."""
    suspect: Annotated[bool, "sp"]
    """It may be what kills them, so it runs apart from others like it."""

    # Its user.
    refusals: Annotated[Refusals, "rz"]
    """Its provider has answered 401."""
    connects: Annotated[str, "cn"]
    """The link that it finishes connecting an account with."""
    prompt: Annotated[str, "pq"]
    """The inner call whose prompt it shows: see prompts.lua."""
    shown_by: Annotated[dict[str, bool], "po"]
    """The outer calls that know that it has a prompt, by their ids."""
    joined_within: Annotated[list[str], "jw"]
    """The latest outer calls of its own user that have joined it while it was open."""

    # Webhooks: see features/webhooks.lua and end_notices.lua.
    callbacks: Annotated[Callbacks, "cb"]
    """Those that have come for it."""
    callback_of: Annotated[str, "cf"]
    """The call whose callback it judges."""
    told: Annotated[Told, "td"]
    """The notices of its end."""
    end_of: Annotated[str, "eo"]
    """The call whose end it tells of."""
    set_off_by: Annotated[dict[str, bool], "sy"]
    """The `on_end` functions that it stems from, which are not told of its end."""
    behind: Annotated[str, "bh"]
    """The action that it waits for, in the hold of that name."""

    # People.
    asked: Annotated[int, "as"]
    """How often it has awaited approval."""
    asked_within: Annotated[int, "aq"]
    """How many of those were requests of its inner calls, since its own last one."""
    approval: Annotated[Signed, "ap"]
    """The answer to the latest of those."""
    question: Annotated[Question, "qu"]
    """The latest of those, if the tool itself asked."""
    granted: Annotated[dict[str, bool], "gr"]
    """What has been approved: "rule" for the tool's `approval`, and the digests of its questions."""
    changed: Annotated[str, "cg"]
    """The arguments that an approver changed, as masked JSON."""
    cancel: Annotated[Signed, "ca"]
    """Who cancelled it. A running action goes on until its attempt ends."""
    resolution: Annotated[Signed, "rs"]
    """Who changed its end."""
    decided: Annotated[str, "de"]
    """The token of the latest decision, which tells a request that is sent again."""
    dismissal: Annotated[Signed, "di"]
    """Who said that this failure needs nobody."""
    erasure: Annotated[Signed, "es"]
    """Who erased it."""
    replay: Annotated[Signed, "rp"]
    """Who asked for this replay."""
    replay_of: Annotated[str, "ro"]
    """The action that it replays."""
    replayed_by: Annotated[str, "rb"]
    """The action that replays it."""

    # What else Redis holds for it.
    pins: Annotated[int, "pi"]
    """How many runs keep it."""
    joined: Annotated[bool, "jo"]
    """It has a list of the keys and runs that came later."""
    watched: Annotated[bool, "wt"]
    """It has a set of further clients that wait for it."""
    memory_lost: Annotated[bool, "ml"]
    """Its changes to its run's memory could not be saved."""
    spilled: Annotated[bool, "pl"]
    """It has a hash of payloads."""
    report_at: Annotated[str, "ra"]
    """The field there of the latest attempt's traceback and logs."""
    files: Annotated[bool, "fi"]
    """It keeps files."""
    sharers: Annotated[list[str], "sh"]
    """Other planners that have joined it, and may read the files of its output."""
    output_lost: Annotated[Literal["part", "all"], "ol"]
    """How much of what its tool returned could not be kept. For all of it, the output is a notice."""
    waited: Annotated[bool, "wd"]
    """An inner call that it waited for has waited for a person, a time or a webhook."""
    outstanding: Annotated[bool, "os"]
    """It has ended, and is kept until somebody settles or finishes it. See outstanding.lua."""
    voided: Annotated[bool, "vd"]
    """It was undone, by its own undo or an outer call's, so its keys are not remembered."""
    remembered: Annotated[int, "rr"]
    """It is only the stub of an action that has gone, and a key led to it at this time. See remembered.lua."""
    purged: Annotated[bool, "pu"]
    """Its payloads were freed early."""


def _code(hint: Any) -> str | None:
    parts = get_args(hint)
    return _code(parts[0]) if len(parts) == 1 else parts[1] if parts else None


CODES = {name: code for name, hint in get_type_hints(Record, include_extras=True).items() if (code := _code(hint))}
_NAMES = {code: name for name, code in CODES.items()}


def unpack(action_id: str, packed: dict[str, Any]) -> Record:
    """The fields of a later release keep their codes."""
    record: Any = {_NAMES.get(code, code): value for code, value in packed.items()}
    record["id"] = action_id
    return record  # type: ignore[no-any-return]


def tool_of(action: Record) -> str:
    """The tool that runs it: its fallback, once it has fallen back."""
    return action.get("via") or action["tool"]


def lineage_of(action: Record) -> Lineage:
    """`inner.lineage_of` in inner.lua agrees."""
    return action.get("lineage") or Lineage(key=action.get("idempotency_key", action["id"]), planner=action["planner"])


def run_specs(action: Record) -> list[RunSpec] | None:
    """The action's run and its ancestors, root first. The ledger has their rules."""
    refs = [action["run"], *action.get("ancestors", ())] if "run" in action else []
    return [Ref.read(ref).spec for ref in reversed(refs)] or None


def inner_run_specs(action: Record) -> list[RunSpec] | None:
    """The same for the calls that its tool makes."""
    return [Ref.read(ref).spec for ref in reversed(action.get("acts_in", []))] or run_specs(action)


def declared(state: dict[str, Any]) -> dict[str, Any]:
    """The fields that this release declares. The audit's rows may have others, which the ledger would refuse."""
    return {name: value for name, value in state.items() if name in CODES or name == "id"}
