"""The loop: goal, reason, act, observe, repeat, with every step saved.

A run goes on through a step action: an internal action that planners' processes claim, as workers claim calls. Its
agent stands where a tool would. So runs have the calls' lanes, fairness, leases, backoff, gates and streams, and none
of their own.

One message, from send to answer:

1. `agent/chat.py`, `send.lua`: The message goes into the run's inbox. If the run has no step action it gets one, in
   its tenant's lane, and the planner's processes get a notice.
2. `agent/serving.py`, `claim_steps.lua`: A process claims step actions for its free places, each under a lease. It
   reads the run's steps from its latest summary on, or only those that it has not seen.
3. `agent/moves.py`, `driver.py`: A pure function of the saved steps names the next move, such as read, think, act or
   rest. The driver makes it, and asks again. `start` and `resume` take the step action directly, and use the same
   driver.
4. `agent/limits.py`, `permits.lua`: The request to the model passes its gates. If it cannot, the step action goes to
   a lane at those gates, and passes them with its next claim.
5. `agent/transcript.py`, `drive.lua`: The model's text goes out as events. Its thought is saved before it is acted
   on.
6. `agent/calling.py`, `awaiting.lua`: The calls are submitted under keys made of the turn, and their results come by
   the stream. If one is pending, or slow while others wait for the place, the step action goes into the hold `calls`,
   which any change of theirs lifts.
7. `step_actions.lua`: The answer is saved in the request that lets go of the run. The ledger then decides: to a lane
   if work is left, into the hold if calls are, and otherwise the step action is deleted.

Why it is built as it is:

- A tool that a model finds by searching is loaded into the conversation, and not into the request's list of tools.
  Nothing has to remember it, and the start of the prompt stays the same.
- A refused request is tried with less, whatever the error says (`agent/ladder.py`), since providers' words and
  statuses differ and change. Only the last cut of the request that worked is remembered, because only that one is
  known to be needed.
- A run has one step action, and not one for each message. Its inbox keeps the order, so it needs no ordered line, and
  a message cannot be stuck behind a step that waits for an approval. Step actions are in no index and not in the
  journal.
- A driver says how it last saw each call that it waits for, and the ledger compares that in the operation that places
  the hold. So no change can fall between a look and the sleep. `test_run_machine.py` tries orders of events and
  crashes against that.
- A client that follows runs is told only which runs changed, on its result stream. It then reads their events by
  cursor. So a lost notice can delay an event, and cannot lose it.
"""
