"""The full name of a run or a schedule. Each planner and each tenant has its own ids."""

from typing import NamedTuple, Self

from .wire import RunSpec


class Ref(NamedTuple):
    """As text it is "<planner>/<id>", followed by a tab and the tenant if there is one. lua/core/refs.lua agrees."""

    planner: str
    id: str
    tenant: str | None = None

    @classmethod
    def read(cls, text: str) -> Self:
        name, _, tenant = text.partition("\t")
        planner, _, its_id = name.partition("/")
        return cls(planner, its_id, tenant or None)

    def __str__(self) -> str:
        return f"{self.planner}/{self.id}" + (f"\t{self.tenant}" if self.tenant else "")

    @property
    def shown(self) -> str:
        """For people to read."""
        return f"{self.planner}/{self.id}" + (f" of {self.tenant}" if self.tenant else "")

    @property
    def spec(self) -> RunSpec:
        """Names this very run to the ledger, which then looks for no other tenant's."""
        return RunSpec(planner=self.planner, id=self.id, tenant=self.tenant or "")
