"""What each kind of event costs, with hooks started as `install` starts them."""

import collections
import functools
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.notes import generate
from tests.benchmarks.pipe import BARE_PYTHON, POSTIT, launched, median_ms
from tests.support.files import repository

RULES = "- Be brief.\n- Before `git commit`, run the whole suite.\n- Use `pnpm`, never `npm`.\n"


def script(size):
    """A long command that has a cue's words, and so must be taken apart, but matches no rule."""
    line = "git add 'a commit'\n"
    return {"tool_name": "Bash", "tool_input": {"command": line * (size // len(line))}}


def events(root, question):
    lines = [file.read_text().split("\n")[3] for file in sorted(root.glob("t0/n*.md"))]
    log = [f"12:00:{second:02} INFO worker: {lines[second]}" for second in range(40)]
    ran = {"tool_name": "Bash", "tool_input": {"command": "make"}}
    return {
        "the start": {"hook_event_name": "SessionStart", "source": "startup"},
        "a prompt": {"hook_event_name": "UserPromptSubmit", "prompt": question},
        "a log of 40 lines": {"hook_event_name": "UserPromptSubmit", "prompt": "\n".join(log)},
        "small talk": {"hook_event_name": "UserPromptSubmit", "prompt": "thanks, that works"},
        "before a command": {"hook_event_name": "PreToolUse", **ran},
        "before one of 10 KB": {"hook_event_name": "PreToolUse", **script(10_000)},
        "before one of 1 MB": {"hook_event_name": "PreToolUse", **script(1_000_000)},
        "a command that worked": {"hook_event_name": "PostToolUse", **ran, "tool_response": {}},
    }


def hook_speed(count, release):
    """All take turns, or the machine's drift would decide. Each event is a new session's."""

    def run_hook(command, event):
        fields = {**event, "cwd": str(checkout), "session_id": str(next(sessions))}
        flags = ["--root", str(root), "--project", "auto", "--client", "claude-code"]
        words = [*command, "hook", *flags]
        done = subprocess.run(
            words, input=json.dumps(fields).encode(), capture_output=True, env=env
        )
        if done.stderr:
            raise RuntimeError(done.stderr)

    commands = {"postit": POSTIT, **({"release": launched(release)} if release else {})}
    sessions = itertools.count()
    times = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "notes")
        root.mkdir()
        checkout = repository(Path(scratch, "shop"))
        env = {**os.environ, "XDG_CACHE_HOME": scratch, "LOCALAPPDATA": scratch}
        by_label = events(root, generate(root, count))
        (root / "TOPIC.md").write_text(RULES)
        time.sleep(0.1)  # as a note that has only just changed is treated apart
        for _ in range(25 if count <= 1000 else 5):
            floor = median_ms(lambda: subprocess.run(BARE_PYTHON, capture_output=True), 3)
            times["floor"].append(floor)
            for (label, event), name in itertools.product(by_label.items(), commands):
                action = functools.partial(run_hook, commands[name], event)
                times[label, name].append(median_ms(action, 1))
    floor = statistics.median(times["floor"])
    print(f"\n{count:,} notes in view; median ms, and times the floor of {floor:.1f}")
    print(" " * 24 + "".join(f"{name:>16}" for name in commands))
    for label in by_label:
        figures = [statistics.median(times[label, name]) for name in commands]
        print(f"{label:<24}" + "".join(f"{one:9.1f}{one / floor:7.1f}" for one in figures))
