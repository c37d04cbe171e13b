import pytest

from executor_pool.access.identity import Identity
from executor_pool.access.tokens import Tokens
from planner_client import ConfigError

TOKEN = "hunter2" * 4


def test_tokens_follow_their_file_and_a_broken_one_lets_nobody_in(tmp_path):
    path, support = tmp_path / "f", Identity("planner", "support")
    path.write_text(f'[tokens]\n\nsupport = ["{TOKEN}", "{TOKEN}2"]\n', "utf-8-sig", newline="\r\n")
    tokens = Tokens(path)
    assert [tokens.identify(token) for token in (TOKEN, TOKEN + "2", TOKEN[1:], "")] == [support] * 2 + [None] * 2
    path.write_text("[tokens")
    assert tokens.identify(TOKEN) is None
    path.write_text(f'[approvers]\nbilling = "{TOKEN}"')
    assert (tokens.identify(TOKEN), tokens.identify(TOKEN + "2")) == (Identity("approver", "billing"), None)


@pytest.mark.parametrize(
    "text",
    [
        f'[tokens]\nshop = {{ token = "{TOKEN}", tenants = ["acme"] }}',
        f'[tokens]\nshop = ["{TOKEN}2", {{ token = ["{TOKEN}"], tenants = "acme" }}]',
        f'[tokens.shop]\ntenants = ["acme ", "acme"]\ntoken = "{TOKEN}"\n[approvers]',
        f'[[tokens.shop]]\ntoken = "{TOKEN}"\ntenants = ["acme"]',
    ],
)
def test_every_way_to_write_a_bound_token_reads_alike(tmp_path, text):
    (tmp_path / "f").write_text(text)
    assert Tokens(tmp_path / "f").identify(TOKEN) == Identity("planner", "shop", ("acme",))


@pytest.mark.parametrize("name", ["tenants", "Tenant", "tennants", "tenant_id", "token"])
def test_a_binding_on_a_line_of_its_own_is_refused(tmp_path, name):
    (tmp_path / "f").write_text(f'[tokens]\nshop = "{TOKEN}"\n{name} = ["{"0" * 32}"]')
    with pytest.raises(ConfigError, match="binds nothing"):
        Tokens(tmp_path / "f")


@pytest.mark.parametrize("name", ["tenant-portal", "tenant-a", "tenant7", "tokenizer"])
def test_a_planner_may_have_a_name_that_only_begins_like_a_binding(tmp_path, name):
    (tmp_path / "f").write_text(f'[tokens]\n{name} = "{TOKEN}"')
    assert Tokens(tmp_path / "f").identify(TOKEN) == Identity("planner", name)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("", "at least one planner"),
        (f"a = {TOKEN}", "line 2"),
        (f'{TOKEN} = "support"', "24 or more"),
        (f'a = "{TOKEN}"\nb = "{TOKEN}"', "same token"),
        (f'a = "{TOKEN}"\n[approvers]\na = "{TOKEN}"', r"of \[approvers\].*same token"),
        (f'a = ["{TOKEN}", {{ token = "{TOKEN}", tenants = "x" }}]', "same token"),
        (f'a.b = "{TOKEN}"', "needs quotes"),
        (f'a = "{TOKEN}"\n[approver]', "only the tables"),
        (f'a = {{ token = "{TOKEN}", tenant = "x" }}', "is written"),
        (f'a = {{ token = "{TOKEN}", tenants = [] }}', "empty"),
        (f'a = {{ token = "{TOKEN}", tenants = [7] }}', "must be text"),
        (f'a = {{ token = "{TOKEN}", tenants = [" "] }}', "must be text"),
        (f'a = {{ token = "{TOKEN}", tenants = ["*"] }}', "no wildcard"),
    ],
)
def test_a_wrong_token_file_is_refused_without_quoting_a_token(tmp_path, lines, said):
    (tmp_path / "f").write_text(f"[tokens]\n{lines}\n")
    with pytest.raises(ConfigError, match=said) as caught:
        Tokens(tmp_path / "f")
    assert "hunter2" not in str(caught.value)
