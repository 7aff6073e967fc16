"""What `install --full` writes for each client, in each scope, runs, is upgraded and is removed."""

import itertools
import json
import re
import sys

import pytest

from tests.support.clients import run_handler, wiring
from tests.support.files import SCRIPT, data_set, put, repository, reset, snapshot
from tests.support.in_process import run_as_printed
from tests.support.marks import WINDOWS, linux_only, slow_except
from tests.support.processes import run_process
from tests.support.replies import context_from

START_EVENTS = {"SessionStart", "sessionStart"}
PROMPT_EVENTS = {"UserPromptSubmit", "BeforeAgent", "beforeSubmitPrompt"}
NOTES = {  # the answer is in view only with all of --root, --suffixes and --project
    "TOPIC.md": "Prefers tabs.",
    "projects/app/deploy.txt": "Staging listens on port 6543.",
    "projects/other/deploy.txt": "Staging listens on port 1111.",
}
WITH_HOOKS = ["claude-code", "codex", "copilot", "cursor", "devin", "gemini", "qwen", "vscode"]
CLIENTS = [*WITH_HOOKS, "antigravity", "opencode", "windsurf", "zed"]
QUICK = [("user", "claude-code"), ("project", "cursor")]
SETUPS = [("user", "claude-desktop"), *itertools.product(["user", "project"], CLIENTS)]
SETUPS_WITH_HOOKS = [*itertools.product(["user", "project"], WITH_HOOKS), ("project", "windsurf")]


def for_each(setups):
    return pytest.mark.parametrize("setup", slow_except(setups, *QUICK), ids="-".join)


def members(value):
    """Every key with its value, at any depth of a JSON value."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from members(item)


class Configs:
    """One client's config files in one scope."""

    def __init__(self, scope, client, home, app, root):
        self.scope = scope
        self.client = client
        self.app = app
        self.root = root
        self.folder = home if scope == "user" else app

    def install(self):
        self.run("install", "--full", "--root", self.root, "--suffixes", "txt")

    def point_at(self, script):
        """Make them the files that another copy of postit would have written."""
        for name, text in self.texts().items():
            old, new = (json.dumps(str(path))[1:-1] for path in (SCRIPT, script))
            put(self.folder, {name: text.replace(old, new)})

    def run(self, verb, *options):
        done = run_process(
            verb, self.client, "--scope", self.scope, "--yes", *options, cwd=self.app
        )
        assert done.returncode == 0, done.err

    def texts(self):
        files = snapshot(self.folder).items()
        suffixes = ".json", ".toml", ".js"
        return {name: data.decode() for name, data in files if data and name.endswith(suffixes)}

    def _members(self):
        for name, text in self.texts().items():
            if name.endswith(".json"):
                yield from members(json.loads(text))
            elif name.endswith(".toml"):
                keys = re.findall(r"(?m)^(\w+) = (.*)", text)
                yield "postit", {key: json.loads(value) for key, value in keys}

    def entry_command(self):
        entry, *others = [value for key, value in self._members() if key == "postit"]
        assert len(others) == (self.client == "vscode" and self.scope == "user")  # Copilot's
        return [entry["command"], *entry["args"]] if "args" in entry else entry["command"]

    def handlers(self):
        """postit's, by event."""
        found = {}
        for key, items in self._members():
            is_event = key not in ("hooks", "args", "command") and isinstance(items, list)
            if is_event and "postit.py" in str(items):
                found.setdefault(key, [])
                found[key] += [handler for item in items for handler in item.get("hooks", [item])]
        return found

    def context_for(self, events, **fields):
        """What the client's hook for one of these events adds to the conversation."""
        handlers = self.handlers()
        [name] = events & handlers.keys()
        [handler] = handlers[name]
        event = {"hook_event_name": name, "cwd": str(self.app), **fields}
        if self.client == "cursor":
            event["workspace_roots"] = [str(self.app)]
        return context_from(run_handler(handler, event))


@pytest.fixture
def configs(setup, home, root, tmp_path):
    put(root, NOTES)
    return Configs(*setup, home, repository(tmp_path / "app"), root)


def flags_after(script, command):
    return command[command.index(str(script)) + 1 :]


@for_each(SETUPS)
def test_an_entry_starts_a_server(configs, spawn):
    configs.install()
    server = spawn(configs.entry_command(), cwd=configs.app)
    assert server.paths("search", pattern="Staging") == ["projects/app/deploy.txt"]


@pytest.mark.parametrize("state", ["installed", "upgraded"])
@for_each(SETUPS_WITH_HOOKS)
def test_the_hooks_give_the_front_page_and_the_answering_note(configs, state):
    if WINDOWS and configs.client != "claude-code":
        pytest.skip("only Claude Code's hooks run with no shell")
    configs.install()
    if state == "upgraded":
        configs.run("install", "--full")
    assert "Prefers tabs." in configs.context_for(START_EVENTS, source="startup")
    answer = configs.context_for(PROMPT_EVENTS, prompt="Which port does staging listen on?")
    assert "6543" in answer and "1111" not in answer


@for_each(SETUPS)
def test_an_upgrade_keeps_the_flags_and_leaves_one_handler_for_each_event(configs, tmp_path):
    old_script = tmp_path / "outdated/postit.py"
    configs.install()
    configs.point_at(old_script)
    old_flags = flags_after(old_script, configs.entry_command())
    old_events = configs.handlers().keys()
    configs.run("install", "--full")
    assert flags_after(SCRIPT, configs.entry_command()) == old_flags
    counts = {event: len(handlers) for event, handlers in configs.handlers().items()}
    assert counts == dict.fromkeys([*old_events, *counts], 1)
    assert [name for name, text in configs.texts().items() if "outdated" in text] == []


@for_each(SETUPS)
def test_uninstall_removes_all_of_it(configs):
    configs.install()
    assert configs.entry_command()
    configs.run("uninstall")
    assert [name for name, text in configs.texts().items() if "postit" in text] == []


@linux_only("the folders and the shell of the configs on record")
@for_each([tuple(key.split()) for key in data_set("release-1.3.0/installs.json")])
def test_what_release_1_3_installed_becomes_a_fresh_install_or_nothing(configs):
    def parsed():
        return {
            name: json.loads(text) if name.endswith(".json") else text
            for name, text in configs.texts().items()
        }

    def put_the_old():
        reset(configs.folder, {".git/config": ""} if configs.scope == "project" else {})
        for name, text in data_set("release-1.3.0/installs.json")[
            f"{configs.scope} {configs.client}"
        ].items():
            for mark, value in {
                "@PYTHON@": python,
                "@SCRIPT@": SCRIPT,
                "@ROOT@": configs.root,
            }.items():
                text = text.replace(mark, str(value))
            put(configs.folder, {name: text})

    configs.install()
    python = configs.entry_command()[0]
    fresh = parsed()
    put_the_old()
    configs.run("install")
    assert parsed() == fresh
    put_the_old()
    configs.run("uninstall")
    assert [name for name, text in configs.texts().items() if "postit" in text] == []


@linux_only("the folders and the shell of the configs on record")
@pytest.mark.parametrize("client", slow_except(["claude-code", "codex", "opencode"], "codex"))
def test_the_doctor_says_to_finish_an_upgrade(home, root, client):
    for name, text in data_set("release-1.3.0/installs.json")[f"user {client}"].items():
        text = text.replace("@PYTHON@", sys.executable).replace("@SCRIPT@", str(SCRIPT))
        put(home, {name: text.replace("@ROOT@", str(root))})
    fix = wiring("--root", root)[client, "user"]["fix"]
    assert run_as_printed(f"{fix} --yes").returncode == 0 and " install " in fix
    assert wiring("--root", root)[client, "user"]["fix"] == ""
