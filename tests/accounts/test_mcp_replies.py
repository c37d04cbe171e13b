"""What a client of the pool's MCP server learns of a call that waits for an account."""

from executor_pool.mcp_server import replies
from planner_client import ActionState, Status


def test_the_link_is_given_to_the_client_and_not_to_its_model():
    link = "https://diary.example/authorize?state=abc"
    state = ActionState("a1", "add_event", "app", Status.QUEUED, 0, "it waits", None, account="diary", connect_url=link)
    sent = replies.pending("a1", state).model_dump(by_alias=True, exclude_none=True)
    assert sent.pop("_meta") == {"executor-pool/connect_url": link}
    assert sent["structuredContent"]["account"] == "diary" and link not in str(sent)
