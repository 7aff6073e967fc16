"""OpenCode's plugin, run by Node.js as OpenCode would run it."""

import json
import shutil
import subprocess

import pytest

from tests.support.agent import LINKER_ERROR, QUESTION, RULE
from tests.support.clients import PLUGIN, install
from tests.support.files import put, snapshot
from tests.support.marks import WINDOWS
from tests.support.processes import PATIENCE, run_process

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
