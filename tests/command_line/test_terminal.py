"""What differs on a terminal: colours, control characters and progress."""

import zipfile

from tests.support.files import put
from tests.support.in_process import run
from tests.support.marks import posix_only
from tests.support.processes import command_line, run_process, shown_on_terminal


@posix_only("ptys")
def test_long_work_shows_progress_on_a_terminal(server, root, tmp_path):
    server.value("create", name="n", body="x")
    hurried = "import itertools\npostit.monotonic = itertools.count().__next__"
    for words in (
        ["export", tmp_path / "e.zip"],
        ["import", tmp_path / "e.zip"],
        ["prune", "--keep", 1],
    ):
        command = command_line("--root", root, *words, "-y", prelude=hurried)
        assert b" B " in shown_on_terminal(command, "stderr")
    assert zipfile.is_zipfile(tmp_path / "e.zip")


@posix_only("ptys")
def test_diffs_are_coloured_on_a_terminal_only(server, root):
    server.value("create", name="n", body="added\n")
    command = command_line("--root", root, "history", "--diff")
    for env, is_coloured in ({}, True), ({"NO_COLOR": "1"}, False):
        assert (b"\x1b[32m+added\x1b[0m" in shown_on_terminal(command, env=env)) == is_coloured
    assert "\x1b" not in run("--root", root, "history", "--diff").out


@posix_only("ptys")
def test_control_characters_do_not_reach_a_terminal(root):
    put(root, {"n.md": "a\x1b]0;title\x07\x9b\rb\n"})
    shown = shown_on_terminal(command_line("--root", root, "read", "n"))
    assert shown.endswith(rb"a\x1b]0;title\x07\x9b\rb" + b"\r\n")
    assert "\x1b]0;title\x07" in run_process("--root", root, "read", "n").out
