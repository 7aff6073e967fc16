"""The tools as shell commands."""

import contextlib
import io
import json
import os
import re
import subprocess

import pytest

from postit import main
from tests.support.files import put, snapshot
from tests.support.in_process import run, run_as_printed
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, command_line, run_process


@pytest.fixture
def postit(root):
    return lambda *args, **options: run("--root", root, *args, **options)


def test_a_day_at_the_terminal(root):
    def postit(*args, **options):
        return run_process("--root", root, *args, **options)

    assert postit("topic-create", "work", "Day job").returncode == 0
    postit("create", "work/deploy", stdin="# Déploy\r\nport 6543\r\n".encode())
    postit("append", "work/deploy", "- a list item")
    postit("edit", "work/deploy", "--", "- a", "--a")
    body = "# Déploy\r\nport 6543\r\n--a list item"
    assert (root / "work/deploy.md").read_bytes() == body.encode()
    assert postit("read", "deploy", "--dir=work").out.partition("\n")[2] == body + "\n"
    assert "port 6543" in postit("recall", "which port?").out
    assert "deploy (" in postit("ls", "work").out
    assert postit("search", "port", "--no-recursive").out.startswith("No match")
    postit("rename", "work/deploy", "ship")
    assert "postit restore" in postit("delete", "work/ship").out
    postit("restore", "work/ship")
    history = json.loads(run("history", "work/ship", "--json", "--limit", 2, "--root", root).out)
    assert [item["action"] for item in history] == ["restore", "delete"]


def test_exit_codes(postit, root):
    failed = run_process("--root", root, "read", "nope")
    assert (failed.returncode, failed.out) == (1, "") and "not_found" in failed.err
    assert "--parents" in postit("create", "a/b", "text").err
    assert json.loads(postit("--json", "read", "nope").err)["code"] == "not_found"
    for words, hint in [
        (["raed", "x"], "'read'"),
        (["read"], "`name`"),
        (["read", "a", "b"], "quotes"),
        (["read", "a", "--ofset", "1"], "--offset"),
        (["read", "a", "--keep", "1"], "--keep"),
        (["recent", "--limit", "many"], "integer"),
        (["recent", "--limit"], "needs a value"),
        (["--transport", "pigeon"], "stdio"),
        (["--port", "99999"], "65535"),
        (["overwrite", "n"], "Stdin is empty"),
        (["prune"], "--keep"),
        (["export"], "missing"),
    ]:
        done = postit(*words)
        assert (done.returncode, done.out) == (2, "") and hint in done.err, words
    assert snapshot(root) == {}


def test_a_missing_argument_is_named(postit):
    assert postit("rollback").err.startswith("postit: TIME is missing.")


def test_stdin_is_never_decoded_by_a_guess(postit, root):
    refused = postit("create", "n", stdin="Привет".encode("cp1251"))
    assert refused.returncode == 2 and "not UTF-8" in refused.err and snapshot(root) == {}
    postit("create", "n", stdin="Привет".encode("utf-16"))
    assert (root / "n.md").read_bytes() == "Привет".encode()


@posix_only("a shell that closes streams")
@pytest.mark.parametrize("words", ["create n <&-", "brief >&-"])
def test_a_closed_stream_is_a_clear_error(root, words):
    command = ["sh", "-c", f'"$@" {words}', "sh", *command_line("--root", root)]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 1 and done.stderr.startswith(b"postit: io_error")


def test_reading_makes_no_root(tmp_path):
    assert "0 notes" in run("brief", "--root", tmp_path / "none").out
    assert not (tmp_path / "none").exists()


def test_only_the_brief_is_paged(postit, root):
    put(root, {"TOPIC.md": "line\n" * 9000, "n.md": "line\n" * 9000})
    assert (
        postit("read", "n").out.count("line\n")
        == postit("search", "line").out.count(": line")
        == 9000
    )
    assert len(postit("brief").out) <= 9500


def test_head_gives_no_traceback(root):
    put(root, {"n.md": "line\n" * 200_000})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command_line("--root", root, "read", "n"), **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 0)


def test_help(postit):
    assert re.search(r"\n  recall QUERY +find a note\n", postit("--help").out)
    assert "--if-version" in postit("edit", "--help").out
    assert "--recall-hook" in postit("help", "install").out
    assert "opencode" in postit("install").out


def test_help_leads_with_the_everyday_commands_each_on_a_short_line(postit):
    _, _, everyday, *_ = postit("--help").out.split("\n\n")
    rows = everyday.splitlines()[1:]
    commands = [row.split()[0] for row in rows]
    assert 8 <= len(rows) <= 12 and max(map(len, rows)) <= 80
    assert {"install", "review", "rules", "explain", "rollback", "doctor"} <= set(commands)
    for row, command in zip(rows, commands):
        assert re.fullmatch(r"  \S.*\S {2,}\w+ .+", row)
        assert postit(command, "--help").out.startswith(f"usage: postit {command}")


def test_upkeep_makes_no_root(tmp_path):
    for words in ["prune", "--keep", 1], ["purge", "n"], ["rollback", "1h"], ["export", "e.zip"]:
        done = run("--root", tmp_path / "typo", *words, cwd=tmp_path)
        assert done.returncode == 1 and "--root" in done.err
    assert os.listdir(tmp_path) == ["home"]


def test_a_program_can_capture_the_output_of_main(root):
    put(root, {"n.md": "東京"})
    with contextlib.redirect_stdout(io.StringIO()) as captured:
        assert main(["--root", str(root), "read", "n"]) == 0
    assert captured.getvalue().endswith("\n東京\n")


@pytest.mark.parametrize("yes, no", [("1", "0"), ("yes", "no"), ("On", "off"), ("true", "false")])
def test_one_rule_for_all_booleans(postit, root, yes, no):
    put(root, {"t/n.md": ""})
    for value, count in (yes, 2), (no, 1):
        listed = postit("ls", f"--json={yes}", f"--recursive={value}")
        assert len(json.loads(listed.out)["items"]) == count
    assert json.loads(postit("read", "none", f"--json={yes}").err)["code"] == "not_found"


def test_version():
    assert re.fullmatch(r"postit \d+\.\d+\.\d+\n", run_process("--version").out)


def test_the_agent_postit_command_keeps_that_tools_names(serve_process):
    server = serve_process("--transport", "stdio", entry="agent_postit")
    assert "postit.read" in server.tool_names()
    assert server.rpc("initialize")["result"]["serverInfo"]["name"] == "agent-postit"
    assert server.value("capabilities")["server_name"] == "agent-postit"


@pytest.mark.parametrize("words", [["history"], ["search", "--", "-text"]])
def test_a_continuation_works_as_printed(server, root, words):
    for name in "abc":
        server.value("create", name=name, body="-text")
    first = run("--root", root, "--limit", "1", *words).out
    second = run_as_printed(first.rpartition("Continue: ")[2].removesuffix("]\n")).out
    assert re.search(r"\bb\b", second.split("\n")[0])
