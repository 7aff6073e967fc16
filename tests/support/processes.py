"""Real postit processes: a server over its pipe, or one shell command."""

import json
import os
import queue
import subprocess
import sys
import threading

from tests.support.calls import Calls, tool_call
from tests.support.files import REPO

PATIENCE = 120  # seconds; only ends a hung test
FAULTS = "from tests.support import faults"  # a prelude


def steps(stride=1):
    """The steps at which to inject a fault. The caller stops once its work gets through."""
    yield from range(1, 3000, stride)
    raise AssertionError("the work never got through")


def crash_at(step):
    """A prelude that ends a command at that call of those which change the disk."""
    return f"{FAULTS}\nfaults.plan.update(mode='crash', left={step})"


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


def with_text(done):
    done.out = done.stdout.decode()
    done.err = done.stderr.decode(errors="replace")
    assert "Traceback" not in done.err, done.err
    return done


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


def stuck_in_a_write(serve_process, **options):
    prelude = "import time\nos.replace = lambda *a: (os.write(2, b'stuck\\n'), time.sleep(600))"
    holder = serve_process(prelude=prelude, **options)
    holder.send(tool_call("postit_append", name="n", content="never"))
    assert holder.stderr.get(timeout=PATIENCE) == b"stuck\n"
    return holder
