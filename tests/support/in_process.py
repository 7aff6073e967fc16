"""Servers and commands that run in the test's own process, which is much quicker."""

import argparse
import contextlib
import io
import json
import os
import shlex
import subprocess
import tempfile
from unittest import mock

import pytest

import postit
from tests.support.calls import Calls
from tests.support.processes import with_text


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


def keywords_for(flags):
    """A server's flags, as the keywords of `Postit`."""
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS, allow_abbrev=False)
    for name in "--root", "--project":
        parser.add_argument(name)
    for name in "--repo-notes", "--only", "--suffixes", "--tools", "--attach-from":
        parser.add_argument(name, action="append")
    for name in "--read-only", "--dotted-names", "--lock-rules":
        parser.add_argument(name, action="store_true")
    parser.add_argument("--max-chars", type=int)
    return vars(parser.parse_args(map(str, flags)))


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


def run_json(root, *words):
    """The JSON value of a command that must succeed."""
    done = run("--root", root, *words, "--json")
    assert done.returncode == 0, f"{words[0]} fails\n{done.out}{done.err}"
    return json.loads(done.out)


def findings_in(root):
    """What the doctor finds."""
    return json.loads(run("--root", root, "doctor", "--json").out)["findings"]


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


def run_as_printed(command, **options):
    """Run a command line that postit has printed, less the words that start postit."""
    words = shlex.split(command)
    start = next(at for at, word in enumerate(words) if word.endswith(("postit", "postit.py")))
    return run(*words[start + 1 :], **options)
