"""The audit trail in SQL. Only `filter`, `history` and `location` can be imported without loading SQLAlchemy.

- Usage is added up as it is recorded. The recorder's transaction adds how each action differs from its row, and each
  request to a model that drivers have reported, to tables that pruning leaves. Budgets are counted apart, in Redis,
  and are raised to the audit's figures when one is set.
- The audit searches text by reading a narrow table, in the order of time. A trigram index would slow the recorder,
  and on PostgreSQL needs an extension.
"""
