"""The audit trail in SQL. Only `filter`, `history` and `location` can be imported without loading SQLAlchemy."""
