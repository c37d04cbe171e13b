import json

import pytest

from executor_pool.toolkit._mcp_config import Endpoint, read_servers
from executor_pool.toolkit._secrets import GivenSecrets
from planner_client import ConfigError

TOKEN = "hunter2" * 4
SERVERS = {
    "local": {"command": "run", "args": ["--port", 80], "env": {"KEY": "${env:KEY}"}, "autoApprove": ["x"]},
    "far": {"type": "streamable-http", "url": "https://a.test/mcp", "headers": {"X-Key": "${KEY}"}},
    "off": {"command": "${NOT_SET}", "disabled": True},
}


@pytest.mark.parametrize(("top", "encoding"), [("mcpServers", "utf-8-sig"), ("servers", "utf-16")])
def test_servers_are_read_as_other_programs_keep_them(tmp_path, monkeypatch, top, encoding):
    monkeypatch.setenv("KEY", "k")
    (tmp_path / "f").write_text(json.dumps({top: SERVERS, "theme": 1}, indent=1), encoding, newline="\r\n")
    assert read_servers(tmp_path / "f") == {
        "local": Endpoint(["run", "--port", "80"], {"KEY": "k"}),
        "far": Endpoint(url="https://a.test/mcp", headers={"X-Key": "k"}),
    }
    assert list(read_servers(tmp_path / "f", "far")) == ["far"]


def read(path, entry):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"servers": {"a": entry}}))
    return read_servers(path)["a"]


@pytest.mark.parametrize("file", [".vscode/mcp.json", ".cursor/mcp.json", ".mcp.json"])
def test_an_editors_variables_are_filled_in(tmp_path, monkeypatch, file):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("API_KEY", TOKEN)
    args = ["${userHome}${/}x", "${workspaceFolderBasename}", "${input:api-key}"]
    server = read(tmp_path / file, {"command": "${workspaceFolder}/run", "args": args, "cwd": "${workspaceFolder}"})
    assert server == Endpoint([f"{tmp_path}/run", "/home/me/x", tmp_path.name, TOKEN], cwd=str(tmp_path))
    assert TOKEN in server.secrets()


def test_a_variable_of_the_entrys_own_env_is_known(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "g")
    env = {"AUTH_HEADER": f"Bearer {TOKEN}", "GIVEN": "${GIVEN}", "BOTH": "${AUTH_HEADER}!"}
    server = read(tmp_path / "f", {"command": "x", "args": ["Authorization:${AUTH_HEADER}", "${GIVEN}"], "env": env})
    assert server.command == ["x", "Authorization:${AUTH_HEADER}", "g"]
    assert server.env == {"AUTH_HEADER": f"Bearer {TOKEN}", "GIVEN": "g", "BOTH": f"Bearer {TOKEN}!"}
    far = read(tmp_path / "f", {"url": "https://a.test", "headers": {"Authorization": "${AUTH_HEADER}"}, "env": env})
    assert far.headers == {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('{"command": "x",}', "line 1, column"),
        ('{"command": "x", "command": "y"}', "given twice"),
        ('{"command": "x", "args": "--key hunter2"}', '"args" must be a list'),
        ('{"command": "x", "arg": []}', "Did you mean 'args'"),
        ('{"command": "x", "disabled": "true"}', "without quotes"),
        ('{"command": "${NOT_SET}"}', "NOT_SET is not set"),
        ('{"command": "${input:not-set}"}', "NOT_SET is not set"),
        ('{"type": "sse", "url": "http://a.test"}', "not spoken"),
        ('{"url": "a.test/hunter2"}', "must begin with http"),
        ('{"url": "https://u:hunter2\\uff03@a.test"}', "must begin with http"),
        ('{"url": "https://a.test", "cwd": "/"}', "go with a command"),
        ('{"url": "https://a.test", "headers": {"Key: hunter2": ""}}', "no space or colon"),
        ('{"type": "http", "command": "x"}', 'needs a "url"'),
        ('{"command": "x", "envFile": ".env"}', "is not read"),
        ('"run --key hunter2"', "must be an object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_entry_is_named(tmp_path, entry, said):
    (tmp_path / "f").write_text(f'{{"mcpServers": {{"a": {entry}}}}}')
    with pytest.raises(ConfigError, match=said) as caught:
        read_servers(tmp_path / "f")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, "cannot be read"),
        (b"[]", "names no server"),
        (b'{"servers": {"caf\xe9": {}}}', "Save it as UTF-8"),
        (b'{"servers": {"notes": {"command": "x"}}}', "Did you mean 'notes'"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, data, said):
    if data:
        (tmp_path / "f").write_bytes(data)
    with pytest.raises(ConfigError, match=said):
        read_servers(tmp_path / "f", "note")


def test_a_url_that_cannot_be_parsed_is_explained():
    with pytest.raises(ConfigError, match="must begin with http"):
        Endpoint(url="http://[::1/mcp")


TOOLS = ["read_note", "read_all", "delete_note", "save"]


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"excludeTools": ["delete_note"]}, "read_note read_all save"),
        ({"disabledTools": ["Delete_Note ", "gone_since"]}, "read_note read_all save"),
        ({"disabled_tools": "save, mcp__a__delete_note"}, "read_note read_all"),
        ({"includeTools": ["read_*", "save"], "DisabledTools": ["a_save"]}, "read_note read_all"),
        ({"tools": ["*"], "allowedTools": ["save"], "alwaysAllow": ["x"], "toolTimeout": 5}, "save"),
        ({"enabledTools": []}, ""),
    ],
)
def test_a_filter_of_tools_is_honoured_in_any_programs_words(tmp_path, keys, left):
    assert read(tmp_path / "f", {"command": "x", **keys}).tools.apply("a", TOOLS) == left.split()


@pytest.mark.parametrize(
    ("keys", "beside", "said"),
    [
        ({"disabledTools": ["delete-note"]}, {}, "Did you mean 'delete_note'"),
        ({"disabledTools": ["deleteNote"]}, {}, "Did you mean 'delete_note'"),
        ({"disabledTools": True}, {}, "list of names"),
        ({"tools": {"exclude": ["save"]}}, {}, "'tools' is not read"),
        ({"toolFilters": {"rejected": ["save"]}}, {}, "'toolFilters' is not read"),
        ({"exclude": ["save"]}, {}, "'exclude' is not read"),
        ({"enabled": "false"}, {}, "without quotes"),
        ({"disable": True}, {}, "Did you mean 'disabled'"),
        ({}, {"excludeTools": ["save"]}, "'excludeTools' is not read"),
        ({}, {"mcp": {"excluded": ["a"]}}, "'mcp.excluded' is not read"),
        ({}, {"permissions": {"deny": ["mcp__a__save"]}}, "'permissions.deny' is not read"),
    ],
)
def test_a_filter_that_would_not_hold_is_refused(tmp_path, keys, beside, said):
    (tmp_path / "f").write_text(json.dumps({"mcpServers": {"a": {"command": "x", **keys}}, **beside}))
    with pytest.raises(ConfigError, match=said):
        read_servers(tmp_path / "f")["a"].tools.apply("a", TOOLS)


RANDOM = "q7Zr" * 6


@pytest.mark.parametrize(
    ("entry", "secret"),
    [
        ({"env": {"GITHUB_PAT": "open-sesame"}}, "open-sesame"),
        ({"env": {"MYSQL_PWD": "open-sesame"}}, "open-sesame"),
        ({"env": {"GITHUB": f"ghp_{RANDOM}"}}, RANDOM),
        ({"env": {"HOOK": f"https://hooks.test/T1/{RANDOM}"}}, RANDOM),
        ({"env": {"HEADERS": '{"Accept": "a", "Authorization": "Bearer open-sesame"}'}}, "open-sesame"),
        ({"args": ["--header", "X-Api-Key: open-sesame"]}, "open-sesame"),
        ({"args": ["-e", "AZURE_PAT=open-sesame"]}, "open-sesame"),
        ({"args": ["--pat", "open-sesame"]}, "open-sesame"),
    ],
)
def test_a_credential_is_known_by_its_name_or_its_look(tmp_path, entry, secret):
    secrets = GivenSecrets(read(tmp_path / "f", {"command": "x", **entry}).secrets())
    assert secret not in secrets.mask(json.dumps(entry))


def test_other_settings_stay_readable(tmp_path):
    env = {"PATH": f"/nix/{RANDOM}/bin", "PWD": "/home/someone", "PAGE_ID": RANDOM, "PATTERN": "eu-central-1"}
    entry = {"command": "x", "args": ["--project-id", RANDOM, "@scope/server-filesystem"], "env": env}
    assert GivenSecrets(read(tmp_path / "f", entry).secrets()).mask(json.dumps(entry)) == json.dumps(entry)
