"""`SyncClient` and what it returns: the async classes, made blocking."""

from collections.abc import Iterable
from typing import Generic, TypeVar, Unpack

from ._blocking import Blocking, Closing, Portal, blocking, iterating
from ._caller import Caller
from ._client import Client, connection_of
from ._handle import Handle
from ._run import Run
from ._scope import RunOptions
from ._users import ForUsers
from .agent.agent import Agent
from .agent.serving import CONCURRENCY, GRACE_SECONDS, Server
from .agent.states import RunLister
from .agent.trace import OnTrace
from .core.calls import Arguments, CallOptions

AnyCaller = TypeVar("AnyCaller", Client, Run)


class SyncHandle(Blocking[Handle]):
    """`Handle` for code that is not async."""

    result = blocking(Handle.result)
    """Waits for the action to end. A wait that times out or is cancelled leaves the action alive."""
    state = blocking(Handle.state)
    """Where the action stands, and why it waits."""
    cancel = blocking(Handle.cancel)
    """Stops the action; False if it had already ended. `result` says how a running one came out.

    An action that belongs to another planner, user or run goes on, and only this handle stops waiting.
    """

    @property
    def id(self) -> str:
        """The action's id."""
        return self._inner.id

    @property
    def duplicate(self) -> bool:
        """The call joined an action that its key already led to."""
        return self._inner.duplicate


class _SyncCaller(Blocking[AnyCaller], Generic[AnyCaller]):
    call = blocking(Caller.call)
    """Submits a call and waits for its result, for at most `timeout` seconds if that is given."""
    call_many = iterating(Caller.call_many)
    """Yields each call's position and result as it ends. `timeout` applies to each call.

    `calls` is read as results come, so it may be endless. Leaving the loop early stops the
    waiting, not the actions already submitted.
    """
    read = blocking(Caller.read)
    """The bytes of a file, given its reference or its id.

    Raises `NotFound` unless the file is this planner's and, where the run or `tenant` names one, that tenant's.
    """
    stream = iterating(Caller.stream)
    """Like `read`, a few MiB at a time."""

    @property
    def planner(self) -> str:
        """The name of the planner that makes the calls."""
        return self._inner.planner

    def submit(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> SyncHandle:
        """Hands a call to the pool. Once this returns, the action will reach an end state."""
        return SyncHandle(self._portal.run(self._inner.submit(tool, arguments, **options)), self._portal)


class SyncRun(_SyncCaller[Run]):
    """`Run` for code that is not async. `SyncClient.run` makes one."""

    catalog = blocking(Run.catalog)
    """The tools that this run may call."""
    tools = blocking(Run.tools)
    """The run's tools as a provider takes them. `pager` adds `read_output`, to read on where an output was cut.

    `strict` has the provider hold the model to each schema that allows it. Past `max_tools`, which by default
    is the provider's limit, the model gets a search for tools in their place.
    """
    execute = blocking(Run.execute)
    """Executes the calls in a model's response or message. Executing the same `turn` again repeats nothing.

    After `timeout` seconds it returns with the calls that have not ended in `Turn.pending`. With
    `stop_on_failure` they run in order, and none runs after one that did not succeed.
    """
    start = blocking(Run.start)
    """Has the agent work on the goal until it stops. With the same goal again, it is `resume`."""
    resume = blocking(Run.resume)
    """Goes on from the last saved step. `message` answers the run's question, or is read at its next turn.

    A message with a `key` that the run has seen is not added again.
    """
    send = blocking(Run.send)
    """Stores a message for whichever process serves the agent of that name, and returns its event's cursor.

    It starts or continues the run, in any state but cancelled. One with a `key` that the run has seen is not
    added again. Without `agent`, the run keeps the one that it has. The calls that answer it are made for `user`.
    """
    heard = blocking(Run.heard)
    """Tells the rules what the user has said, where the loop is your own. Never give it a model's words."""
    interrupt = blocking(Run.interrupt)
    """Ends the turn that is under way, and cancels its calls. False if there is none.

    The text so far stays, the run stops with `Stop.INTERRUPTED`, and the next message goes on.
    """
    events = iterating(Run.events)
    """The run's events after that cursor, or all that are kept, and then each as it happens. It never ends."""
    wait = blocking(Run.wait)
    """Waits until every message so far has been read and the run has stopped. Raises `WaitTimeout`."""
    messages = blocking(Run.messages)
    """The conversation so far, with the text that is being written and the messages that are yet to be read."""
    state = blocking(Run.state)
    """Where the run's loop stands. Raises `NotFound` if none was started."""
    trace = iterating(Run.trace)
    """What the run's loop has done so far and, with `follow`, what it does until it stops."""
    memory = blocking(Run.memory)
    """What `remember` and the run's tools, through `ctx.memory`, have stored."""
    remember = blocking(Run.remember)
    """Stores JSON values in the run's memory. None forgets a name."""
    spent = blocking(Run.spent)
    """How much of its budget the run has used."""
    close = blocking(Run.close)
    """Says that the run is over: its outcomes and conversation are kept for one more day. A new call reopens it."""
    cancel = blocking(Run.cancel)
    """Cancels the actions of this run and its sub-runs, and refuses any further ones."""
    undo = blocking(Run.undo)
    """Undoes the succeeded writes of this run and its sub-runs by their tools' `undo` functions, the latest first.

    There is a result for each write. One that is not `ok` says why the write was not undone. The
    pool goes on if this process dies, and calling it again undoes nothing twice.
    """

    @property
    def id(self) -> str:
        """The run's id, which is unique within its planner."""
        return self._inner.id

    def child(self, run_id: str, *, planner: str | None = None, **options: Unpack[RunOptions]) -> "SyncRun":
        """A sub-run. It has at most this run's rights, and spends this run's budget too."""
        return SyncRun(self._inner.child(run_id, planner=planner, **options), self._portal)


class SyncClient(_SyncCaller[Client], Closing):
    """`Client` for code that is not async. Threads may share it, and it works beside a running loop."""

    wait_ready = blocking(Client.wait_ready)
    """Waits until Redis answers and a worker is up; with `tools`, until each of them is served."""
    catalog = blocking(Client.catalog)
    """The tools that this planner may call."""
    complete = blocking(Client.complete)
    """Finishes a call whose tool raised `Deferred`. With `error` it fails, which says that it had no effect.

    `token` is the tool's `ctx.completion_token`, or the job id that it gave to `Deferred`. Each tool and tenant
    has its own job ids, so name them. Returns False if the call had already been completed or had ended.
    """
    webhook = blocking(Client.webhook)
    """Hands a provider's request to the `webhook` function of a deferred call's tool, and waits for its answer.

    `token` is as for `complete`. Returns False if the call had been completed or had ended. Raises `Refused`
    if the function did not accept the request. After `WaitTimeout` the request is still judged.
    """
    schedule = blocking(Client.schedule)
    """Has the pool make this call at each time of the cron line, in place of the tenant's schedule of that name."""
    unschedule = blocking(Client.unschedule)
    """Drops the schedule of that name; False if there is none, or it is not `user`'s. Calls already made go on."""
    connect = blocking(ForUsers.connect)
    """Finishes connecting an account, given the URL that the provider sent the user back to. Returns its name.

    The calls that waited for it go on. Raises `Refused` if the link was made for somebody else, or if the user or
    the provider said no. The same URL may be given again, as when the page is reloaded.
    """
    set_credential = blocking(ForUsers.set_credential)
    """Stores the user's API key for an account, encrypted so that only workers can read it. Waiting calls go on."""
    disconnect = blocking(ForUsers.disconnect)
    """Deletes the user's credential for an account. False if there was none."""
    approve = blocking(ForUsers.approve)
    """Confirms a call whose tool has `approvers="user"`. `request` is the number of the request that was shown.

    Raises `NotFound` unless the call is this user's, and `Refused` if that request is not theirs to decide or open.
    """
    deny = blocking(ForUsers.deny)
    """Refuses such a call, as `approve` confirms one. The reason goes to the model."""
    runs = blocking(RunLister.runs)
    """The runs that have a loop, the latest first. With `ready`, those to resume, the oldest first."""
    follow_ready = iterating(RunLister.follow_ready)
    """Yields each run that is ready to resume, once for each time that it becomes so. It never ends."""

    def __init__(
        self, url: str | None = None, *, planner: str = "default", namespace: str | None = None, patience: float = 30
    ) -> None:
        super().__init__(Client(url, planner=planner, namespace=namespace, patience=patience), Portal())

    def serve(
        self,
        agents: Iterable[Agent],
        *,
        concurrency: int = CONCURRENCY,
        grace: float = GRACE_SECONDS,
        trace: OnTrace | None = None,
    ) -> None:
        """As `Client.serve`. Only the calling thread can hear SIGTERM, so that is set up here."""
        server = Server(connection_of(self._inner), agents, concurrency, grace, trace)
        with server.stopped_by_sigterm():
            self._portal.run(server.run())

    def handle(self, action_id: str) -> SyncHandle:
        """A handle on an action that any process submitted."""
        return SyncHandle(self._inner.handle(action_id), self._portal)

    def find(self, key: str, *, tenant: str | None = None, user: str | None = None) -> SyncHandle:
        """A handle on the action that this planner's idempotency key leads to. Raises `NotFound`."""
        return SyncHandle(self._portal.run(self._inner.find(key, tenant=tenant, user=user)), self._portal)

    def run(self, run_id: str, **options: Unpack[RunOptions]) -> SyncRun:
        """This planner's run of that id. Rights and budgets given for it earlier still hold."""
        return SyncRun(self._inner.run(run_id, **options), self._portal)
