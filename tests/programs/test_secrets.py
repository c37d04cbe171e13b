import pytest
from pydantic import BaseModel, SecretStr

from executor_pool import Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client.judging.program_secrets import ProgramSchema


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("await f(pin='hunter2', note='pin')", "await f(pin='**********', note='pin')"),
        ('é = 1\r\npin = "hunter2"\r\nf(pin=pin)', "é = 1\r\npin = '**********'\r\nf(pin=pin)"),
        ("f(card={'pin': '''hunter2'''}", "f(card={'pin': '**********'}"),
        ("""a = "pin='"; await pay(); b = "'" """, None),
        ("f(pin=f'{await pay()}')", None),
    ],
)
def test_only_the_text_of_a_secret_is_masked(code, shown):
    found = []
    assert ProgramSchema({"type": "object"}, ["pin"]).mask({"code": code}, found) == {"code": shown or code}
    assert found == (["hunter2"] if shown else [])


def test_a_secret_in_the_code_reaches_its_tool_and_no_operator():
    registry, got = Registry(), []
    toolkit.run_code(registry)

    class Card(BaseModel):
        pin: SecretStr | None = None

    @registry.tool
    def unlock(card: Card) -> None:
        got.append(card.pin.get_secret_value())

    with LocalPool(registry) as pool:
        result = pool.call("run_code", {"code": "[await unlock(card={'pin': 'hunter2hunter2'})][1]"})
        shown = pool.operator.show(result.id)
    assert got == ["hunter2hunter2"] and "These writes happened" in result.error.message
    assert "await unlock" in shown.arguments["code"] and "hunter2" not in repr(shown)
