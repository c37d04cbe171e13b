"""Users' accounts and confirmations as a plain program. The main model has no users, so this one stands apart."""

from dataclasses import dataclass

from ..releases import APPROVAL_LAPSE
from .action import OPEN


@dataclass(eq=False)
class UsersCall:
    id: str
    owner: tuple  # tenant and user
    status: str
    since: int  # when its wait for the user began
    is_held: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Stored:
    sealed: str
    given: str  # what the user gave, from which refreshes have made it


class Accounts:
    def __init__(self, now):
        self.now, self.calls = now, {}
        self.stored, self.links, self.locks = {}, {}, {}  # by owner

    def submit(self, call_id, owner, confirms):
        self.calls[call_id] = UsersCall(call_id, owner, "awaiting_approval" if confirms else "queued", self.now)

    def may_start(self):
        return [call for call in self.calls.values() if call.status == "queued" and not call.is_held]

    def lacks(self, call, seen, link):
        """A worker that saw `seen` has found the call unable to run. It waits, unless that is out of date."""
        stored = self.stored.get(call.owner)
        has_connected = stored and stored.given != (seen and seen.given)
        call.status, call.since, call.link = "queued", self.now, link
        call.is_held = not has_connected and link in (None, self.links.get(call.owner))

    def connect(self, owner, sealed):
        self.stored[owner] = Stored(sealed, sealed)
        self.start_over(owner)

    def disconnect(self, owner):
        self.stored.pop(owner, None)
        self.start_over(owner)

    def start_over(self, owner, declined=False):
        self.links.pop(owner, None)
        for call in self.calls.values():
            if call.owner == owner and call.is_held:
                call.status, call.is_held = "rejected" if declined else "queued", False

    def lock(self, owner, seen, token):
        is_free = self.stored.get(owner) == seen and owner not in self.locks
        if is_free:
            self.locks[owner] = token
        return is_free

    def unlock(self, owner, seen, token, sealed, revoked):
        """A refresh counts only if nothing has replaced or deleted the credential meanwhile."""
        if self.locks.get(owner) == token:
            del self.locks[owner]
        if self.stored.get(owner) == seen and sealed:
            self.stored[owner] = Stored(sealed, seen.given)
        elif self.stored.get(owner) == seen and revoked:
            del self.stored[owner]

    def decide(self, call, asker, verdict):
        counts = asker == call.owner and call.status == "awaiting_approval"
        if counts:
            call.status = "queued" if verdict == "approve" else "rejected"
        return counts

    def cancel(self, call):
        if call.status in OPEN:
            call.status, call.is_held = "cancelled", False

    def lapse(self):
        for call in self.calls.values():
            if (call.is_held or call.status == "awaiting_approval") and self.now >= call.since + APPROVAL_LAPSE:
                call.status, call.is_held = "expired", False
