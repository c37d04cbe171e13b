"""What becomes of a submitted call."""

from ..releases import CACHED_FOR
from .action import BUDGET_CALLS, CALLS_OF_ACME, OPEN, RUNS
from .inner_writes import above
from .undoing import is_reversed


class Admission:
    def may_replay(self, action, allow_unknown):
        is_unsafe = action.status == "unknown" or (action.doubt and self.release.effect(action.tool) == "write")
        return action.status not in (*OPEN, "succeeded") and (allow_unknown or not is_unsafe)

    def submit(self, new, barred=False):
        """Returns the action that answers the call: itself, or one that it joins. A `barred` one may only join.

        None if it is refused with nothing recorded.
        """
        original = new.replay_of
        if original and new.is_same_call(original):
            new.run_like(original)
        holder, conflict = self._by_caller_key(new)
        if holder:
            return self._join(holder, new)
        rejected = barred or conflict or new.order == "invalid" or self.is_forbidden(new)

        holder, rejected = (None, True) if rejected else self._by_tool_key(new)
        if holder and original and new.keyed_original.tool_key not in (None, new.tool_key):
            return None  # a correction that would only join another call
        if not (holder or rejected):
            holder = self._cached(new) or self.repeated(new)
            rejected = holder in new.outers
        if holder and not rejected:
            return self._join_another(holder, new)

        rejected = rejected or (self._is_over_budget(new) and not new.is_unjudged)
        self.record(new)
        if new.caller_key and not conflict and (not rejected or (new.run and not original)):
            self._hold(new.caller_key, new)
            new.took_key = True
        self.end(new, "rejected") if rejected else self._accept(new)
        return new

    def _by_caller_key(self, new):
        """The action to join, and whether the key is another call's."""
        holder = self.holder_of(new.caller_key)
        if not holder or self._frees_key(holder, new):
            return None, False
        spends_no_key = holder.status == "rejected" and not holder.replay_of
        is_inner_repeat = new.outer and not holder.replay_of
        if (holder.answers(new) or is_inner_repeat) and (not spends_no_key or new.run in holder.kept_by):
            return holder, False
        return None, not spends_no_key

    def _join_another(self, holder, new):
        """For a call that its own key has not led there."""
        self.take_over(new.replay_of, holder)
        if new.caller_key and holder.last_replay() is holder:
            self._hold(new.caller_key, holder)
        is_own = new.run and (new.run, new.user) == (holder.run, holder.user)
        holder.shared = holder.shared or bool(holder.cache_key and holder.status in OPEN and not is_own)
        return self._join(holder, new)

    def _is_over_budget(self, new):
        of_run = "root" in RUNS.get(new.run, ()) and self.spent("root") >= BUDGET_CALLS
        of_tenant = new.tenant == "acme" and len(self.charged_to_acme()) >= CALLS_OF_ACME
        return (of_run or of_tenant) and not new.cleans_up

    def _frees_key(self, holder, new):
        if holder is new.replay_of or self.reads_again(holder, new):
            return True
        if not new.outer or holder.outer is new.outer or holder.status != "succeeded":
            return False
        if holder.reversed and not (is_reversed(holder) or new.tool_key):
            new.resumes = holder
        return holder.reversed or is_reversed(holder)

    def _by_tool_key(self, new):
        """The action to join, and whether the call is rejected."""
        if holder := self.tool_keys.get(new.tool_key):
            self.expire(holder)
        if not (holder := self.tool_keys.get(new.tool_key)) or holder in new.outers:
            return None, bool(holder)
        if holder.partial:
            self.reassess(holder)
            if not (holder.partial or self.tool_keys.get(new.tool_key)):
                return None, False
        if holder.status == "succeeded" and is_reversed(holder):
            self.free_keys(holder)
            return None, False
        if holder.status == "succeeded" and holder.undone_by and holder.undone_by.status in (*OPEN, "unknown"):
            return None, True
        if not self._lends_key(holder, new):
            return (holder, False) if holder.answers(new, as_fallback=True) else (None, True)
        new.lender = holder
        if not (new.replay_of or new.judged_order):
            new.run_like(holder)
        return None, False

    def _accept(self, new):
        original, earlier = new.replay_of, new.resumes or new.lender
        if new.cache_key:
            self.cache[new.cache_key], new.is_cached = new, True
        if new.tool_key:
            self.tool_keys[new.tool_key] = new
        new.awaits_verdict = new.is_unjudged
        new.follows_doubt = bool(earlier or (original and original.may_have_taken_effect))
        new.status, new.terms = "queued", self.release.terms(new.tool)
        new.place = original.place if original and original.holds_line else 0 if new.start_at else new.number
        self._ask_if_needed(new)
        new.retry_at = new.start_at if new.status == "queued" and new.start_at > self.now else 0
        for each in filter(None, (original, earlier)):
            self.inherit(new, each)
        if new.outer:
            self.note_inner(new, new.outer)
        self.take_over(original, new)
        self.note_question(new)

    def _cached(self, new):
        if holder := self.cache.get(new.cache_key):
            self.expire(holder)
            may_wait = holder in new.outers or not self.cached_reads_ask  # the first is then rejected
            is_fresh = holder.status == "succeeded" and holder.ended_at + CACHED_FOR >= self.now
            return holder if (is_fresh or (holder.status in OPEN and may_wait)) and not holder.cancel else None
        return None

    def leave_cache(self, action):
        self.cache, action.is_cached = {key: held for key, held in self.cache.items() if held is not action}, False

    def note_question(self, action):
        """An approval is for one caller, so the cached reads that it is part of are shared no longer."""
        is_shared, read = False, action.status == "awaiting_approval" and action
        while read and read.status in OPEN:
            if read.is_cached:
                self.leave_cache(read)
                is_shared, self.cached_reads_ask = is_shared or read.shared, True
            read = read.outer
        if is_shared:
            self.refuse(action)

    def _lends_key(self, holder, new):
        if holder.status in OPEN:
            return False
        is_same = holder.is_same_call(new, as_fallback=True)
        if is_same and holder.status not in ("succeeded", "unknown") and self.release.effect(new.tool) != "write":
            return True
        if is_same and (holder.partial or holder.reversed) and not holder.bars_repeat:
            new.resumes = holder
            return True
        original = new.keyed_original
        return bool(original) and holder.status != "succeeded" and holder in (original, original.nearest_lender())

    def _ask_if_needed(self, action):
        if self.release.needs_approval(action.runs_as, action.amount) and not action.approved:
            action.status, action.asked_at, action.asks_itself = "awaiting_approval", self.now, False

    def _hold(self, key, action):
        self.caller_keys[key] = action
        action.keys.add(key)

    def _join(self, holder, new):
        holder.events.append("joined")
        self.note_reliance(holder, new)
        if new.outer:
            self.note_inner(holder, new.outer)
        self.keep(holder, {new.run} - {None})
        return holder

    def take_over(self, original, replay):
        if original:
            original.events.append("replayed")
            self._lead_to(original, replay)
            if self.is_write(replay):
                for outer in original.callers:
                    self.add_caller(replay, outer)
                self.reassess(*above(original))

    def _lead_to(self, original, replay):
        original.replayed_by = replay
        self.keep(replay, original.kept_by)
        for key in original.keys:
            if self.caller_keys.get(key, key == original.caller_key and original) is original:
                self._hold(key, replay)

    def is_out_of_reach(self, action):
        """The promise's one exception: a late success cannot find a successor whose key a deploy has respelled."""
        asked_about = [each.asks_about for each in self.actions.values() if each.status in OPEN]
        return action.status in OPEN and any(
            (each.status, each.tool_key) == ("failed", action.tool_key or "none")
            and (each.lease or each in asked_about)
            and each.release.spelling != action.release.spelling
            for each in self.actions.values()
        )
