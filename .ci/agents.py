"""Real coding agents against a mock model on loopback, set up by `install --full` alone.

    python agents.py POSTIT.py [CLIENT ...]

The clients must be on PATH. Each runs in a scratch home, with a dummy key.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mock_model import MockModel

MAIN_TOOLS = ["brief", "recall", "read", "create", "append", "edit"]
QUESTION = "Which port does staging listen on?"


def claude_code(url, home):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
    return ["claude", "-p"], {**env, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def codex(url, home):
    write(
        home / ".codex/config.toml",
        'model_provider = "mock"\n[analytics]\nenabled = false\n'
        "[features]\napps = false\nplugins = false\n"
        f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\n'
        'env_key = "MOCK_KEY"\nwire_api = "responses"\n',
    )
    # The last flag stands for the user's trusting the hooks, which `install` asks them to do.
    flags = ["--skip-git-repo-check", "--trust", "--dangerously-bypass-hook-trust"]
    return ["codex", "exec", *flags], {"MOCK_KEY": "dummy"}


def gemini(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
    return ["gemini", "-m", "gemini-2.5-pro", "-p"], {**env, "GEMINI_CLI_TRUST_WORKSPACE": "true"}


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def check(name, script, scratch, model):
    def run(words, folder):
        done = subprocess.run(
            words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=180
        )
        assert done.returncode == 0, done

    def session(repository, prompt, calls=()):
        """The first request that offers the model any tool."""
        model.start(calls)
        run([*command, prompt], scratch / repository)
        return model.requests[0]

    home = scratch / "home"
    root = scratch / "it's $HOME ${HOME} notes"
    command, variables = CLIENTS[name](model.url, home)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
    for repository in "shop", "blog":
        subprocess.run(["git", "init", "-q", scratch / repository], check=True)
    write(root / "projects/shop/TOPIC.md", "Sells teapots.")
    run([sys.executable, script, "install", name, "--full", "--yes", "--root", root], scratch)

    save = "postit_create", {"name": "deploy", "body": "Staging listens on port 5432."}
    edit = "postit_edit", {"name": "deploy", "old": "5432", "new": "6543"}
    first = session("shop", "Remember the port.", [save, edit])
    assert "Sells teapots." in first.conversation, "no brief in the first request"
    missing = [tool for tool in MAIN_TOOLS if f"postit_{tool}" not in first.tools]
    assert not missing, f"not in the first request: {missing}"
    assert (root / "projects/shop/deploy.md").read_text() == "Staging listens on port 6543."

    assert "line 1)" in session("shop", QUESTION).conversation, "the question brought no note"
    elsewhere = session("blog", QUESTION).conversation
    assert "projects/blog" in elsewhere and "port 6543" not in elsewhere, "a leak"
    print(f"{name}: brief, tools, save, edit and recall work, and stay in their project")


if __name__ == "__main__":
    with MockModel() as model:
        for name in sys.argv[2:] or CLIENTS:
            with tempfile.TemporaryDirectory() as scratch:
                check(name, os.path.abspath(sys.argv[1]), Path(scratch), model)
