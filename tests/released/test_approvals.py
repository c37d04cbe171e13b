"""What a person approved under the last release is not asked again."""

from types import SimpleNamespace

import pytest

from executor_pool import Context
from executor_pool.tools.context import ApprovalNeeded, mask_with
from planner_client.core import codec


def test_an_approved_summary_with_a_secret_stays_approved():
    granted = {codec.digest("Send 5 with the PIN 4711", None)}  # as the release stored it, secret or not
    link = SimpleNamespace(is_granted=granted.__contains__, completion_token=lambda: "token")
    ctx = Context(action_id="a", idempotency_key="a", tool="wire", planner="support", _link=link)
    mask_with(ctx, lambda text: text.replace("4711", codec.MASK))
    ctx.require_approval("Send 5 with the PIN 4711")
    with pytest.raises(ApprovalNeeded):
        ctx.require_approval("Send 6 with the PIN 4711")
