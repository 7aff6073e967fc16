"""Moving in from other memory tools: each fact lands in its project, and a rule stays a rule."""

import json
import re

import pytest

from tests.support.agent import Agent
from tests.support.clients import install
from tests.support.files import files_of, put, repository, snapshot
from tests.support.in_process import run, run_json
from tests.support.replies import indexed

OPENCODE_HEADER = "# Memory\n\nManaged by a plugin.\n\n"


@pytest.fixture
def claudes(home, tmp_path):
    """Claude Code's memory for three projects, of which `gone` has no folder any more."""
    repository(tmp_path / "my shop", "git@example.com:acme/shop.git")
    put(repository(tmp_path / "bank"), {"src": None})
    started_in = {"my shop": "my shop", "bank": "bank/src", "gone": "gone"}
    projects = {str(tmp_path / folder): {} for folder in started_in.values()}
    put(home, {".claude.json": json.dumps({"projects": projects})})
    for name in started_in:
        memory = home / ".claude/projects" / re.sub(r"\W|_", "-", str(tmp_path / name)) / "memory"
        put(memory, {"fact.md": f"About {name}."})


def test_each_of_claude_codes_projects_fills_its_own(claudes, root, home):
    theirs = snapshot(home)
    dry = run("--root", root, "import", "claude-code", "--dry-run")
    assert (
        "Would add 2 files" in dry.out and "projects/acme-shop" in dry.out and snapshot(root) == {}
    )
    done = run("--root", root, "import", "claude-code")
    assert done.returncode == 0 and files_of(root) == {
        "projects/acme-shop/fact.md": b"About my shop.",
        "projects/bank/fact.md": b"About bank.",
    }
    after = snapshot(root)
    assert run("--root", root, "import", "claude-code").returncode == 0
    assert snapshot(root) == after and snapshot(home) == theirs
    [unplaced] = run_json(root, "import", "claude-code")["unplaced"]
    assert unplaced in done.out
    run("--root", root, "import", unplaced, "--into", "projects/gone")
    assert files_of(root)["projects/gone/fact.md"] == b"About gone."


def test_a_path_of_that_name_wins(claudes, root, tmp_path):
    put(tmp_path, {"claude-code/n.md": "A note."})
    run("--root", root, "import", "claude-code")
    assert files_of(root) == {"n.md": b"A note."}


def test_install_names_the_import_before_the_switch(claudes):
    text = install("claude-code", "--full")
    assert text.index("import claude-code") < text.index("autoMemoryEnabled")


def opencode_entry(number, title, text):
    facts = json.dumps({"created_at": "2026-01-31T12:00:00Z", "tags": ["drink"]})
    mark = f"opencode-markdown-memory:id-{number}"
    return f"<!-- {mark}\n{facts}\n-->\n## {title}\n\n{text}\n<!-- /{mark} -->\n\n"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_opencodes_entries_become_notes_of_their_projects(serve, root, tmp_path, end):
    files = {
        "global": opencode_entry(1, "Tea", "Green.") + opencode_entry(2, "Tea", "Or black."),
        "projects/shop-1a2b3c": opencode_entry(3, "Port", "Shop is on 6543."),
        "projects/bank-4d5e6f": opencode_entry(4, "Vault: door", "Bank is on 7000."),
    }
    for folder, entries in files.items():
        put(tmp_path, {f"old/{folder}/MEMORY.md": (OPENCODE_HEADER + entries).replace("\n", end)})
    done = run("--root", root, "import", "old")
    assert done.returncode == 0 and "projects/shop" in done.out
    start = Agent(root).starts()
    assert sorted(indexed(start)) == ["/tea", "/tea-2", "projects/shop/port"]
    assert "Shop is on 6543." in start and "Pinned" not in start and "7000" not in start
    tagged = serve().value("recent", tag="drink")
    assert len(tagged) == 4 and {note["mtime"] for note in tagged} == {1769860800}
    after = snapshot(root)
    assert run("--root", root, "import", "old").returncode == 0 and snapshot(root) == after


@pytest.mark.parametrize("source", [".cursor/rules", ".cursor/rules/style.mdc"])
def test_a_rule_that_cursor_always_applies_goes_on_the_projects_page(root, source):
    agent = Agent(root)
    put(agent.folder, {".cursor/rules/style.mdc": "---\nalwaysApply: true\n---\n- Use pnpm.\n"})
    for _ in range(2):
        done = run("--root", root, "import", source, cwd=agent.folder)
        assert files_of(root) == {"projects/shop/TOPIC.md": b"- Use pnpm.\n"}
        assert "projects/shop/TOPIC" in done.out or "Already here: 1" in done.out
    assert "(projects/shop/TOPIC):\n- Use pnpm." in agent.starts()


def test_what_was_typed_among_opencodes_entries_is_kept_and_its_place_named(root, tmp_path):
    text = f"# Memory\n\n{opencode_entry(1, 'Tea', 'Green.')}No nuts."
    put(tmp_path, {"old/global/MEMORY.md": text})
    done = run("--root", root, "import", tmp_path / "old", "--project", "shop")
    assert files_of(root)["unsorted.md"] == b"# Memory\n\nNo nuts.\n"
    assert done.out.startswith("Added 2 files.\nInto: the shared notes")


def test_a_memory_that_differs_is_named_and_replaces_nothing(claudes, root):
    put(root, {"projects/bank/fact.md": "Mine."})
    assert run("--root", root, "import", "claude-code", "--into", "old").returncode == 2
    assert run_json(root, "import", "claude-code")["differing"] == ["projects/bank/fact"]
    assert files_of(root)["projects/bank/fact.md"] == b"Mine."


def test_a_memory_whose_name_two_repositories_have_is_not_placed(root, home, tmp_path):
    folders = [repository(tmp_path / name) for name in ("my_app", "my-app")]
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(folders[0]))
    put(home, {".claude.json": json.dumps({"projects": {str(one): {} for one in folders}})})
    put(home, {f".claude/projects/{slug}/memory/fact.md": "About one of them."})
    report = run_json(root, "import", "claude-code")
    assert report["unplaced"] == [str(home / ".claude/projects" / slug / "memory")]
    assert files_of(root) == {}


def test_serenas_archive_is_retired_and_its_global_memories_shared(root, home):
    agent = Agent(root)
    memories = {"build.md": "See mem:global/style, and mem:tests.", "tests.md": "Run make."}
    put(agent.folder / ".serena/memories", {**memories, "_archive/old.md": "Run ant."})
    put(home, {".serena/memories/global/style.md": "Be brief."})
    for source in ".serena/memories", home / ".serena/memories/global":
        assert run("--root", root, "import", source, cwd=agent.folder).returncode == 0
    named = sorted(indexed(agent.starts()))
    assert named == ["/global/style", "projects/shop/build", "projects/shop/tests"]


def test_an_entitys_type_and_observations_are_no_properties(root, tmp_path):
    entity = {"type": "entity", "name": "account", "entityType": "user"}
    observations = ["status: archived", "archived: true", "pinned: true"]
    put(tmp_path, {"memory.jsonl": json.dumps({**entity, "observations": observations})})
    run("--root", root, "import", "memory.jsonl")
    start = Agent(root).starts()
    assert "\n  account" in start and "Pinned" not in start and "retired" not in start


def test_a_graph_in_a_code_page_is_refused(root, tmp_path):
    line = json.dumps({"type": "entity", "name": "Сервер"}, ensure_ascii=False)
    put(tmp_path, {"memory.jsonl": line.encode("cp1251")})
    done = run("--root", root, "import", "memory.jsonl")
    assert done.returncode == 1 and "UTF-8" in done.err and snapshot(root) == {}
