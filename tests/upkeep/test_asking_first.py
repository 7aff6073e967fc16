"""Prune and purge cannot be undone, so they ask."""

import json

import pytest

from tests.support.files import snapshot
from tests.support.in_process import run, run_json
from tests.support.marks import posix_only
from tests.support.processes import command_line, run_at_keyboard

for_each_command = pytest.mark.parametrize(
    "words", [["prune", "--keep", 1], ["purge", "t/n"]], ids=["prune", "purge"]
)


@for_each_command
def test_a_script_must_say_yes_and_a_dry_run_tells_what_would_go(lived_in, root, words):
    lived_in.value("overwrite", name="t/n", content="no pictures")
    before = snapshot(root)
    refused = run("--root", root, *words, stdin=b"y\n")
    assert refused.returncode == 2 and "--yes" in refused.err and "--dry-run" in refused.err
    planned = run_json(root, *words, "--dry-run", "--yes")
    assert json.loads(run("--root", root, *words, "--dry-run", "--json").out) == planned
    assert snapshot(root) == before
    assert planned["versions"] and len(planned["attachments"]) == 1
    assert run_json(root, *words, "--yes") == planned
    assert planned["attachments"][0] not in snapshot(root)


@posix_only("ptys")
@for_each_command
def test_a_terminal_is_asked(lived_in, root, words):
    before = snapshot(root)
    command = command_line("--root", root, *words)
    declined = run_at_keyboard(command, b"\n")
    assert declined.returncode == 1 and b"for good" in declined.stderr and snapshot(root) == before
    assert run_at_keyboard(command, b"y\n").returncode == 0 and snapshot(root) != before
