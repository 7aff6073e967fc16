"""Agent loops on the official `anthropic` and `openai` packages, against the mock model.

Run it with a Python that has both, giving the README. postit.py must lie beside that.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_checks import ANSWER, ANSWER_MARKER, QUESTION, RULE, assert_count
from agent_clients import write
from anthropic.types import ToolUnionParam
from mock_model import Call, MockModel
from openai.types.chat import ChatCompletionFunctionToolParam
from pydantic import TypeAdapter

OPENAI_LOOP = """
import openai
from postit import Postit

memory = Postit("notes", project="shop", tools=["core"])
talk = memory.conversation("my-agent")
client, tools = openai.OpenAI(), memory.tool_definitions("openai")
messages = [{"role": "system", "content": talk.start()}]
while text := input("> "):
    turns = [{"role": "user", "content": f"{text}\\n\\n{talk.prompt(text)}".strip()}]
    while turns:
        messages += turns
        reply = client.chat.completions.create(model="mock", tools=tools, messages=messages)
        message = reply.choices[0].message
        messages.append(message)
        turns = [
            {"role": "tool", "tool_call_id": call.id,
             "content": talk.call(call.function.name, call.function.arguments)}
            for call in message.tool_calls or []
        ]
    print(message.content)
"""
CALLS = [
    Call("postit_create", {"name": "deploy", "body": "Deploy on Monday."}),
    Call("postit_read", {"name": "deplyo"}),  # a mistake, which must not end the loop
    Call("postit_edit", {"name": "deploy", "old": "Monday", "new": "Tuesday"}),
]


def readme_loop(readme):
    blocks = re.findall(r"(?s)```python\n(.*?)```", readme.read_text())
    [loop] = [block for block in blocks if "anthropic.Anthropic()" in block]
    return loop


def check_pause(code, source, folder, model):
    """The README's loop gives a rule in place of the first command that it names."""
    write(folder / "notes/TOPIC.md", "- Never `touch`.\n")
    for repeats in 1, 2:
        model.start([Call("bash", {"command": "touch ran"})] * repeats)
        run_loop(code, source, folder, model, "Go on.\n\n")
        assert (folder / "ran").exists() == (repeats == 2)
        assert_count(model.requests[-1], "Never `touch`", 2)


def run_loop(code, source, folder, model, typed):
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PYTHONPATH": str(source),
        "PYTHONDONTWRITEBYTECODE": "1",
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_KEY": "dummy",
    }
    command = [sys.executable, "-W", "error::DeprecationWarning", "-c", code]  # as of an old model
    return subprocess.check_output(
        command, input=typed, cwd=folder, env=env, text=True, timeout=120
    )


def check_loop(code, tool_type, source, folder, model):
    write(folder / "notes/projects/shop/TOPIC.md", f"{RULE}\n")
    write(folder / "notes/projects/shop/staging-database.md", ANSWER)
    model.start(CALLS)
    output = run_loop(code, source, folder, model, f"{QUESTION}\nthanks, that looks great\n\n")
    assert output.count("Done.") == 2, output
    first, _, corrected, _, last = model.requests
    assert "not_found" in corrected.text, corrected.text[-600:]
    for request in first, last:
        assert_count(request, RULE, 1)
        assert_count(request, ANSWER_MARKER, 1)
    assert (folder / "notes/projects/shop/deploy.md").read_text() == "Deploy on Tuesday."
    # The packages send whatever they are given, so their own types must judge it.
    [tools] = json.loads(first.tools)
    accepted = TypeAdapter(list[tool_type]).validate_python(tools)
    assert list(map(sorted, accepted)) == list(map(sorted, tools)), "a tool has an unknown key"
    return len(tools)


def main(readme):
    loops = {
        "anthropic": (readme_loop(readme), ToolUnionParam),
        "openai": (OPENAI_LOOP, ChatCompletionFunctionToolParam),
    }
    for package, (code, tool_type) in loops.items():
        with tempfile.TemporaryDirectory() as folder, MockModel() as model:
            count = check_loop(code, tool_type, readme.parent, Path(folder), model)
        print(f"{package}: a loop ran with {count} tools")
    with tempfile.TemporaryDirectory() as folder, MockModel() as model:
        check_pause(readme_loop(readme), readme.parent, Path(folder), model)
    print("anthropic: a command was paused once")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
