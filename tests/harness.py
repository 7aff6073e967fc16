"""Drives real postit processes: a server over its pipe, or one shell command."""

import argparse
import base64
import contextlib
import hashlib
import io
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import pytest

import postit

REPO = Path(__file__).resolve().parent.parent
SCRIPT = REPO / "postit.py"
WINDOWS = sys.platform == "win32"
PATIENCE = 120  # seconds; only ends a hung test
META = "io.modelcontextprotocol/"
MODERN = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": {}}
START = {"hook_event_name": "SessionStart", "source": "startup"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def posix_only(lacking):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows lacks {lacking}")


def slow_except(cases, *quick):
    """Cases for `parametrize`, of which only these few are in the quick tier."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def command_line(*args, prelude=None, entry="main"):
    """`prelude` is code that runs in the server first, to inject a fault or lower a limit.

    The file is imported, as a script would be compiled anew for each of thousands of starts.
    """
    lines = [
        "import os, sys",
        "sys.dont_write_bytecode = False",
        f"sys.path.insert(0, {str(REPO)!r})",
        "import postit",
        prelude or "",
        f"sys.exit(postit.{entry}())",
    ]
    isolation = ["-I"] if prelude is None else []
    return [sys.executable, *isolation, "-S", "-c", "\n".join(lines), *map(str, args)]


def run_process(*args, stdin=b"", env=None, cwd=None, prelude=None):
    """One shell command, in a real process. `out` and `err` are its output as text."""
    done = subprocess.run(
        command_line(*args, prelude=prelude),
        input=stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=PATIENCE,
    )
    return with_text(done)


def run(*args, stdin=b"", env=None, cwd=None):
    """As `run_process`, but through `postit.main` in this process. It cannot start a server."""
    words = list(map(str, args))
    stdout = captured_stream()
    stderr = captured_stream()
    with (
        reading_from(stdin),
        working_in(cwd),
        mock.patch.dict(os.environ, env) if env else contextlib.nullcontext(),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        status = postit.main(words)
    printed = stdout.buffer.getvalue(), stderr.buffer.getvalue()
    return with_text(subprocess.CompletedProcess(words, status, *printed))


def with_text(done):
    done.out = done.stdout.decode()
    done.err = done.stderr.decode(errors="replace")
    assert "Traceback" not in done.err, done.err
    return done


def captured_stream():
    return io.TextIOWrapper(
        io.BytesIO(), "utf-8", errors="backslashreplace", newline="", write_through=True
    )


@contextlib.contextmanager
def reading_from(data):
    """Put these bytes behind file descriptor 0, which postit reads in place of `sys.stdin`."""
    usual = os.dup(0)
    try:
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.seek(0)
            os.dup2(file.fileno(), 0)
            yield
    finally:
        os.dup2(usual, 0)
        os.close(usual)


@contextlib.contextmanager
def working_in(folder):
    """Change the working folder for a while. None leaves it as it is."""
    with pytest.MonkeyPatch.context() as patch:
        if folder:
            patch.chdir(folder)
        yield


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


def tool_call(tool, /, id=1, **arguments):
    return request("tools/call", {"name": tool, "arguments": arguments}, id)


def put(root, files):
    """Write files by hand, as a person's editor would. None makes a folder."""
    for name, content in files.items():
        path = root / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def snapshot(root, own_files=True):
    """Every file's bytes, and None for every folder. `own_files` are those in `.postit`."""
    found = {}
    for path in root.iterdir() if root.is_dir() else []:
        if path.is_symlink() or (path.name == ".postit" and not own_files):
            continue
        if path.is_dir():
            inside = snapshot(path, own_files)
            found[path.name] = None
            found.update({f"{path.name}/{name}": data for name, data in inside.items()})
        else:
            found[path.name] = path.read_bytes()
    return found


def logs(root):
    return sorted(root.glob(".postit/history-v1/*/*.jsonl"))


def dotted(tool):
    if tool.endswith(("_memory", "_memory_history")):
        return tool
    return tool.replace("_", ".", 1) if tool.startswith("topic_") else f"postit.{tool}"


class Calls:
    """Tool calls by short name (`read`, `topic_write`), on top of a transport's `ask`."""

    def rpc(self, method, **params):
        return self.ask(request(method, params))

    def result(self, tool, /, **arguments):
        return self.ask(tool_call(tool, **arguments))["result"]

    def value(self, tool, /, **arguments):
        result = self.result(dotted(tool), arg=arguments)
        assert result["isError"] is False, result
        return result["structuredContent"]["result"]

    def text(self, tool, /, **arguments):
        result = self.result(dotted(tool).replace(".", "_"), **arguments)
        assert result["isError"] is False, result
        assert "structuredContent" not in result
        return result["content"][0]["text"]

    def error(self, tool, /, **arguments):
        """A failure as `code: message`."""
        result = self.result(dotted(tool), arg=arguments)
        assert result["isError"] is True, result
        failure = json.loads(result["content"][0]["text"])
        assert list(failure) == ["code", "message"]
        return f"{failure['code']}: {failure['message']}"

    def code(self, tool, /, **arguments):
        return self.error(tool, **arguments).partition(":")[0]

    def paths(self, tool, /, **arguments):
        return [item["path"] for item in self.value(tool, **arguments)]

    def tool_names(self):
        return [tool["name"] for tool in self.rpc("tools/list")["result"]["tools"]]


def keywords_for(flags):
    """A server's flags, as the keywords of `Postit`."""
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS, allow_abbrev=False)
    for name in "--root", "--project":
        parser.add_argument(name)
    for name in "--repo-notes", "--only", "--suffixes", "--tools", "--attach-from":
        parser.add_argument(name, action="append")
    for name in "--read-only", "--dotted-names":
        parser.add_argument(name, action="store_true")
    parser.add_argument("--max-chars", type=int)
    return vars(parser.parse_args(map(str, flags)))


class LocalServer(Calls):
    """A server in this process. Each message goes through JSON, as on a pipe."""

    def __init__(self, *flags, cwd=None):
        self.cwd = cwd
        with working_in(cwd):
            self.memory = postit.Postit(**keywords_for(flags))

    def ask(self, message):
        with working_in(self.cwd):
            reply = self.memory.handle(json.loads(json.dumps(message)))
        return json.loads(json.dumps(reply, allow_nan=False))


class Process:
    """A running postit, with its output read in the background."""

    def __init__(self, command, env=None, cwd=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        self.stdout = queue.Queue()
        self.stderr = queue.Queue()
        for stream, lines in (self.process.stdout, self.stdout), (self.process.stderr, self.stderr):
            threading.Thread(target=self._pump, args=(stream, lines), daemon=True).start()

    @staticmethod
    def _pump(stream, lines):
        with stream:
            for line in stream:
                lines.put(line)
        lines.put(b"")

    def close_stdin(self):
        try:
            self.process.stdin.close()
        except OSError:
            assert self.process.wait(PATIENCE) is not None

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.close_stdin()

    def finish(self):
        """Close stdin, wait for the exit, and return the rest of stderr."""
        self.close_stdin()
        self.process.wait(PATIENCE)
        return b"".join(iter(lambda: self.stderr.get(timeout=PATIENCE), b"")).decode()


class StdioServer(Process, Calls):
    """A real server, over its pipe."""

    def send(self, message):
        data = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self):
        line = self.stdout.get(timeout=PATIENCE)
        if not line.endswith(b"\n"):
            raise EOFError(self.finish())
        assert line.isascii() and not line.endswith(b"\r\n")
        return json.loads(line)

    def ask(self, message):
        self.send(message)
        return self.receive()


def versions_of(server, name):
    """A note's history as [action, path, text], newest first."""
    return [
        [
            item["action"],
            item["path"],
            item["version"] and server.value("history", name=name, at=item["version"])["body"],
        ]
        for item in server.value("history", name=name, limit=9999)
    ]


def repository(folder, origin=None):
    """As much of a git repository as postit reads."""
    remote = f'[remote "origin"]\n\turl = {origin}\n' if origin else ""
    put(folder, {".git/config": f"[core]\n\tbare = false\n{remote}"})
    return folder


def run_handler(handler, event, env=None):
    """Run an installed hook as its client would."""
    if handler.get("shell") == "powershell":
        pytest.skip("Wine lacks PowerShell")
    command = [handler["command"], *handler["args"]] if "args" in handler else handler["command"]
    return subprocess.run(
        command,
        shell=isinstance(command, str),
        input=json.dumps(event).encode(),
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=PATIENCE,
    )


def context_from(done):
    """What a hook adds to the conversation; None for nothing."""
    assert done.returncode == 0, done.stderr
    if not done.stdout:
        return None
    reply = json.loads(done.stdout)
    return reply.get("additional_context") or reply["hookSpecificOutput"]["additionalContext"]


def texts_in_history(root):
    """The bytes of every version, by the README's recipe, so without postit."""
    versions = {None: b""}
    for log in logs(root):
        for record in map(json.loads, log.read_bytes().splitlines()):
            added = base64.b64decode(record.get("base64", "")) or record.get("text", "").encode()
            base = versions[record.get("extends")]
            at = record.get("at", 0)
            if record["version"]:
                versions[record["version"]] = base[:at] + added + base[at:]
    return set(versions.values())


def linux_only(needed):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"needs {needed}")


def findings_in(root):
    """What the doctor finds."""
    return json.loads(run("--root", root, "doctor", "--json").out)["findings"]


def run_json(root, *words):
    """The JSON value of a command that must succeed."""
    done = run("--root", root, *words, "--json")
    assert done.returncode == 0, f"{words[0]} fails\n{done.out}{done.err}"
    return json.loads(done.out)


def tree_of(root):
    """A snapshot without postit's own files."""
    return snapshot(root, own_files=False)


def files_of(root):
    """The tree without its folders."""
    return {name: data for name, data in tree_of(root).items() if data is not None}


def version_of(data):
    return hashlib.sha256(data).hexdigest()[:12]


def put_notes(folder, notes):
    """As `put`, by the notes' names."""
    put(Path(folder), {f"{name}.md": text for name, text in notes.items()})


DATA = REPO / "tests/data"


def data_set(name):
    return json.loads((DATA / name).read_bytes())


FAULTS = f"sys.path.append({str(REPO / 'tests')!r})\nimport faults"


def run_at_keyboard(command, typed):
    """Run a command whose stdin is a terminal."""
    keyboard, terminal = os.openpty()
    os.write(keyboard, typed)
    done = subprocess.run(command, stdin=terminal, capture_output=True, timeout=PATIENCE)
    os.close(keyboard)
    os.close(terminal)
    return done


def shown_on_terminal(command, stream="stdout", env=None):
    """The bytes that a command writes to a stream which is a terminal."""
    screen, terminal = os.openpty()
    env = {**os.environ, **(env or {})}
    subprocess.run(command, env=env, timeout=PATIENCE, **{stream: terminal})
    shown = os.read(screen, 9999)
    os.close(screen)
    os.close(terminal)
    return shown


def notes_in(tree):
    return {path: data for path, data in tree.items() if path.endswith(".md")}


def reset(root, files):
    """Make the folder hold these files and nothing else."""
    for child in root.iterdir():
        shutil.rmtree(child) if child.is_dir() else child.unlink()
    put(root, files)


def now():
    """A moment that no file system's coarse clock confuses with what comes before or after."""
    time.sleep(0.02)
    moment = f"{time.time():.6f}"
    time.sleep(0.02)
    return moment


def texts_of(server, name):
    """Those of a note's versions, newest first."""
    return [text for _, _, text in versions_of(server, name) if text is not None]


def outline(server, name):
    return server.value("ls", name=name)["note_mode"]


def worktree_of(main):
    """A worktree of this repository, in the folder `feature` beside it."""
    worktree = main.with_name("feature")
    put(main, {".git/worktrees/w/commondir": "../..\n"})
    put(worktree, {".git": f"gitdir: {main / '.git/worktrees/w'}\n"})
    return worktree


def wiring(cwd=None):
    """What the doctor says of each client, by client and scope."""
    done = run_process("doctor", "--json", cwd=cwd)
    assert done.returncode == 0
    return {(one["client"], one["scope"]): one for one in json.loads(done.out)["clients"]}


def configs(folder):
    """The files in a folder, without the backups."""
    return {name: data for name, data in snapshot(folder).items() if data and ".bak" not in name}


DEVIN = "AppData/Roaming/devin" if WINDOWS else ".config/devin"


def install(client, *flags, **options):
    """Run the installer, which must succeed, in a real process. Returns its output."""
    done = run_process("install", client, "--yes", *flags, **options)
    assert done.returncode == 0, done.err
    return done.out


def load(file):
    return json.loads(file.read_bytes())


def handlers(file, event="SessionStart"):
    return [handler for item in load(file)["hooks"][event] for handler in item.get("hooks", [item])]


COPILOT_HOOKS = ".copilot/hooks/postit.json"


PLUGIN = ".config/opencode/plugins/postit.js"


# For each client: its hook file, and its names for the start and for a prompt.
HOOKS = {
    "claude-code": (".claude/settings.json", "SessionStart", "UserPromptSubmit"),
    "codex": (".codex/hooks.json", "SessionStart", "UserPromptSubmit"),
    "gemini": (".gemini/settings.json", "SessionStart", "BeforeAgent"),
    "cursor": (".cursor/hooks.json", "sessionStart", "beforeSubmitPrompt"),
    "vscode": (".copilot/hooks/postit.json", "SessionStart", "UserPromptSubmit"),
    "devin": (f"{DEVIN}/config.json", "SessionStart", "UserPromptSubmit"),
}


def handlers_of(folder, client):
    """A client's handlers for the start, in a home or a project."""
    file, start, _ = HOOKS[client]
    return handlers(folder / file, start)


def command_in(file, key="mcpServers"):
    """The words of postit's entry in a config, whose servers are under `key`."""
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".toml":
        lines = text.partition(f"[{key}.postit]\n")[2].splitlines()[:2]
        entry = {
            name: json.loads(value) for name, value in (line.split(" = ", 1) for line in lines)
        }
    else:
        entry = json.loads(text)[key]["postit"]
    return entry["command"] if key == "mcp" else [entry["command"], *entry["args"]]
