"""What each login may do."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Any, Self

from planner_client.core.errors import ConfigError, did_you_mean

from .config import has_login


class Right(IntEnum):
    """Each includes those before it."""

    LOOK = 0
    APPROVE = 1
    OPERATE = 2


@dataclass(frozen=True)
class Rights:
    """Logins are named whole, or with * for any text. A sole login need not be named, and may operate."""

    operators: Sequence[str]
    approvers: Sequence[str]

    @classmethod
    def load(cls, options: Any, operators: str | None, approvers: str | None) -> Self:
        rights = cls(_names(operators), _names(approvers))
        users = [login.partition(":")[0] for login in options.basic_auth]
        has_several = options.auth or len(set(users)) > 1
        if has_several and not (rights.operators or rights.approvers or options.read_only):
            raise ConfigError(
                "Flower has several logins, and has not been told who may act. Name them with --operators and "
                "--approvers, or let every login do everything with --operators '*'."
            )
        for name in (*rights.operators, *rights.approvers):
            if not has_login(options):
                raise ConfigError("--operators and --approvers name logins, and there are none. Set FLOWER_BASIC_AUTH.")
            if not options.auth and not any(fnmatchcase(user, name) for user in users):
                raise ConfigError(f"FLOWER_BASIC_AUTH has no login {name!r}.{did_you_mean(name, users)}")
        return rights

    def of(self, login: str | None) -> Right:
        for right, names in ((Right.OPERATE, self.operators), (Right.APPROVE, self.approvers)):
            if login and any(fnmatchcase(login, name) for name in names):
                return right
        return Right.LOOK if self.operators or self.approvers else Right.OPERATE


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]
