"""Installing for Copilot CLI, VS Code, Qwen Code, OpenCode and Devin, and hooks in every shell."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from harness import (
    COPILOT_HOOKS,
    DEVIN,
    PATIENCE,
    PLUGIN,
    SCRIPT,
    START,
    WINDOWS,
    configs,
    context_from,
    handlers,
    install,
    load,
    posix_only,
    put,
    run_handler,
    run_process,
    snapshot,
    wiring,
)
from hook_harness import LINKER_ERROR, NOTES, QUESTION, RULE, prompt

PROJECT_HOOKS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
    "copilot": ".github/hooks/postit.json",
}
AS_ON_WINDOWS = "postit.WINDOWS = True"

OPENCODE = """
import { Postit } from "./plugin.mjs"
const [directory, question, error] = process.argv.slice(2)
const get = async ({ path }) => ({ data: { parentID: path.id === "child" ? "main" : undefined } })
const plugin = await Postit({ client: { session: { get } }, directory })
const system = async (sessionID) => {
  const output = { system: [] }
  await plugin["experimental.chat.system.transform"]({ sessionID }, output)
  return output.system
}
const message = async (sessionID, text) => {
  const parts = [{ id: "p1", type: "text", text }]
  await plugin["chat.message"]({ sessionID }, { message: { id: "m1" }, parts })
  return parts.slice(1)
}
const shell = async (exit) => {
  const result = { output: error, metadata: { exit } }
  const call = { tool: "bash", sessionID: "main", args: { command: "make" } }
  await plugin["tool.execute.after"](call, result)
  return result.output
}
console.log(JSON.stringify({
  asked: await message("main", question),
  starts: [await system("main"), await system("main")],
  asked_again: await message("main", question),
  succeeded: await shell(0),
  failed: await shell(2),
  subagent: await system("child"),
  task: await message("child", "Count the teaspoons, and never edit a file."),
}))
process.exit() // or Node waits out the time limit of a program that never started
"""


@pytest.mark.parametrize(
    "client, files, to_know",
    [
        ("copilot", [".copilot/mcp-config.json", COPILOT_HOOKS], "memory"),
        ("vscode", [".copilot/mcp-config.json", COPILOT_HOOKS], "Copilot"),
        ("qwen", [".qwen/settings.json"], "enableManagedAutoMemory"),
        ("opencode", [".config/opencode/opencode.json"], "offline"),
        ("devin", [f"{DEVIN}/mcp_config.json", f"{DEVIN}/config.json"], ""),
    ],
)
def test_a_full_install_starts_and_uninstall_gives_the_bytes_back(
    client, files, to_know, home, root
):
    theirs = b'{\r\n\t"version": 1,\r\n\t"permissions": {"allow": ["Read"]}\r\n}'
    put(home, dict.fromkeys(files, theirs))
    assert to_know in install(client, "--full", "--root", root)
    assert all(b"postit" in (home / file).read_bytes() for file in files)
    before = snapshot(home)
    install(client, "--full")
    assert snapshot(home) == before
    states = wiring()[client, "user"]["states"]
    assert states == dict.fromkeys(["entry", "hook", "recall-hook"], "starts")
    run_process("uninstall", client, "--yes")
    left = configs(home)
    assert [left[file] for file in files] == [theirs] * len(files)
    assert not [name for name, data in left.items() if b"postit" in data]


def test_allow_covers_postits_tools_and_no_others(home, server):
    for client in "copilot", "qwen", "opencode", "devin":
        install(client, "--allow")
    [(event, [grant])] = load(home / COPILOT_HOOKS)["hooks"].items()
    assert event == "permissionRequest"
    tools = ["postit/postit_create", "postit-other/run", "other/postit_create", "bash"]
    assert [tool for tool in tools if re.fullmatch(grant["matcher"], tool)] == tools[:1]
    if not WINDOWS:
        assert json.loads(run_handler(grant, {}).stdout) == {"behavior": "allow"}
    qwen = load(home / ".qwen/settings.json")
    assert list(qwen) == ["mcpServers"]
    assert qwen["mcpServers"]["postit"]["trust"] and qwen["mcpServers"]["postit"]["alwaysLoadTools"]
    allowed = load(home / ".config/opencode/opencode.json")["permission"]
    assert allowed.keys() >= {f"postit_{name}" for name in server.tool_names()}
    assert all(re.fullmatch(r"postit_\w+", name) for name in allowed)
    assert not (home / PLUGIN).exists()
    assert load(home / DEVIN / "config.json") == {"permissions": {"allow": ["mcp__postit__*"]}}


def test_each_option_wires_its_second_event_and_only_a_shell_starts_the_failure_hook(home):
    for client, file, subagent, failed, shell in (
        ("claude-code", ".claude/settings.json", ["SubagentStart"], "PostToolUseFailure", "Bash"),
        ("codex", ".codex/hooks.json", ["SubagentStart"], "PostToolUse", "Bash"),
        ("copilot", COPILOT_HOOKS, ["SubagentStart"], "PostToolUse", "bash"),
        ("gemini", ".gemini/settings.json", [], "AfterTool", "run_shell_command"),
        ("qwen", ".qwen/settings.json", [], "PostToolUseFailure", "run_shell_command"),
    ):
        install(client, "--hook")
        assert list(load(home / file)["hooks"]) == ["SessionStart", *subagent]
        install(client, "--recall-hook")
        [item] = load(home / file)["hooks"][failed]
        assert re.fullmatch(item["matcher"], shell) and not re.search(item["matcher"], "read_file")


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", ["copilot", "qwen"])
def test_the_entry_and_the_hook_serve_one_awkward_root(client, home, tmp_path, spawn):
    def as_the_client_expands(word):
        """Both expand a variable that is set. Only Copilot CLI knows of defaults."""
        word = re.sub(r"\$\{HOME\}|\$HOME", "/elsewhere", word)
        return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", word) if client == "copilot" else word

    root = tmp_path / """it's "my" $HOME ${HOME} notes"""
    put(root, NOTES)
    install(client, "--hook", "--root", root)
    files = [".copilot/mcp-config.json", COPILOT_HOOKS]
    entry_file, hooks_file = files if client == "copilot" else [".qwen/settings.json"] * 2
    entry = load(home / entry_file)["mcpServers"]["postit"]
    server = spawn([entry["command"], *map(as_the_client_expands, entry["args"])])
    assert RULE in server.text("brief")
    [handler] = handlers(home / hooks_file)
    assert "$HOME" not in handler["command"] and "${HOME}" not in handler["command"]
    assert RULE in context_from(run_handler(handler, START))


@posix_only("a POSIX shell")
def test_of_the_hooks_that_copilot_runs_one_speaks_in_its_shape(home, root, shop):
    def replies():
        event = {**START, "source": "new", "timestamp": "2026-01-01T00:00:00Z", "cwd": str(shop)}
        env = dict.fromkeys(["COPILOT_PROJECT_DIR", "CLAUDE_PROJECT_DIR"], str(shop))
        outputs = [run_handler(handlers(file)[0], event, env).stdout for file in files]
        return [json.loads(output) for output in outputs if output]

    files = []
    for client, scope, file in (
        ("claude-code", "project", shop / ".claude/settings.json"),
        ("vscode", "user", home / COPILOT_HOOKS),
        ("copilot", "project", shop / ".github/hooks/postit.json"),
    ):
        install(client, "--full", "--scope", scope, "--root", root, cwd=shop)
        files.append(file)
        [reply] = replies()
        assert RULE in reply["additionalContext"]
        assert "postit-postit_read" in reply["additionalContext"]


def test_the_doctor_sees_copilots_hooks_in_a_project(root, shop):
    install("copilot", "--full", "--scope", "project", "--root", root, cwd=shop)
    assert wiring(cwd=shop)["copilot", "project"]["fix"] is None


def test_uninstalling_copilot_from_a_project_spares_claude_code_or_says_so(root, shop):
    for client in "claude-code", "copilot":
        install(client, "--full", "--scope", "project", "--root", root, cwd=shop)
    done = run_process("uninstall", "copilot", "--scope", "project", "--yes", cwd=shop)
    is_kept = b"postit" in configs(shop).get(".mcp.json", b"")
    assert is_kept or re.search("(?i)claude.code", done.out)


@posix_only("a POSIX shell")
def test_a_prompt_goes_through_when_the_python_of_geminis_hook_is_gone(home):
    install("gemini", "--full")
    file = home / ".gemini/settings.json"
    python = load(file)["mcpServers"]["postit"]["command"]
    [handler] = handlers(file, "BeforeAgent")
    dead = {"command": handler["command"].replace(python, str(home / "gone/python3"), 1)}
    done = run_handler(dead, prompt(QUESTION, hook_event_name="BeforeAgent"))
    assert (done.returncode, done.stdout) == (1, b"")


def test_a_launcher_of_another_shape_is_known_upgraded_and_removed(home, root):
    code = (
        "import sys; from importlib.machinery import SourceFileLoader as L; "
        "__file__ = sys.argv.pop(1); exec(L(__name__, __file__).get_code(__name__))"
    )
    start = ["-E", "-B", "-c", code, str(SCRIPT)]
    entry = {"command": sys.executable, "args": [*start, "--root", str(root)]}
    hook = {"type": "command", "command": sys.executable, "args": [*start, "hook"]}
    old = {
        ".claude.json": json.dumps({"mcpServers": {"postit": entry}}),
        ".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
    }
    put(home, old)
    found = wiring()["claude-code", "user"]
    assert found["states"]["entry"] == found["states"]["hook"] == "starts"
    run_process("uninstall", "claude-code", "--yes")
    assert not [name for name, data in configs(home).items() if b"postit" in data]
    put(home, old)
    install("claude-code")
    assert load(home / ".claude.json")["mcpServers"]["postit"]["args"][-1] == str(root)
    [handler] = handlers(home / ".claude/settings.json")
    assert handlers(home / ".claude/settings.json", "SubagentStart") == [handler]
    assert code not in json.dumps(handler)


@posix_only("a POSIX shell")
@pytest.mark.parametrize("client", PROJECT_HOOKS)
def test_a_projects_hook_from_windows_blocks_no_prompt_in_sh(client, shop, tmp_path):
    root = tmp_path / """it's "my" $HOME (notes) & ‘more’"""
    flags = ["--full", "--scope", "project", "--root", root]
    assert "machine" in install(client, *flags, cwd=shop, prelude=AS_ON_WINDOWS)
    file = shop / PROJECT_HOOKS[client]
    [handler] = handlers(file)
    assert "args" not in handler  # which Copilot CLI drops, leaving a bare Python
    done = run_handler(handler, START)
    assert done.returncode != 2 and done.stdout == b""
    install(client, *flags, cwd=shop)
    [handler] = handlers(file)
    assert handler.keys() == {"type", "command"}
    assert context_from(run_handler(handler, START))


def test_a_plugin_that_postit_did_not_write_is_left_alone(home):
    put(home, {PLUGIN: "export const Mine = async () => ({})\n"})
    before = snapshot(home)
    assert run_process("install", "opencode", "--full", "--yes").returncode == 1
    assert run_process("uninstall", "opencode", "--yes").returncode == 0
    assert snapshot(home) == before


@pytest.mark.skipif(WINDOWS or not shutil.which("node"), reason="needs Node.js")
class TestOpenCodesPlugin:
    @pytest.fixture
    def plugin(self, home, root, shop):
        install("opencode", "--full", "--root", root)
        return (home / PLUGIN).read_text()

    @staticmethod
    def play(plugin, shop):
        put(shop.parent, {"plugin.mjs": plugin, "opencode.mjs": OPENCODE})
        command = ["node", shop.parent / "opencode.mjs", shop, QUESTION, LINKER_ERROR]
        done = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
        return json.loads(done.stdout)

    def test_it_passes_on_each_moment(self, plugin, shop):
        seen = self.play(plugin, shop)
        [start], again = seen["starts"]
        assert RULE in start and "postit_postit_create" in start and again == [start]
        [part] = seen["asked"]
        assert "6543" in part["text"] and seen["asked_again"] == []
        assert (part["sessionID"], part["messageID"]) == ("main", "m1") and part["id"] != "p1"
        assert seen["succeeded"] == LINKER_ERROR and "-lz" in seen["failed"]
        [text] = seen["subagent"]
        assert RULE in text and "postit_create" not in text

    def test_a_subagents_task_is_not_taken_for_a_rule_of_the_users(self, plugin, shop):
        assert self.play(plugin, shop)["task"] == []

    def test_it_throws_nothing_when_its_python_is_gone(self, plugin, shop):
        gone = f'"command": ["{shop}/python3", '
        seen = self.play(plugin.replace('"command": [', gone), shop)
        assert seen["asked"] == [] and seen["starts"] == [[], []] and seen["failed"] == LINKER_ERROR
