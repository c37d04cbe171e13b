"""Run by alembic, on the connection and in the transaction of `Database.migrate`."""

from alembic import context

from executor_pool.audit.tables import VERSION_TABLE, AuditTable

context.configure(
    connection=context.config.attributes["connection"], target_metadata=AuditTable.metadata, version_table=VERSION_TABLE
)
context.run_migrations()
