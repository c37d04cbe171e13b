"""Checks a call's arguments, and works out its keys, limits, cost and approval.

- A rule is worked out in two halves. Whoever judges the call decides all that its arguments decide
  (`judging/conditions.py`), and sends the rest as a formula over digests and numbers. `rulings.lua` answers that from
  the run's past in the operation that accepts the call, so nothing can race it, and it takes no further request. A
  read marks its run in the operation that reports it.
- Terms read the tool's values, which are `Judge.values`. A planner has them from the schema. Where the tool's code
  could change them (`tools/core_schemas.py` decides), the call is accepted with no key, cost or approval, and
  `unjudged.lua` finishes its admission once a worker has run the validators. An attempt checks the verdict's digest,
  since a deploy can change a validator and no schema.
"""
