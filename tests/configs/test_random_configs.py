"""A config of any layout gets just the entry, and loses no comment. A damaged one is refused."""

import json
import os
import random
import re

import pytest

import postit
from tests.support.files import put
from tests.support.in_process import run

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
COMMENTS = ' // "c", }\n', "/* , */"


@pytest.fixture(autouse=True)
def known_python(monkeypatch):
    """Looking for a lasting one starts processes, which would take most of the time."""
    monkeypatch.setattr(postit, "lasting_python", lambda: "python3")


def random_json(rng, depth=0):
    """A value, and a text for it with comments, odd spacing and trailing commas."""

    def gap():
        return rng.choice(["", "", " ", "\n", "\r\n\t", *COMMENTS])

    if depth > 2 or (depth and rng.random() < 0.4):
        value = rng.choice([1, None, "//", 'a"}', [], [1, 2]])
        return value, json.dumps(value)
    keys = rng.sample(["a", "b", "mcpServers"], rng.randint(0, 3))
    members = {key: random_json(rng, depth + 1) for key in keys}
    body = ",".join(f'{gap()}"{key}"{gap()}:{gap()}{members[key][1]}{gap()}' for key in keys)
    ending = rng.choice(["", ","]) if body else ""
    return {key: members[key][0] for key in keys}, f"{{{body}{ending}{gap()}}}"


def value_of(text):
    bare = text.replace(COMMENTS[0].strip(), "").replace(COMMENTS[1], "")
    return json.loads(re.sub(r",(?=\s*[}\]])", "", bare))


def test_json_of_any_layout(home, thinning):
    rng = random.Random(5)
    file = home / ".cursor/mcp.json"
    for _ in range(400 * ROUNDS // thinning):
        value, text = random_json(rng)
        put(home, {".cursor/mcp.json": text})
        servers = value.get("mcpServers", {})
        status = run("install", "cursor", "--yes").returncode
        if not isinstance(servers, dict):
            assert status == 1 and file.read_bytes() == text.encode()
            continue
        installed = value_of(file.read_text())
        assert installed["mcpServers"].pop("postit")["command"] == "python3", text
        assert installed == {**value, "mcpServers": servers}, text
        assert run("uninstall", "cursor", "--yes").returncode == 0, text
        left = file.read_text()
        assert {"mcpServers": {}, **value_of(left)} == {**value, "mcpServers": servers}, text
        assert "mcpServers" in value or "mcpServers" not in value_of(left)
        for comment in map(str.strip, COMMENTS):
            assert left.count(comment) == text.count(comment), text


@pytest.mark.parametrize(
    "client, name, sound",
    [
        (
            "cursor",
            ".cursor/mcp.json",
            '{"a": [1, {}], /* c */ "mcpServers": {"postit": {"command": "postit",},}}',
        ),
        (
            "codex",
            ".codex/config.toml",
            'a = """\n[x]"""\n[mcp_servers.postit] # c\n'
            "command = 'postit'\nargs = [\n\"x\",\n]\n[b]\n",
        ),
    ],
    ids=["json", "toml"],
)
def test_a_damaged_config_is_refused_or_edited_soundly(home, client, name, sound, thinning):
    rng = random.Random(6)
    edited = 0
    for _ in range(600 * ROUNDS // thinning):
        at = rng.randrange(len(sound))
        piece = rng.choice(["", "", sound[rng.randrange(len(sound)) :][:9], *"\"'[]{},=#\\\n\0"])
        damaged = sound[:at] + piece + sound[at + rng.randrange(3) :]
        put(home, {name: damaged})
        if run("install", client, "--yes").returncode:
            assert (home / name).read_bytes() == damaged.encode()
        else:
            assert "Nothing to change" in run("install", client, "--yes").out, damaged
            edited += 1
    assert edited
