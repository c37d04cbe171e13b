"""What a conversation said is masked in the audit once a call shows it to be a secret."""

from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.audit.writer import Batch, Cursor, Writer
from planner_client.core.codec import loads
from planner_client.core.masking import CLUE, Clue

from .conftest import both_databases


@both_databases
def test_earlier_lines_of_that_conversation_are_masked_and_no_clue_is_kept(database_url):
    database = Database(Location.resolve(database_url))
    database.migrate()
    writer, cursor = Writer(database, "pool"), Cursor()
    said = [0, "USER", "Order 47, 44711 or 471; PIN 4711", None]
    for mark, (run, line) in enumerate([("a", said), ("b", said), ("a", [1, CLUE, list(Clue.to("4711")), None])], 1):
        batch, before, cursor = Batch("pool"), cursor, Cursor(f"{mark}-0", mark, mark)
        batch.add(mark, 0, mark, {"type": "conversation", "of": f"run agent/{run}", "data": {"lines": [line]}})
        assert writer.write(batch, before, cursor)

    with database.reading() as connection:
        stored = connection.exec_driver_sql("SELECT data FROM audit_events ORDER BY mark").scalars().all()
    database.close()
    texts = [[line[2] for line in loads(data)["lines"]] for data in stored]
    assert texts == [["Order 47, 4********** or 471; PIN **********"], [said[2]], []]
