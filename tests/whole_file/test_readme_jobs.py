"""Each of the README's everyday jobs, typed at a terminal as it is printed."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.clients import command_in
from tests.support.files import SCRIPT, files_of, put, snapshot
from tests.support.git import checkout, git, needs_git
from tests.support.in_process import run
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, command_line
from tests.support.readme import blocks, jobs

pytestmark = [posix_only("sh and a pty"), needs_git]

SECRET = "plum-Otter-4471"
ANSWERS = {b"Go on? [y/N] ": b"y\n", b"(not shown): ": f"{SECRET}\n".encode()}
RULE = "Use `pnpm`, never `npm`."
DEPLOY = "Staging listens on port 6543, behind the VPN."


@pytest.fixture
def shop(tmp_path, home, monkeypatch):
    """The repository of the tour, after the tour, with `postit` and `python3` on the PATH."""
    shop = checkout(tmp_path / "shop", "git@example.com:acme/shop.git")
    monkeypatch.chdir(shop)
    put(home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    for name, words in ("postit", command_line()), ("python3", [sys.executable]):
        put(tmp_path, {f"bin/{name}": f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'})
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    run("append", "TOPIC", f"- {RULE}")
    run("create", "deploy", DEPLOY)
    return shop


@pytest.fixture
def notes(home):
    return home / ".agent-postit/projects/acme-shop"


def type_in(script):
    """What a terminal shows of a script that must succeed. Each question gets its answer."""
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    shell = subprocess.Popen(["sh", "-ec", script], start_new_session=True, **streams)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux says that the terminal is closed
        while more := os.read(keyboard, 9999):
            shown += more
            for question in filter(shown.endswith, ANSWERS):
                os.write(keyboard, ANSWERS[question])
    os.close(keyboard)
    assert shell.wait(PATIENCE) == 0, shown
    return re.sub(r"\x1b\[\d+m|\r", "", shown.decode())


def do(title, block=0):
    return type_in(blocks("sh", jobs()[title])[block])


def test_each_job_has_a_test():
    with open(__file__, encoding="utf-8") as source:
        assert set(jobs()) == set(re.findall(r'(?:do\(|jobs\(\)\[)"(.+?)"', source.read()))


def test_review(shop, notes):
    run("edit", "deploy", "6543", "7000")
    shown = do("Review the week")
    assert f"+ {RULE}" in shown
    assert "+Staging listens on port 7000" in shown
    assert (notes / "deploy.md").read_bytes() == DEPLOY.encode()


def test_monthly_clean_up(shop, notes, serve):
    server = serve(root=notes.parents[1])
    [message] = server.rpc("prompts/get", name="tidy")["result"]["messages"]
    assert DEPLOY in message["content"]["text"]
    server.text("edit", name="projects/acme-shop/deploy", old="6543", new="7000")
    shown = do("Clean up each month")
    assert "+Staging listens on port 7000" in shown and "Would make" in shown
    assert b"7000" in (notes / "deploy.md").read_bytes()


def test_rules(shop, notes, home):
    shown = do("Add, fix or approve a rule")
    assert str(notes / "TOPIC.md") in shown
    assert "[pauses `npm`]" in shown
    page = b"- Use `pnpm`, never `npm`.\n- Before `git commit`, run make check.\n"
    assert (notes / "TOPIC.md").read_bytes() == page
    assert (home / ".agent-postit/TOPIC.md").read_bytes() == b"- Answer in Irish English.\n"


def test_explain(shop):
    shown = do("Find out why a note was shown")
    assert RULE in shown
    assert shown.count("The best matches") == 1
    assert re.search(r"projects/acme-shop/deploy: quoted\n +vpn, staging", shown)


def test_secret(shop, notes, home):
    run("create", "db", f"export PGPASSWORD={SECRET}")
    shown = do("Remove a secret")
    assert "projects/acme-shop/db holds what looks like a password" in shown
    assert SECRET not in shown
    assert (notes / "db.md").read_bytes() == b"export PGPASSWORD=[removed]"
    assert not any(SECRET.encode() in data for data in filter(None, snapshot(home).values()))


def test_handoff(shop):
    do("Hand work over")
    assert "Tax rounding is left" in run("explain").out


def test_claude_code(shop, notes, home):
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(shop))
    put(home, {".claude.json": json.dumps({"projects": {str(shop): {}}})})
    put(home, {f".claude/projects/{slug}/memory/queue.md": "Jobs wait in RabbitMQ.\n"})
    do("Come from Claude Code")
    assert (notes / "queue.md").read_bytes() == b"Jobs wait in RabbitMQ.\n"


def test_new_machine(shop, home):
    root = home / ".agent-postit"
    before = files_of(root)
    [moving, _] = blocks("sh", jobs()["Move to a new machine, or sync two"])
    on_the_old, on_the_new = moving.splitlines()
    type_in(on_the_old)
    root.rename(home / "old")
    type_in(on_the_new)
    assert files_of(root) == before


def test_sync(shop, home, tmp_path):
    root = home / ".agent-postit"
    other = tmp_path / "other"
    do("Move to a new machine, or sync two", block=1)
    git(tmp_path, "clone", root, other)
    run("create", "queue", "Jobs wait in RabbitMQ.")
    for folder, rule in (root, "Indent with tabs."), (other, "Write dates as ISO."):
        run("--root", folder, "rules", "--add", rule)
        git(folder, "add", "--all")
        git(folder, "commit", "--message", "Add a rule")
    assert subprocess.run(["git", "pull", "--no-rebase"], cwd=other).returncode == 1
    started = run("--root", other, "explain").out
    for part in "conflicted", "Indent with tabs.", "Write dates as ISO.", "RabbitMQ":
        assert part in started


def test_small_model(shop, home, spawn):
    do("Run a small local model")
    entry = json.loads((home / ".config/opencode/opencode.json").read_bytes())["mcp"]["postit"]
    assert len(spawn(entry["command"]).tool_names()) == 8


@pytest.mark.slow
def test_team(shop, spawn, tmp_path):
    put(shop, {"tools/postit.py": SCRIPT.read_bytes()})
    do("Set up a team's repository, or a devcontainer")
    git(shop, "commit", "--message", "Add postit")
    git(tmp_path, "clone", shop, "a clone")
    server = spawn(command_in(tmp_path / "a clone/.mcp.json"), cwd=tmp_path / "a clone")
    assert len(server.tool_names()) == 23
    assert git(shop, "status", "--porcelain") == ""


@pytest.mark.slow
def test_upgrade(shop, home, tmp_path):
    installed = home / ".local/bin/postit.py"
    older = re.sub(rb'(?m)^__version__ = ".*"', b'__version__ = "0.1"', SCRIPT.read_bytes())
    put(home, {"Downloads/postit.py": SCRIPT.read_bytes(), ".local/bin/postit.py": older})
    put(tmp_path, {"bin/postit": f'#!/bin/sh\nexec python3 {shlex.quote(str(installed))} "$@"\n'})
    type_in("postit install claude-code --full --only work")
    assert f"Script: {installed}\nVersion: 0.1\n" in type_in("postit doctor")
    do("Upgrade")
    assert "Version: 0.1" not in type_in("postit doctor")
    assert "work" in command_in(home / ".claude.json")
