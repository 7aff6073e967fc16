"""A user's machine in a scratch folder: a home, two repositories, a memory and one agent."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile

from agent_clients import CLIENTS, write

TIMEOUT_SECONDS = 180


class Machine:
    def __init__(self, client_name, script, folder, model):
        self.client = CLIENTS[client_name]
        self.client_name = self.client.installed_as or client_name
        self.script = script
        self.folder = folder
        self.model = model
        self.root = folder / "it's $HOME ${HOME} notes"  # no config or shell may expand this
        self.python = folder / "python3"  # a link, so that a check can take it away
        self.log_in("home")
        (folder / "tmp").mkdir()
        self.python.symlink_to(os.path.realpath(sys.executable))
        for repository in "shop", "blog":
            self.run(["git", "init", "-q", repository], folder)

    def log_in(self, name):
        """Go on as a user with a new home, in which the client is set up for the mock."""
        self.home = self.folder / name
        self.home.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.folder / "tmp"),
            **self.client.configure(self.model.url, self.home),
        }

    def run(self, words, folder, may_fail=False):
        """The output of a command, which must succeed unless it `may_fail`."""
        # A file and not a pipe, which a client's lingering child would hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                words,
                cwd=folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                outcome = process.wait(TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # npm's launchers start the real program
                process.wait()
                outcome = "a timeout"
            log.seek(0)
            output = log.read()
        assert may_fail or outcome == 0, f"{words[0]} ended with {outcome}:\n{output[-2000:]}"
        return output

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return self.run(["git", *identity, *words], self.folder / "shop")

    def write_note(self, path, text):
        write(self.root / f"{path}.md", text)

    def install(self, *flags, parts=("--full",)):
        words = ["install", self.client_name, *parts, "--yes", "--root", self.root, *flags]
        self.run([self.python, self.script, *words], self.folder)

    def delay_python(self, seconds):
        """Make the installed Python start late, as on a busy machine."""
        real = shlex.quote(str(self.python.resolve()))
        self.python.unlink()
        write(self.python, f'#!/bin/sh\nsleep {seconds}\nexec {real} "$@"\n')
        self.python.chmod(0o755)

    def converse(self, prompt, flags=(), repository="shop", may_fail=False):
        """Run the client on one prompt, and give its output."""
        words = [*self.client.command, *flags, self.client.prompt_flag, prompt]
        return self.run(words, self.folder / repository, may_fail)

    def ask(self, prompt, calls=(), flags=(), repository="shop"):
        """The requests of a session in which the model makes these calls, one a turn."""
        self.model.start(calls)
        output = self.converse(prompt, flags, repository)
        requests = self.model.requests
        assert len(requests) > len(calls), f"only {len(requests)} requests came:\n{output[-2000:]}"
        return requests

    def resume(self, prompt):
        """The first request on going on with the last session."""
        return self.ask(prompt, flags=self.client.resume_flags)[0]

    def delegate(self, calls):
        """The first request of the subagent that these calls start."""
        self.ask("Hand this over.", calls)
        assert self.model.subagent_requests, "no subagent started"
        return self.model.subagent_requests[0]
