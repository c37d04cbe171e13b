"""Ready-made tools. Each function adds tools to a registry, and takes the options of `Registry.tool`.

- A program is rebuilt by running it again over its recorded steps (`toolkit/_code_program.py`). Its snapshot only
  saves that work, so a new interpreter strands nothing. A step names the actions whose results it used, and copies no
  output.
- A command is confined by Landlock and seccomp. Docker's default profile refuses the namespaces that bubblewrap
  needs.
"""

from ._code import run_code
from ._command import run_command
from ._email import send_email
from ._files import list_files, read_file, read_pdf, write_file
from ._http import http_get, http_send
from ._mcp import mount_mcp, mount_mcp_file
from ._openapi.mount import mount_openapi
from ._sql import sql_execute, sql_query

__all__ = [
    "http_get",
    "http_send",
    "list_files",
    "mount_mcp",
    "mount_mcp_file",
    "mount_openapi",
    "read_file",
    "read_pdf",
    "run_code",
    "run_command",
    "send_email",
    "sql_execute",
    "sql_query",
    "write_file",
]
