"""Key-value memory."""

import json
import re
from datetime import datetime

import pytest

from tests.support.files import put, snapshot

PROJECT = "acme:ana:deploy"


@pytest.fixture
def kv(serve):
    server = serve("--tools", "kv")

    def call(tool, key="user:123:last_login", project_id=PROJECT, **arguments):
        result = server.result(tool, project_id=project_id, key=key, **arguments)
        return json.loads(result["content"][0]["text"])

    return call


def test_any_json_value_comes_back_as_it_was(kv):
    names = {"project_id": PROJECT, "key": "user:123:last_login"}
    assert kv("get_memory") == {"found": False, **names, "value": None, "updated_at": None}
    values = [None, "", "5", 5, 2.5, True, '{"a": 1}', {"é": [None]}, "\ud83d", "x" * 50_000, 7, 7]
    for value in values:
        stamp = kv("put_memory", value=value)["updated_at"]
        got = kv("get_memory")
        assert got == {"found": True, **names, "value": value, "updated_at": stamp}
        assert type(got["value"]) is type(value) and datetime.fromisoformat(stamp[:-1])
    history = kv("get_memory_history")
    assert list(history) == ["project_id", "key", "history"]
    assert [item["value"] for item in history["history"]] == values[::-1][:10]
    assert list(kv("get_memory_history", limit=1)["history"][0]) == ["value", "created_at"]
    assert kv("put_memory")["code"] == "invalid_argument"
    assert kv("put_memory", value="x" * (1 << 20))["code"] == "too_large"


def test_a_value_is_a_readable_note_that_may_be_edited_by_hand(kv, root):
    file = "kv/acme/ana/deploy/user+123+last_login.md"
    kv("put_memory", value={"é": 1})
    assert (root / file).read_bytes() == '{\n  "é": 1\n}\n'.encode()
    put(root, {file: "2"})
    assert kv("get_memory")["value"] == 2
    kv("put_memory", value=3)
    assert [item["value"] for item in kv("get_memory_history")["history"]] == [3, 2, {"é": 1}]
    put(root, {file: "{broken"})
    assert kv("get_memory")["code"] == "unreadable"


def test_no_two_keys_share_a_file_on_any_system(kv, root):
    keys = [
        "a:b",
        "A:b",
        "a:b:c",
        "a+b:c",
        "a:b.md",
        "a:b:md",
        "%41:b",
        "..:..",
        "a/b:c*",
        "con:nul",
    ]
    keys += ["é:x", "e\u0301:x", "k:" + "長" * 200, "k:" + "長" * 201]
    pairs = [(PROJECT, key) for key in keys] + [
        (p, "a:b") for p in ("con:..:aux", "Acme:ana:deploy")
    ]
    for number, (project_id, key) in enumerate(pairs):
        assert kv("put_memory", key, project_id, value=number)["ok"]
    assert [kv("get_memory", key, project)["value"] for project, key in pairs] == list(
        range(len(pairs))
    )
    for name in snapshot(root, own_files=False):
        assert re.fullmatch(r"kv[a-z0-9/%+_~]*(\.md)?", name) and not re.search(
            r"/(con|aux)(/|$)", name
        )


def test_other_names_are_refused_with_an_example(kv, root):
    for key in "one", "a:b:c:d", "a::b", "a: b", "a:\n":
        assert "user:123:last_login" in kv("put_memory", key, value=1)["message"]
    assert "org:user:workflow" in kv("get_memory", project_id="a:b")["message"]
    assert snapshot(root) == {}


def test_a_credential_is_stored_with_a_warning_beside_the_json(serve):
    server = serve("--tools", "kv")
    result = server.result("put_memory", project_id="a:b:c", key="k:l", value="token=" + "a1" * 18)
    stored, warning = (block["text"] for block in result["content"])
    assert json.loads(stored)["ok"] is True and "credential" in warning
