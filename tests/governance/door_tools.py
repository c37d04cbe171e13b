from executor_pool import ApprovalRequest, Context, File, Registry
from tests.support.effects import record

registry = Registry()


@registry.tool(approval=False, approvers="finance")
def close_account(ctx: Context, account: str, amount: int = 5):
    ctx.require_approval(f"Refund {amount}")
    ctx.require_approval("Delete the account")
    record(account, amount=amount)


@registry.tool(approval=True)
def send_letter(text: str, enclosure: File | None = None):
    return len(text)


@registry.tool
def recite(ctx: Context, length: int):
    ctx.require_approval("x" * length + " and delete everything")


@registry.tool(effect="read")
def look():
    return "seen"


@registry.notifier
def tell_people(ctx: Context, request: ApprovalRequest):
    record("notices", id=request.action_id, request=request.request, summary=request.summary)
