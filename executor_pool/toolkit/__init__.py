"""Ready-made tools. Each function adds tools to a registry, and takes the options of `Registry.tool`."""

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
