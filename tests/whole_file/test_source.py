"""postit.py as a file that people read and vendor."""

import ast
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import postit
from tests.support.calls import request
from tests.support.files import REPO, SCRIPT, snapshot

SOURCE = SCRIPT.read_text(encoding="utf-8")
TREE = ast.parse(SOURCE)
LINES = SOURCE.splitlines()
BANNERS = [no + 1 for no, line in enumerate(LINES) if line.startswith("# ====")][::2]
SECTIONS = [re.match(r"# ([\w ]+)", LINES[no])[1] for no in BANNERS]


def section(node):
    return sum(banner < node.lineno for banner in BANNERS)


def definitions():
    for node in TREE.body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield from ((name.id, node) for name in ast.walk(target) if isinstance(name, ast.Name))


def globals_used(node):
    names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    local |= {inner.arg for inner in ast.walk(node) if isinstance(inner, ast.arg)}
    local |= {inner.name for inner in ast.walk(node) if isinstance(inner, ast.FunctionDef)}
    return {name.id for name in names} - local


def test_each_section_uses_only_those_above_it():
    listed = postit.__doc__.partition("sections above it:\n\n")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^ +(\w+(?: \w+)?)  ", listed) == SECTIONS
    home = {name: section(node) for name, node in definitions()}
    assert len(home) == len(list(definitions())), "a name is defined twice"
    early = [
        name
        for node in TREE.body
        for name in globals_used(node)
        if home.get(name, 0) > section(node)
    ]
    assert early == []


def test_no_section_is_too_long_to_read():
    starts = [*BANNERS, len(LINES)]
    assert max(later - start for start, later in zip(starts, starts[1:])) <= 1700


def test_no_function_needs_scrolling():
    functions = [node for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef)]
    assert [node.name for node in functions if node.end_lineno - node.lineno >= 45] == []


def test_nothing_is_unused():
    declared = {tool.action.__name__ for tool in postit.TOOLS.values()}
    declared |= {command.run.__name__ for command in postit.COMMANDS.values()}
    uses = Counter(re.findall(r"\w+", SOURCE))
    once = {name for name, _ in definitions() if uses[name] == 1}
    assert once <= declared | {"agent_postit", "__all__"}


def test_tools_and_the_command_line_share_no_name():
    assert not postit.TOOL_COMMANDS.keys() & postit.COMMANDS.keys()
    assert not set(map(postit.dashed, postit.ARGUMENTS)) & postit.FLAGS.keys()


def test_each_section_keeps_what_it_owns():
    def users(pattern):
        found = [no for no, line in enumerate(LINES) if re.search(pattern, line)]
        return {SECTIONS[sum(banner < no for banner in BANNERS) - 1] for no in found}

    assert users(r"\b(read_log|records_in|parse_record|record_line)\(") == {"History"}
    assert users(r"\bscanned\(") == {"Files", "Catalogue"}
    assert users(rf"\b({'|'.join(postit.TOOLS)})\b") <= set(SECTIONS[SECTIONS.index("Projects") :])


def test_importing_and_opening_have_no_side_effects(home):
    code = (
        f"import sys; sys.path.append({str(REPO)!r}); import postit, threading; postit.Postit()\n"
        "heavy = {'subprocess', 'http.server', 'socket', 'zipfile', 'hashlib'}\n"
        "print(heavy & set(sys.modules), threading.active_count())"
    )
    done = subprocess.run([sys.executable, "-I", "-S", "-B", "-c", code], capture_output=True)
    assert (done.stdout.split(), done.stderr, snapshot(home)) == ([b"set()", b"1"], b"", {})


def test_the_public_interface(root):
    assert postit.__all__ == ["Postit", "PostitError", "main"]
    memory = postit.Postit(root, only="n", tools=["core"])
    assert [name for name in dir(memory) if not name.startswith("_")] == [
        "call",
        "conversation",
        "handle",
        "tool_definitions",
    ]
    memory.call("postit.create", name="n", body="")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: memory.call("postit_append", name="n", content="x\n"), range(80)))
    assert (root / "n.md").read_bytes() == b"x\n" * 80
    assert memory.handle(request("ping"))["result"] == {}
    with pytest.raises(postit.PostitError) as failure:
        memory.call("postit.read", name="other")
    assert failure.value.code == "forbidden" and "other" in failure.value.message
