"""Which of an MCP server's errors say that a write did not happen, and which leave it in doubt."""

from types import SimpleNamespace

import httpx2
import mcp_types as types
import pytest
from mcp import MCPError

from executor_pool import OutcomeUnknown, RetryLater, ToolError
from executor_pool.toolkit._mcp_config import Endpoint
from executor_pool.toolkit._mcp_link import ServerLink
from executor_pool.toolkit._mcp_users import UserLink
from executor_pool.tools.signals import CredentialRefused

URL, TOKEN = "https://notes.test/mcp", "hunter2" * 4
MOUNTED = ServerLink("notes", Endpoint(url=URL, headers={"Authorization": f"Bearer {TOKEN}"}), 1, None)


def explained(link, statuses, code=types.INTERNAL_ERROR):
    replies = [httpx2.Response(status, request=httpx2.Request("POST", URL)) for status in statuses]
    return link._explain(MCPError(code, f"No luck with {TOKEN}"), replies)


@pytest.mark.parametrize(
    ("statuses", "code", "kind"),
    [
        ([], types.INTERNAL_ERROR, OutcomeUnknown),
        ([200], types.INTERNAL_ERROR, OutcomeUnknown),
        ([500], types.INTERNAL_ERROR, OutcomeUnknown),
        ([200, 429], types.INTERNAL_ERROR, OutcomeUnknown),  # only the resuming of its answer was refused
        ([200, 403], types.METHOD_NOT_FOUND, OutcomeUnknown),
        ([403], types.INTERNAL_ERROR, ToolError),
        ([200], types.METHOD_NOT_FOUND, ToolError),
        ([429], types.INTERNAL_ERROR, RetryLater),
    ],
)
def test_only_a_refusal_of_the_call_itself_says_that_nothing_happened(statuses, code, kind):
    error = explained(MOUNTED, statuses, code)
    assert type(error) is kind and TOKEN not in str(error)


def test_one_users_quota_holds_up_no_other_user():
    link = UserLink(MOUNTED, SimpleNamespace(credential=TOKEN))
    assert explained(link, [429]).alone and not explained(MOUNTED, [429]).alone


def test_a_credential_that_no_header_can_hold_is_refused_unquoted():
    with pytest.raises(CredentialRefused) as caught:
        UserLink(MOUNTED, SimpleNamespace(credential=f"{TOKEN}é"))
    assert TOKEN not in str(caught.value)
