"""One client's way to the pool, which all of its runs and handles share."""

from itertools import groupby

from ._handle import Asker, Handle, Tracking
from ._inbox import Inbox
from ._link import Link
from .core.batcher import Batcher
from .core.codec import clean
from .core.errors import ConfigError, PoolError
from .core.tracing import current_trace
from .core.wire import CancelAnswer, RunSpec
from .judging.catalog import ToolSpec
from .judging.submission import Submission
from .ledger import operations
from .redis.store import Store
from .submitting.offers import Offers
from .submitting.submitter import Submitter


class Connection:
    """Sends submits and cancels, and makes the handles that follow their actions."""

    def __init__(self, store: Store, planner: str) -> None:
        self.store, self.planner, self._asker = store, planner, Asker(planner)
        self.submitter, self.inbox = Submitter(store), Inbox(store)
        self.link = Link(store, self.inbox)
        self._cancels, self._offers = Batcher(self._send_cancels), Offers(store, self.submitter)
        self._tracking = Tracking(self.inbox, self.submitter.files, self._cancel)
        self._closed = False

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for part in (self.submitter, self._cancels, self._offers, self.link, self.inbox, self.store):
            await part.close()

    def handle(self, action_id: str, asker: Asker | None = None) -> Handle:
        """A handle on an action. It cancels in the name of `asker`, by default the client's own planner."""
        if not isinstance(action_id, str):  # it would spoil the request that it shares with other handles
            raise ConfigError(f"An action's id is text, not {type(action_id).__name__}.")
        return Handle(self._tracking, clean(action_id, 200), asker or self._asker)

    async def send(self, submission: Submission) -> Handle:
        if self._closed:
            raise PoolError("The client is closed.")
        submission.waiter, submission.trace = self.inbox.name, current_trace()
        # Expected before it is sent, because the result may overtake the reply.
        expected = self.inbox.expect(submission.id, signed_up=True)
        try:
            view = await self.submitter.submit(submission)
        except BaseException:
            self.inbox.forget(submission.id)
            raise
        if view is None or not (view.get("duplicate") or "ended_at" in view["action"]):
            own = self._asker if submission.planner == self.planner else Asker(submission.planner)
            return Handle(self._tracking, submission.id, own, expected=expected)
        self.inbox.forget(submission.id)
        asker = Asker(submission.planner, submission.call.user, submission.runs[-1]["id"] if submission.runs else None)
        return Handle(self._tracking, view["action"]["id"], asker, view=view)

    async def offered(self, planner: str, runs: list[RunSpec] | None) -> list[ToolSpec]:
        """The tools that the planner may call, within those runs."""
        return await self._offers.tools(planner, runs)

    async def _cancel(self, action_id: str, planner: str, reason: str | None) -> CancelAnswer:
        return await self._cancels.add((planner, reason and clean(reason, 1000), action_id))

    async def _send_cancels(self, cancels: list[tuple[str, str | None, str]]) -> list[CancelAnswer]:
        answers = []
        for (planner, reason), alike in groupby(cancels, lambda cancel: cancel[:2]):
            ids = [cancel[2] for cancel in alike]
            answers += await operations.cancel(self.store, ids, planner=planner, by=planner, reason=reason)
        return answers
