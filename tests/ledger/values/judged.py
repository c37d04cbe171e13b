"""Tools that only a worker can judge, and what a worker does about their calls."""

import uuid
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic.json_schema import SkipJsonSchema

from executor_pool.ledger.tool_values import arguments_to_run

Lower = Annotated[str, AfterValidator(str.lower)]
Cents = Annotated[int, AfterValidator(lambda whole: whole * 100)]
RUN = [{"planner": "agent", "id": "run"}]


def deploy(env: Lower, size: Cents = 1): ...


class Item(BaseModel):
    name: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    hidden: SkipJsonSchema[uuid.UUID] = Field(default_factory=uuid.uuid4)


def charge(
    order: Lower,
    items: Annotated[list[Item], Field(default_factory=lambda: [Item(name="first")])],
    reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
    password: Annotated[SecretStr, Field(default_factory=lambda: SecretStr(uuid.uuid4().hex))],
): ...


CHARGE = {"order": "A", "items": [{"name": "pen"}]}


def judge(rig):
    """Lets a worker give its verdicts, and start nothing."""
    rig.store.send("steer", {"command": "pause", "name": "tool", "by": "test"})
    while not rig.claim()[1] and rig.reviewed:
        pass
    rig.store.send("steer", {"command": "resume", "name": "tool", "by": "test"})


def start(rig):
    """The lease, the id and the keywords of the one call that may start."""
    while not (claim := rig.claim())[1]:
        assert rig.reviewed
    (item,) = rig.handed_over
    tool = rig.tools[item["action"].get("via", item["action"]["tool"])]
    arguments = arguments_to_run(tool, item["action"], item["input"])
    return claim[0], item["action"]["id"], tool.bind(None, arguments).keywords if tool.reader else arguments


def leads_to(rig, view):
    return rig.state(view["action"]["id"]).get("same_as", view["action"]["id"])
