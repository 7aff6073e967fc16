"""The stdio server as a process: starting, its pipes, and ending."""

import json
import os
import subprocess
import sys

from tests.support.calls import request, tool_call
from tests.support.files import SCRIPT, put
from tests.support.marks import posix_only
from tests.support.processes import PATIENCE, command_line, run_at_keyboard, run_process

PING = json.dumps(request("ping")).encode() + b"\n"


def test_the_file_serves_alone_in_an_empty_folder(spawn, tmp_path, home):
    put(tmp_path, {"empty/postit.py": SCRIPT.read_bytes()})
    server = spawn([sys.executable, "-I", "-S", "postit.py"], cwd=tmp_path / "empty")
    server.value("create", name="n", body="x")
    assert (home / ".agent-postit/n.md").read_bytes() == b"x"
    assert os.listdir(tmp_path / "empty") == ["postit.py"]


def test_an_unwritable_root_gives_errors_and_the_server_goes_on(serve_process, tmp_path):
    put(tmp_path, {"file": "x"})
    server = serve_process(root=tmp_path / "file/notes")
    assert server.code("create", name="n", body="x") == "io_error"
    assert server.rpc("ping")["result"] == {}


def test_a_code_page_does_not_touch_the_pipe(serve_process, root):
    server = serve_process(prelude="", env={"PYTHONIOENCODING": "cp1252"})
    text = "Ðá 東京 🙂\u2028"
    server.ask(
        json.dumps(tool_call("postit_create", name="n", body=text), ensure_ascii=False).encode()
        + b"\n"
    )
    assert (root / "n.md").read_bytes() == text.encode()
    assert server.value("read", name="n")["body"] == text


def test_stdout_holds_only_replies_and_all_are_sent_before_exit(tmp_path):
    lines = [b"junk", json.dumps(tool_call("postit_read", name="x")).encode(), PING.strip()]
    done = run_process("--root", tmp_path / "first-run", stdin=b"\n".join(lines))
    assert [json.loads(line)["jsonrpc"] for line in done.stdout.splitlines()] == ["2.0"] * 3
    assert done.returncode == 0


def exit_after_closing_stdout(root, then_send):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command_line("--root", root), bufsize=0, **pipes) as process:
        process.stdin.write(PING)
        process.stdout.readline()
        process.stdin.write(then_send)
        process.stdout.close()
        return process.wait(PATIENCE), process.stderr.read()


def test_a_reply_to_a_closed_stdout_ends_the_server(root):
    put(root, {"n.md": "x" * 500_000})
    reads = json.dumps(request("resources/read", {"uri": "postit://note/n"})).encode() + b"\n"
    assert exit_after_closing_stdout(root, reads) == (0, b"")


@posix_only("SIGTERM")
def test_sigterm_lets_a_write_finish(serve_process, root):
    prelude = "sync = os.fsync\nos.fsync = lambda fd: (os.kill(os.getpid(), 15), sync(fd))"
    server = serve_process("--log", "off", prelude=prelude)
    assert server.value("create", name="n", body="x")["body"] == "x"
    assert (server.process.wait(PATIENCE), server.finish()) == (0, "")
    assert (root / "n.md").read_bytes() == b"x"


def test_the_handshake_reads_no_note_and_takes_no_lock(serve_process, root):
    """It reads only the pages, for which it may list the root."""
    put(root, {f"t/{number}.md": "x" for number in range(200)})
    put(root, {"n.md": "x", "TOPIC.md": "- Indent with tabs."})
    prelude = (
        "allowed = [os.path.join(sys.argv[2], name) for name in ('TOPIC.md', '.postitignore')]\n"
        "def watch(event, args):\n"
        "    if event not in ('open', 'os.scandir', 'os.listdir') or str(args[0]) in allowed:\n"
        "        return\n"
        "    if str(args[0]).startswith(sys.argv[2]) and str(args[0])[len(sys.argv[2]) + 1 :]:\n"
        "        os._exit(9)\n"
        "sys.addaudithook(watch)"
    )
    server = serve_process(prelude=prelude)
    assert server.rpc("initialize")["result"] and len(server.tool_names()) == 23
    server.send(tool_call("postit_recent"))
    assert server.process.wait(PATIENCE) == 9


@posix_only("ptys")
def test_on_a_terminal_it_says_what_it_waits_for(root):
    done = run_at_keyboard(command_line("--root", root), b"\x04")
    assert b"waiting for an MCP client" in done.stderr and b"--help" in done.stderr
    assert done.stdout == b""


def test_calls_sent_without_waiting_keep_their_order(stdio, root):
    stdio.value("create", name="n", body="")
    for number in range(20):
        stdio.send(tool_call("postit_append", id=number, name="n", content=f"{number}\n"))
    assert [stdio.receive()["id"] for _ in range(20)] == list(range(20))
    assert (root / "n.md").read_bytes() == "".join(f"{number}\n" for number in range(20)).encode()
