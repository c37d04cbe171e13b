"""The `${...}` in an `mcpServers` entry, as the desktop clients and editors that keep such files read them."""

import os
import re
from collections.abc import Container, Mapping
from pathlib import Path

from planner_client.core.errors import ConfigError

from ._secrets import secrets_among

_VARIABLE = re.compile(r"\$\{(?:(env|input):(?!-))?([^{}]*?)(?::-([^{}]*))?\}")
_EDITORS_FOLDERS = (".vscode", ".cursor", ".roo")


class Variables:
    def __init__(self, file: Path) -> None:
        folder = Path(os.path.abspath(file)).parent
        project = folder.parent if folder.name in _EDITORS_FOLDERS else folder
        self._predefined = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(project)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": project.name,
            "userHome": os.path.expanduser("~"),
        }
        self.secrets: list[str] = []
        """The values put in so far that look like credentials."""

    def expand(self, text: str, own: Mapping[str, str], left: Container[str] = ()) -> str:
        """Names that the worker's environment lacks are taken from `own`, or stay as they are if they are in `left`."""

        def value_of(found: re.Match[str]) -> str:
            source, name, default = found.groups()
            if source == "input":  # an editor would ask its user
                name = re.sub(r"\W", "_", name).upper()
            value = os.environ.get(name, None if source else self._predefined.get(name))
            if value is None and not source and default is None and name in left:
                return found[0]
            value = own.get(name) if value is None else value
            value = value if default is None else value or default
            if value is None:
                raise ConfigError(
                    f"The variable {name} is not set. Set it for the worker, or write ${{{name}:-default}}."
                )
            self.secrets += secrets_among({name: value})
            return value

        return _VARIABLE.sub(value_of, text)
