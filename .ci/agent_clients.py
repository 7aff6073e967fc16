"""How to run each coding agent with no account, and how its model calls its built-in tools."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mock_model import SUBAGENT_TASK, Call


class Client(NamedTuple):
    configure: Callable[[str, Path], dict]  # given the mock's URL and a home, its variables
    command: list
    prompt_flag: str
    resume_flags: list  # go on with the last session
    shell: Callable[[str], Call]
    shell_flags: list  # let the model run commands, and allow nothing of postit's
    ask_about_touch: Callable[[Path], list]  # given a home, the flags for that
    delegate: list  # the calls that start a subagent and wait for it, if its tools' events say so
    briefs_subagents: bool = True  # whether a hook's text reaches one as it starts
    installed_as: str = ""  # its name to `install`, if that is another


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def configure_claude_code(url, home):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000",  # so that no check races the server's start
    }


def configure_codex(url, home):
    write(
        home / ".codex/config.toml",
        "mcp_optional_startup_grace_ms = 30000\n"  # so that no check races the server's start
        'model_provider = "mock"\n[analytics]\nenabled = false\n'
        "[features]\napps = false\nplugins = false\n"
        f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\n'
        'env_key = "MOCK_KEY"\nwire_api = "responses"\n',
    )
    return {"MOCK_KEY": "dummy"}


def configure_gemini(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    return {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def configure_copilot(url, home):
    return {"COPILOT_PROVIDER_BASE_URL": url, "COPILOT_MODEL": "mock", "COPILOT_OFFLINE": "true"}


def configure_opencode(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "dummy"},
        "models": {"mock": {}},
    }
    config = {"model": "mock/mock", "provider": {"mock": provider}}
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "npm_config_offline": "true",  # else it waits for a package that no plugin here needs
    }


def configure_qwen(url, home):
    settings = {
        # Its own memory makes requests that would take the calls meant for the session.
        "memory": {"enableManagedAutoMemory": False},
        # Through a terminal, it sometimes loses the output of a quick command.
        "tools": {"shell": {"enableInteractiveShell": False}},
        "general": {"enableAutoUpdate": False},
    }
    write(home / ".qwen/settings.json", json.dumps(settings))
    return {
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": "dummy",
        "OPENAI_MODEL": "mock",
        "QWEN_USAGE_STATISTICS_ENABLED": "false",
    }


def ask_in_codex(home):
    write(home / ".codex/rules/touch.rules", 'prefix_rule(pattern=["touch"], decision="prompt")\n')
    return []


def ask_in_opencode(home):
    file = home / ".config/opencode/opencode.json"
    config = json.loads(file.read_text())
    config["permission"] |= {"bash": "ask", "shell": "ask"}
    write(file, json.dumps(config))
    return []


def codex_delegation(fork_turns):
    """The calls that start a subagent with "all" or "none" of its parent's turns."""
    task = {"task_name": "count", "message": SUBAGENT_TASK, "fork_turns": fork_turns}
    return [Call("spawn_agent", task, "collaboration"), Call("wait_agent", {}, "collaboration")]


TASK = {"description": "Count", "prompt": SUBAGENT_TASK}

CLIENTS = {
    "claude-code": Client(
        configure_claude_code,
        command=["claude"],
        prompt_flag="-p",
        resume_flags=["--continue"],
        shell=lambda line: Call("Bash", {"command": line}),
        shell_flags=["--allowedTools=Bash(sh *)"],
        ask_about_touch=lambda home: ["--permission-mode=default"],
        delegate=[Call("Agent", {**TASK, "run_in_background": False})],
    ),
    "codex": Client(
        configure_codex,
        command=[
            *["codex", "exec", "--skip-git-repo-check", "--trust"],
            # This stands for the user's trusting the hooks, which `install` asks them to do.
            "--dangerously-bypass-hook-trust",
        ],
        prompt_flag="--",
        resume_flags=["resume", "--last"],
        shell=lambda line: Call("exec_command", {"cmd": line}),
        shell_flags=[],
        ask_about_touch=ask_in_codex,
        delegate=codex_delegation("none"),
    ),
    "gemini": Client(
        configure_gemini,
        command=["gemini", "-m", "gemini-2.5-pro"],
        prompt_flag="-p",
        resume_flags=["--resume=latest"],
        shell=lambda line: Call("run_shell_command", {"command": line}),
        shell_flags=["--allowed-tools=run_shell_command(sh)"],
        ask_about_touch=lambda home: ["--allowed-tools=run_shell_command(sh)"],
        delegate=[],
        briefs_subagents=False,  # it has no event for that
    ),
    "copilot": Client(
        configure_copilot,
        command=["copilot"],
        prompt_flag="-p",
        resume_flags=["--continue"],
        shell=lambda line: Call("bash", {"command": line, "description": "Build"}),
        shell_flags=["--allow-tool=shell"],
        ask_about_touch=lambda home: [],
        delegate=[
            Call("task", {**TASK, "name": "count", "agent_type": "general-purpose", "mode": "sync"})
        ],
    ),
    "opencode": Client(
        configure_opencode,
        command=["opencode", "run", "--title=Check"],
        prompt_flag="--",
        resume_flags=["--continue"],
        shell=lambda line: Call("bash", {"command": line}),
        shell_flags=[],
        ask_about_touch=ask_in_opencode,
        delegate=[Call("task", {**TASK, "subagent_type": "general"})],
    ),
    "opencode2": Client(
        configure_opencode,
        command=["opencode2", "run", "--standalone", "--title=Check"],
        prompt_flag="--",
        resume_flags=["--continue"],
        shell=lambda line: Call("shell", {"command": line}),
        shell_flags=[],
        ask_about_touch=ask_in_opencode,
        delegate=[Call("subagent", {**TASK, "agent": "general"})],
        installed_as="opencode",
    ),
    "qwen": Client(
        configure_qwen,
        command=["qwen", "--auth-type=openai", "--approval-mode=default"],
        prompt_flag="-p",
        resume_flags=["--continue"],
        shell=lambda line: Call("run_shell_command", {"command": line}),
        shell_flags=["--allowed-tools=run_shell_command,agent"],
        ask_about_touch=lambda home: ["--allowed-tools=run_shell_command(sh)"],
        delegate=[
            Call("agent", {**TASK, "subagent_type": "general-purpose", "run_in_background": False})
        ],
        briefs_subagents=False,  # it has the event, but drops the hook's reply
    ),
}
