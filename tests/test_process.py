"""The stdio server as a process: flags, the call log, starting and ending."""

import json
import os
import re
import subprocess
import sys

from harness import (
    PATIENCE,
    SCRIPT,
    command_line,
    posix_only,
    put,
    request,
    run_at_keyboard,
    run_process,
    tool_call,
)

PING = json.dumps(request("ping")).encode() + b"\n"


def root_of(server):
    return server.value("capabilities")["store_root"]


def test_the_file_serves_alone_in_an_empty_folder(spawn, tmp_path, home):
    put(tmp_path, {"empty/postit.py": SCRIPT.read_bytes()})
    server = spawn([sys.executable, "-I", "-S", "postit.py"], cwd=tmp_path / "empty")
    server.value("create", name="n", body="x")
    assert (home / ".agent-postit/n.md").read_bytes() == b"x"
    assert os.listdir(tmp_path / "empty") == ["postit.py"]


def test_the_root_is_never_a_surprise(serve_process, home, tmp_path):
    defaults = {root_of(serve_process(root=None, cwd=cwd)) for cwd in (home, tmp_path)}
    assert defaults == {str(home / ".agent-postit")}
    env = {"POSTIT_ROOT": "~/from/env"}
    assert root_of(serve_process(root=None, env=env)) == str(home / "from/env")
    assert root_of(serve_process(root="~/notes", env=env)) == str(home / "notes")
    assert (home / "from/env").is_dir()


def test_host_and_port_variables_do_not_imply_http_and_a_flag_beats_its_variable(serve_process):
    assert serve_process(env={"POSTIT_PORT": "1", "POSTIT_HOST": "localhost"}).tool_names()
    assert serve_process("--transport", "stdio", env={"POSTIT_TRANSPORT": "http"}).tool_names()


def test_version():
    assert re.fullmatch(r"postit \d+\.\d+\.\d+\n", run_process("--version").out)


def test_call_log(stdio):
    stdio.value("create", name="n", body="SECRET", dir="t", parents=True)
    stdio.code("search", pattern="SECRET(")
    log = stdio.finish()
    assert "SECRET" not in log and " " not in log
    ok, failed = map(json.loads, log.splitlines())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", ok.pop("ts"))
    assert ok.pop("duration_ms") >= 0
    assert ok == {
        "session_id": None,
        "tool": "postit.create",
        "dir": "t",
        "name": "n",
        "outcome": "ok",
    }
    assert (failed["outcome"], failed["error_code"]) == ("error", "invalid_argument")


def test_log_to_a_file_nowhere_or_an_unwritable_place(serve_process, tmp_path):
    put(tmp_path, {"log": "earlier\n"})
    for target, complaints in (tmp_path / "log", 0), ("off", 0), (tmp_path / "no/log", 1):
        server = serve_process(env={"POSTIT_LOG": str(target)})
        assert server.value("recent") == server.value("recent") == []
        assert len(server.finish().splitlines()) == complaints
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[0] == "earlier" and len(lines) == 3


@posix_only("select on pipes")
def test_a_client_that_never_reads_stderr_is_still_served(root):
    calls = b"".join(json.dumps(tool_call("postit_ls")).encode() + b"\n" for _ in range(2000))
    unread, stderr = os.pipe()
    command = command_line("--root", root)
    done = subprocess.run(
        command, input=calls, stdout=subprocess.PIPE, stderr=stderr, timeout=PATIENCE
    )
    os.close(unread)
    os.close(stderr)
    assert done.stdout.count(b"\n") == 2000


def test_an_unwritable_root_gives_errors_and_the_server_goes_on(serve_process, tmp_path):
    put(tmp_path, {"file": "x"})
    server = serve_process(root=tmp_path / "file/notes")
    assert server.code("create", name="n", body="x") == "io_error"
    assert server.rpc("ping")["result"] == {}
    assert "cannot make the root" in server.finish()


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


@posix_only("poll on pipes")
def test_closing_stdout_ends_an_idle_server(root):
    assert exit_after_closing_stdout(root, b"") == (0, b"")


@posix_only("SIGTERM")
def test_sigterm_lets_a_write_finish(serve_process, root):
    prelude = "sync = os.fsync\nos.fsync = lambda fd: (os.kill(os.getpid(), 15), sync(fd))"
    server = serve_process("--log", "off", prelude=prelude)
    assert server.value("create", name="n", body="x")["body"] == "x"
    assert (server.process.wait(PATIENCE), server.finish()) == (0, "")
    assert (root / "n.md").read_bytes() == b"x"


def test_the_handshake_reads_no_note_and_takes_no_lock(serve_process, root):
    put(root, {f"t/{number}.md": "x" for number in range(200)})
    prelude = (
        "def watch(event, args):\n"
        "    if event in ('open', 'os.scandir', 'os.listdir') and sys.argv[2] in str(args[0]):\n"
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


def test_the_agent_postit_command_keeps_that_tools_names(serve_process):
    server = serve_process("--transport", "stdio", entry="agent_postit")
    assert "postit.read" in server.tool_names()
    assert server.rpc("initialize")["result"]["serverInfo"]["name"] == "agent-postit"
    assert server.value("capabilities")["server_name"] == "agent-postit"
