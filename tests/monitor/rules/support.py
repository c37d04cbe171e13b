"""Setting the scene."""

from playwright.sync_api import expect

from tests.support.processes import wait_for

ON_CALL = "on-call@example.com"


def log_in(site, page, user):
    site.front.user = user
    page.context.clear_cookies()
    page.goto(site.url + "/pool/")
    expect(page.get_by_label(f"Log out {user}")).to_be_attached()
    page.goto(site.url + "/pool/approvals")


def refunds(site, note, count):
    return [site.client.submit("refund", {"note": f"{note} {n}"}).id for n in range(count)]


def failures(site, count, says, **more):
    handles = [site.client.submit("ship", {"says": says.format(n=n), **more}) for n in range(count)]
    return [handle.result(30).id for handle in handles]


def replayed(site, ids):
    return [action_id for action_id in ids if site.operator.show(action_id).replayed_by]


def forget(site, action_id):
    """Waits until the audit has the action, and takes it out of Redis."""
    wait_for(lambda: "ended" in [event.type for event in site.operator.history(action_id).events])
    with site.redis.client() as redis:
        assert redis.delete(f"{site.pool.namespace}:action:{action_id}")
