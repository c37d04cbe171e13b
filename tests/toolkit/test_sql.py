import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import datetime

import psycopg
import pytest

from executor_pool import Registry, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from planner_client import ConfigError

from ..support.postgres import PostgresServer
from ..support.processes import wait_for
from .helpers import outcome

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
TABLE = "CREATE TABLE orders (id integer PRIMARY KEY, note text); INSERT INTO orders VALUES (1, 'one'), (2, 'two');"


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        with psycopg.connect(server.url) as connection:
            connection.execute(TABLE)
            connection.execute(
                """CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM orders RETURNING 1';
                CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); END';
                CREATE TABLE slow (id int);
                CREATE CONSTRAINT TRIGGER t AFTER INSERT ON slow INITIALLY DEFERRED
                    FOR EACH ROW EXECUTE FUNCTION linger()"""
            )
        yield server


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "shop #1?.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(TABLE + "CREATE VIRTUAL TABLE notes USING fts5(t); INSERT INTO notes VALUES ('lost');")
    return path


@pytest.fixture(scope="module")
def local(postgres, file):
    registry = Registry()
    for name, database in (("sqlite", f"sqlite:///{file}"), ("postgres", postgres.url)):
        toolkit.sql_query(registry, database, name=name, max_rows=60, max_bytes=1000)
        toolkit.sql_query(registry, database, name=f"{name}_hasty", statement_timeout=0.2)
        toolkit.sql_execute(registry, database, name=f"{name}_write", max_rows=1, max_attempts=2)
    with LocalPool(registry) as pool:
        yield pool


@pytest.fixture(params=["sqlite", "postgres"])
def ask(request, local):
    def ask(sql, *parameters, tool=""):
        sql = sql.replace("$1", "?") if request.param == "sqlite" else sql
        return local.call(request.param + tool, {"sql": sql, "parameters": list(parameters)})

    return ask


def test_parameters_are_bound(ask):
    sql = "SELECT id, note, '100%' AS share FROM orders WHERE note = $1;"
    expected = {"columns": ["id", "note", "share"], "rows": [[2, "two", "100%"]], "truncated": False}
    assert ask(sql, "two").unwrap() == expected
    assert ask(sql, "' OR ''='").output["rows"] == []
    assert outcome(ask(sql)) == "failed: sql_error"


def test_rows_and_bytes_are_capped_without_computing_the_rest(ask):
    output = ask(ENDLESS.format("i")).unwrap()
    assert (len(output["rows"]), output["truncated"]) == (60, True)
    assert ask(ENDLESS.format("i") + " LIMIT 60").output["truncated"] is False
    assert len(ask(ENDLESS.format(f"'{'x' * 400}'")).output["rows"]) == 2


def test_a_slow_statement_is_stopped(ask):
    assert outcome(ask(ENDLESS.format("max(i)"), tool="_hasty")) == "failed: statement_timeout"


def test_the_database_refuses_every_write_of_the_read_tool(ask, file):
    for sql in [
        "DELETE FROM orders",
        "DROP TABLE orders",
        "SELECT 1; DELETE FROM orders",
        "SELECT 1; COMMIT; DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING 1) SELECT * FROM gone",
        "SELECT wipe()",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "SELECT * INTO copied FROM orders",
        "PRAGMA query_only = OFF",
        f"VACUUM INTO '{file.parent}/copy.db'",
        f"ATTACH '{file.parent}/other.db' AS other",
    ]:
        assert outcome(ask(sql)) == "failed: sql_error", sql
    assert ask("SELECT count(*) FROM orders WHERE id < 3").output["rows"] == [[2]]
    assert list(file.parent.iterdir()) == [file]


def test_a_write_commits_whole_or_not_at_all(ask):
    done = ask("INSERT INTO orders VALUES (10, $1), (11, 'b') RETURNING id", "a", tool="_write").unwrap()
    assert done == {"changed": 2, "columns": ["id"], "rows": [[10]], "truncated": True}
    for sql in ("INSERT INTO orders VALUES (12, 'c'), (1, 'taken')", "DELETE FROM orders; COMMIT; SELECT nothing"):
        assert outcome(ask(sql, tool="_write")) == "failed: sql_error"
    assert ask("SELECT id FROM orders ORDER BY id").output["rows"] == [[1], [2], [10], [11]]


def test_values_that_json_lacks_become_text(local):
    sql = "SELECT 'NaN'::float, 9.50, '\\xff00'::bytea, date '2026-01-02', '{\"a\": 1}'::jsonb, int4range(1, 3)"
    row = ["nan", "9.50", "\\xff00", "2026-01-02", {"a": 1}, "[1,3)"]
    assert local.call("postgres", {"sql": sql}).unwrap()["rows"] == [row]
    assert local.call("sqlite", {"sql": "SELECT x'ff00', 9e999"}).unwrap()["rows"] == [["\\xff00", "inf"]]


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("'infinity'::timestamptz", "infinity"),
        ("'-infinity'::date", "-infinity"),
        ("timestamp '0044-03-15 12:00 BC'", "0044-03-15 12:00:00 BC"),
        ("date '12345-01-01'", "12345-01-01"),
        ("time '24:00'", "24:00:00"),
        ("ARRAY[timestamp '2026-01-02 03:04:05.5', 'infinity', NULL]", ["2026-01-02T03:04:05.5", "infinity", None]),
        ("interval '2 months'", "2 mons"),
        ("interval '1 day -25 hours'", "1 day -25:00:00"),
        ("0.0000001", "0.0000001"),
        ("daterange('2026-01-01', NULL)", "[2026-01-01,)"),
        ("'[0.1, 12345678901234567.89]'::jsonb", [0.1, "12345678901234567.89"]),
        ("'[1e999]'::json", ["1e999"]),
        ("'\"\\ud800\"'::json", '"\\ud800"'),
        ("(repeat('[', 99) || repeat(']', 99))::jsonb", "[" * 99 + "]" * 99),
        ("ROW(1, 'é')", ["1", "é"]),
        ("inet '10.0.0.1/8'", "10.0.0.1/8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_leaves_postgresql_as_it_is_there_and_costs_no_other(local, sql, value):
    rows = local.call("postgres", {"sql": f"SELECT n, {sql}, true FROM generate_series(1, 2) n"}).unwrap()["rows"]
    assert rows == [[1, value, True], [2, value, True]]


def test_a_time_keeps_its_instant(local):
    ((time,),) = local.call("postgres", {"sql": "SELECT timestamptz '2026-01-02 03:04:05+01'"}).unwrap()["rows"]
    assert "T" in time and datetime.fromisoformat(time) == datetime.fromisoformat("2026-01-02T02:04:05Z")


def test_text_that_is_not_utf8_costs_no_other_cell(local, postgres):
    sql = "SELECT 'é', CAST(x'e9' AS TEXT)"
    assert local.call("sqlite", {"sql": sql}).unwrap()["rows"] == [["é", "\\xe9"]]
    registry = Registry()
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        for encoding in ("sql_ascii", "latin1"):
            connection.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
            toolkit.sql_query(registry, f"{postgres.url.rpartition('/')[0]}/{encoding}", name=encoding)
    with LocalPool(registry) as pool:
        asked = {
            "sql": "SELECT 'é', $1::text, convert_from('\\xe9', current_setting('server_encoding'))",
            "parameters": ["ü"],
        }
        assert pool.call("sql_ascii", asked).unwrap()["rows"] == [["é", "ü", "\\xe9"]]
        assert pool.call("latin1", asked).unwrap()["rows"] == [["é", "ü", "é"]]


def test_sqlite_shows_its_schema_and_searches_text(local):
    for sql in (
        "PRAGMA table_info(orders)",
        "SELECT * FROM pragma_table_info('orders')",
        "SELECT * FROM notes('lost')",
    ):
        assert local.call("sqlite", {"sql": sql}).unwrap()["rows"]


def test_a_lost_connection_is_in_doubt_only_during_the_commit(local, postgres):
    def cut(query):
        sleeper = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query = %s"
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            wait_for(lambda: connection.execute(sleeper, [query]).fetchall())

    handle = local.submit("postgres_write", {"sql": "INSERT INTO slow VALUES (1)"})
    cut("COMMIT AND CHAIN")
    assert (handle.result(30).status, handle.result().attempts) == ("unknown", 1)

    handle = local.submit("postgres_write", {"sql": "SELECT pg_sleep(60)"})
    cut("SELECT pg_sleep(60)")
    wait_for(lambda: handle.state().attempts == 2)
    cut("SELECT pg_sleep(60)")
    assert outcome(handle.result(30)) == "failed: retries_exhausted"


@pytest.fixture
def pooled(postgres, tmp_path):
    """A PgBouncer in transaction mode, whose clients all take turns on one session."""
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("It needs pgbouncer.")
    port, database = free_port(), postgres.database().rpartition("/")[2]
    (tmp_path / "ini").write_text(
        f"[databases]\nshop = host=127.0.0.1 port={postgres.port} dbname={database} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    url, user = f"postgresql://postgres@127.0.0.1:{port}/shop", ["-u", "nobody"] if os.geteuid() == 0 else []

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(url) as connection:
            return connection.execute(TABLE)

    with subprocess.Popen([program, "-q", *user, tmp_path / "ini"]) as process:
        try:
            wait_for(answers)
            yield url
        finally:
            process.kill()


def test_behind_pgbouncer_calls_work_and_leave_nothing_for_the_next(pooled):
    registry = Registry()
    toolkit.sql_query(registry, pooled, max_rows=400)
    toolkit.sql_execute(registry, pooled)
    with LocalPool(registry) as local:
        insert = "INSERT INTO orders VALUES ($1, 'x')"
        handles = [local.submit("sql_execute", {"sql": insert, "parameters": [n]}) for n in range(3, 9)]
        assert [(handle.result(30).ok, handle.result().attempts) for handle in handles] == [(True, 1)] * 6
        for sql in ("SET search_path = nowhere", "CREATE TEMP TABLE orders (id int)"):
            local.call("sql_execute", {"sql": sql}).unwrap()
            assert local.call("sql_query", {"sql": "SELECT count(*) FROM orders"}).unwrap()["rows"] == [[8]]
        assert outcome(local.call("sql_execute", {"sql": "DELETE FROM orders; COMMIT"})) == "failed: sql_error"
        assert len(local.call("sql_query", {"sql": ENDLESS.format("i")}).unwrap()["rows"]) == 400


def test_a_constraint_that_refuses_the_commit_leaves_no_doubt(local):
    local.call("postgres_write", {"sql": "CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)"}).unwrap()
    for sql in ("INSERT INTO late VALUES (1), (1)", "COPY late FROM STDIN", "COPY late TO STDOUT"):
        assert outcome(local.call("postgres_write", {"sql": sql})) == "failed: sql_error", sql


def test_a_write_to_a_server_that_is_down_is_retried(local, postgres):
    postgres.stop()
    result = local.call("postgres_write", {"sql": "DELETE FROM orders"})
    postgres.start()
    assert (result.status, result.attempts) == ("failed", 2)


@pytest.mark.parametrize("url", ["mysql://u:hunter2@h/d", "sqlite:///:memory:", "postgresql://u:hunter2%zz@h/d"])
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError) as caught:
        toolkit.sql_query(Registry(), url)
    assert "hunter2" not in str(caught.value)
