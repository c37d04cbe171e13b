"""A setting that restricts is honoured, or refused with the remedy. It is never passed over."""

import os

import pytest
from celery import Celery

from executor_pool import Registry
from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.settings import Settings, describe_config
from planner_client import ConfigError

from ..support.command import command


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("EXECUTOR_POOL_POLICY_FILE", "policy.toml", "Did you mean 'EXECUTOR_POOL_POLICY'?"),
        ("EXECUTOR_POOL_READONLY", "true", "Did you mean 'EXECUTOR_POOL_READ_ONLY'?"),
        ("EXECUTOR_POOL_FLOWER_OPERATOR", "admin", "Did you mean 'EXECUTOR_POOL_FLOWER_OPERATORS'?"),
        ("EXECUTORPOOL_POLICY", "policy.toml", "Did you mean 'EXECUTOR_POOL_POLICY'?"),
        ("EXECUTOR_POLICY", "policy.toml", "Did you mean 'EXECUTOR_POOL_POLICY'?"),
        ("executor_pool_namespace", "staging", "Did you mean 'EXECUTOR_POOL_NAMESPACE'?"),
        ("EXECUTOR_POOL_XYZ", "1", "Unset it"),
        ("EXECUTOR_POOL_POLICY", "", "is empty"),
        ("EXECUTOR_POOL_READ_ONLY", " ", "is empty"),
    ],
)
def test_a_near_miss_of_a_variable_stops_workers_and_commands(monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError) as raised:
        Settings.load()
    assert said in str(raised.value)
    assert said in command("policy", "check", "policy.toml", code=1)


def test_the_variables_that_kubernetes_makes_for_services_are_no_settings(monkeypatch):
    for service in ("EXECUTOR_POOL", "EXECUTOR_POOL_FLOWER", "EXECUTOR_POOL_REDIS"):
        for suffix in ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_5555_TCP_ADDR", "PORT_5555_TCP_PORT"):
            monkeypatch.setenv(f"{service}_{suffix}", "5555")
        for suffix in ("PORT", "PORT_5555_TCP"):
            monkeypatch.setenv(f"{service}_{suffix}", "tcp://127.0.0.1:5555")
    monkeypatch.setenv("EXECUTOR_POOL_MAX_OPEN", "")  # as Compose passes on what is not set
    assert Settings.load().ledger_config() == {}
    assert "EXECUTOR_POOL_FLOWER_PORT" not in os.environ


def test_an_empty_planner_does_not_pass_for_the_default_one():
    assert "planner name ''" in command("mcp", "--planner", "", code=1)


def test_the_ledgers_settings_are_told_as_they_were_given():
    given = Settings(keep_keyed_seconds=365 * 86400, keep_failed_seconds="default", journal_mb=0.5, replicas=0)
    assert describe_config(given.ledger_config()) == ["REPLICAS=0", "JOURNAL_MB=0.5", "KEEP_KEYED_SECONDS=31536000"]


@pytest.mark.parametrize(
    ("of_task", "of_app", "options"),
    [
        ({"rate_limit": "100/m", "time_limit": 20}, {}, {"rate": "100/min", "timeout": 20}),
        ({"rate_limit": 5, "time_limit": 20, "soft_time_limit": 15}, {}, {"rate": "5/s", "timeout": 15}),
        ({"rate_limit": "0.5/s", "expires": 60}, {}, {"rate": "1/2s", "expires_in": 60}),
        ({}, {"task_default_rate_limit": "2/h", "task_time_limit": 9}, {"rate": "2/h", "timeout": 9}),
        ({}, {"task_annotations": {"*": {"rate_limit": "3/s"}}}, {"rate": "3/s"}),
        ({"rate_limit": 0}, {}, {"rate": None, "timeout": 300}),
    ],
)
def test_a_celery_tasks_limits_become_its_tools(of_task, of_app, options):
    def send(): ...

    app, registry = Celery(set_as_current=False), Registry()
    app.conf.update(of_app)
    task = app.task(shared=False, **of_task)(send)
    registry.add(task)
    registry.add(task, name="own", rate="7/s")
    assert {name: getattr(registry._tools["send"].options, name) for name in options} == options
    assert registry._tools["own"].options.rate == "7/s"


@pytest.mark.parametrize(
    "options",
    [{"approval": ""}, {"key": ""}, {"cost": ""}, {"breaker_per": ""}, {"rate": ""}, {"approvers": "finance"}],
)
def test_an_option_that_would_restrict_nothing_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Registry().add(lambda: None, name="tool", **options)


@pytest.mark.parametrize("before", [None, 0o664])
def test_other_users_cannot_read_the_sqlite_audit(tmp_path, before):
    if before:
        (tmp_path / "audit.db").touch()
        (tmp_path / "audit.db").chmod(before)
    database = Database(Location.resolve(f"sqlite:///{tmp_path}/audit.db"))
    database.migrate()
    modes = [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()]
    database.close()
    assert modes == [0o660 if before else 0o600] * 3
