"""The keys that `call --file --key` gives a file's calls."""

import json

from executor_pool.cli.call_file import open_calls


def test_a_call_keeps_its_key_when_another_users_line_is_taken_out(tmp_path):
    def keys(*users):
        file = tmp_path / "calls.jsonl"
        file.write_text("\n".join(json.dumps({"tool": "send_welcome", "user": user}) for user in users))
        with open_calls(file, None, {"key": "batch"}) as opened:
            return [call.key for _, call in opened.calls]

    _, first, second = keys("ann", "bob", "bob")
    assert first != second and keys("bob", "bob") == [first, second]
