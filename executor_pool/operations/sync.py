"""`Operator`, made blocking."""

from planner_client._blocking import Blocking, Closing, Portal, blocking

from .operator import Operator


class SyncOperator(Blocking[Operator], Closing):
    """`Operator` for code that is not async. Threads may share it."""

    status = blocking(Operator.status)
    """The pool as it is now: its workers, its tools with their backlogs, and its limits."""
    show = blocking(Operator.show)
    """One action, from Redis or else from the audit. One that awaits approval is not abridged."""
    wait = blocking(Operator.wait)
    """Waits for an action to end, and returns it."""
    actions = blocking(Operator.actions)
    """The newest matches in Redis and the audit. `fields` are a `Filter`'s.

    Only those that await approval come with their arguments, and none with its output.
    """
    select = blocking(Operator.select)
    """The ids of all matches in Redis and the audit, oldest first."""
    failures = blocking(Operator.failures)
    """What is failed or unknown and not replayed or dismissed, by tool and cause, with the largest group first."""
    recorded = blocking(Operator.recorded)
    """The newest matches in the audit alone."""
    history = blocking(Operator.history)
    """The action's events and attempts so far recorded, in order."""
    run_summary = blocking(Operator.run_summary)
    """Sums up a run and its sub-runs from the audit. `planner` and `tenant` tell apart runs of the same id."""
    recorded_trace = blocking(Operator.recorded_trace)
    """What the audit has kept of a run's trace, also after Redis has forgotten the run."""
    usage = blocking(Operator.usage)
    """Calls, tokens and cost from the audit, by any of tenant, user, planner, tool and day, the dearest first."""
    commands = blocking(Operator.commands)
    """Operators' commands on tools, limits and the policy, newest first."""
    gaps = blocking(Operator.gaps)
    """Where events may be missing from the audit, oldest first."""
    audit_status = blocking(Operator.audit_status)
    """Whether a recorder is at work, how far behind it is, and the gaps, with one that it has yet to record."""
    detach_audit = blocking(Operator.detach_audit)
    """Has the pool go on without its audit, until a recorder runs again. False if it had none."""
    export = blocking(Operator.export)
    """Writes the audit's matches, oldest first, and returns how many. For CSV, open the file with newline=""."""
    prune = blocking(Operator.prune)
    """Deletes from the audit what last changed before this Unix time. Returns how many actions that was."""
    replay = blocking(Operator.replay)
    """Runs an action that did not succeed again, and returns the replay. An action is replayed only once.

    Raises `Refused` if `arguments` are given, and an earlier replay had others.
    """
    replay_many = blocking(Operator.replay_many)
    """Replays actions, by ids or by a filter, which by default means failed and unknown. `arguments` needs one id.

    With `skip_repeats`, which is the default for a filter, a write is skipped if the same call has since been made
    again, and of a run's identical failures only the last is replayed.
    """
    cancel_many = blocking(Operator.cancel_many)
    """Cancels actions, by ids or by a filter. A filter without a status means all that have not ended."""
    resolve_many = blocking(Operator.resolve_many)
    """Records what really happened to writes. A filter without a status means unknown, and not replayed."""
    dismiss_many = blocking(Operator.dismiss_many)
    """Takes failed actions out of `failures`, and out of replays by filter. A replay by id still works."""
    purge = blocking(Operator.purge)
    """Frees Redis of ended actions, whose keys still guard. A filter that runs can meet frees ended runs too."""
    erase = blocking(Operator.erase)
    """Removes what every store holds of a subject, a user, a tenant or a run. Repeat it while any is `left`."""
    schedules = blocking(Operator.schedules)
    """The schedules that the pool holds."""
    unschedule = blocking(Operator.unschedule)
    """Drops a schedule; `planner` and `tenant` say whose. One that a registry declares comes back with a worker."""
    cancel = blocking(Operator.cancel)
    """Cancels an action that has not ended, and returns it as it then stands. A running one is asked to stop."""
    resolve = blocking(Operator.resolve)
    """Records what really happened to an `unknown` write."""
    approve = blocking(Operator.approve)
    """Grants one of a call's requests for approval, and returns the call as it was approved.

    `request` is the number of the request that was seen. `arguments` replace those of the same names, and the
    call is checked again like a new one. Raises `Refused` if that request is not open, or if `by` lacks its role.
    """
    deny = blocking(Operator.deny)
    """Refuses one of a call's requests for approval, as `approve` grants one. The reason goes to the model."""
    pause = blocking(Operator.pause)
    """Starts no more calls of a tool. They are still accepted, and wait."""
    resume = blocking(Operator.resume)
    """Lets a paused tool's calls start again."""
    retire = blocking(Operator.retire)
    """Takes a tool out of the catalog and ends its waiting calls. A worker that starts with it brings it back."""
    set_limit = blocking(Operator.set_limit)
    """Overrides a named limit, or a tool's own, until `reset_limit`. `rate=[]` and `concurrency=0` lift one."""
    reset_limit = blocking(Operator.reset_limit)
    """Puts a limit back to the figures in the tools' code."""
    budgets = blocking(Operator.budgets)
    """These tenants' budgets with their spending; by default, of those that the policy or an operator names."""
    set_budget = blocking(Operator.set_budget)
    """Overrides these figures of a tenant's budget at once, until `reset_budget`. `math.inf` lifts one."""
    reset_budget = blocking(Operator.reset_budget)
    """Puts a tenant's budget back to the figures in the policy."""
    set_policy = blocking(Operator.set_policy)
    """Puts a policy file in force, or lifts the policy. Returns whether that changed anything."""
    try_policy = blocking(Operator.try_policy)
    """What a policy file would have denied, asked or logged of the calls in the audit. It changes nothing."""

    def __init__(
        self, url: str | None = None, *, namespace: str | None = None, database_url: str | None = None
    ) -> None:
        super().__init__(Operator(url, namespace=namespace, database_url=database_url), Portal())
