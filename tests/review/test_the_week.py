"""A week of work in two projects and two worktrees, as `review` shows it and offers to undo it."""

import os
import time

import pytest

from tests.support.files import DAY, put, repository, snapshot, tree_of, worktree_of
from tests.support.in_process import run, run_as_printed, run_json

SHOP = "projects/shop"
BLOG = "projects/blog"
LAST_MONTH = {
    "TOPIC": "- Answer briefly.\n- Always push.\n",
    f"{SHOP}/TOPIC": "- Indent with tabs.\n",
    f"{SHOP}/deploy": "Staging listens on port 6543.\n",
    f"{SHOP}/cache": "Prices are cached for an hour.\n",
    f"{SHOP}/untouched": "Orders are never deleted.\n",
    f"{BLOG}/theme": "The theme is dark.\n",
    f"{BLOG}/feed": "The feed has twenty posts.\n",
    "editor": "The user edits in Helix.\n",
}
THE_WEEK = [
    ("TOPIC", "changed", ["outside"]),
    (f"{SHOP}/TOPIC", "changed", ["claude-code"]),
    ("editor", "changed", ["outside"]),
    (f"{BLOG}/pulled", "new", ["outside"]),
    (f"{BLOG}/theme", "deleted", ["codex"]),
    (f"{SHOP}/caching", "moved", ["claude-code"]),
    (f"{SHOP}/deploy", "changed", ["claude-code", "codex"]),
    (f"{SHOP}/inbox/schema", "new", ["codex"]),
]


@pytest.fixture
def last_month(server, root, monkeypatch):
    """The tree before the week, whose history and files are thirty days old."""
    then = time.time() - 30 * DAY
    real_clock = time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real_clock() - 30 * DAY * 10**9)
        patch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        put(root, {SHOP: None, BLOG: None})
        for name, text in LAST_MONTH.items():
            if name.endswith("TOPIC"):
                server.value("append", name=name, content=text)
            else:
                server.value("create", name=name, body=text)
    for file in root.rglob("*"):
        os.utime(file, (then, then))
    return tree_of(root)


@pytest.fixture
def week(last_month, serve, root, tmp_path):
    def client(name, folder):
        server = serve("--project", "auto", cwd=folder)
        server.rpc("initialize", protocolVersion="2025-06-18", clientInfo={"name": name})
        return server

    shop = repository(tmp_path / "shop")
    worktree = worktree_of(shop)
    put(shop, {".git/HEAD": "ref: refs/heads/main\n"})
    put(shop, {".git/worktrees/w/HEAD": "ref: refs/heads/pg\n"})
    in_main = client("claude-code", shop)
    in_worktree = client("codex", worktree)
    in_blog = client("codex", repository(tmp_path / "blog"))

    in_main.text("append", name="TOPIC", content="- Run the linter first.")
    in_main.text("edit", name="deploy", old="6543", new="7000")
    in_main.text("edit", name="deploy", old="7000", new="7001")
    in_worktree.text("edit", name="deploy", old="7001", new="7002")
    in_worktree.text("edit", name="deploy", old="7002", new="7100")
    in_main.text("rename", name="cache", new_name="caching")
    in_worktree.text("create", name="inbox/schema", body="Finish the schema.", parents=True)
    in_blog.text("delete", name="theme")
    in_blog.text("create", name="scratch", body="Soon gone.")
    in_blog.text("delete", name="scratch")
    in_blog.text("edit", name="feed", old="twenty", new="ten")
    in_blog.text("restore", name="feed")
    put(root, {"TOPIC.md": "- Answer briefly.\n- Never push.\n"})
    put(root, {"editor.md": "The user edits in Vim.\n", f"{BLOG}/pulled.md": "Drafts are private."})


def printed_undo(root, verb):
    lines = run("--root", root, "review").out.splitlines()
    [command] = [line.strip() for line in lines if line.startswith("  ") and f" {verb} " in line]
    return command


def test_it_names_each_note_once_with_what_happened_and_who_did_it(week, root):
    changes = run_json(root, "review")
    assert [(one["path"], one["change"], one["by"]) for one in changes] == THE_WEEK
    assert {tuple(one) for one in changes} == {("path", "change", "by", "diff")}


def test_the_rules_come_first_and_then_the_notes_by_project(week, root):
    heading, *groups, undo = run("--root", root, "review", env={"COLUMNS": "120"}).out.split("\n\n")
    assert heading.startswith("Since ") and undo.startswith("To ")
    assert "\n".join(groups).splitlines() == [
        "Rules",
        "changed /TOPIC (outside)",
        "- Always push.",
        "+ Never push.",
        f"changed {SHOP}/TOPIC (claude-code, on main)",
        "+ Run the linter first.",
        "Shared",
        "changed editor (outside): The user edits in Vim.",
        f"{BLOG}/",
        "new     pulled (outside): Drafts are private.",
        "deleted theme (codex): The theme is dark.",
        f"{SHOP}/",
        f"moved   caching (from {SHOP}/cache, claude-code, on main): "
        "Prices are cached for an hour.",
        "changed deploy (claude-code, codex, on main, on pg): Staging listens on port 7100.",
        "new     inbox/schema (codex, on pg): Finish the schema.",
    ]


def test_it_fits_one_screen_and_writes_nothing(week, root, tmp_path):
    before = snapshot(tmp_path)
    lines = run("review", env={"POSTIT_ROOT": str(root)}).out.splitlines()
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 80
    assert snapshot(tmp_path) == before


def test_it_covers_every_project_from_inside_one(week, root, tmp_path):
    inside = run("--root", root, "review", cwd=tmp_path / "shop").out
    assert "deleted theme" in inside and "changed deploy" in inside


def test_four_edits_have_one_net_diff(week, root):
    diffs = {one["path"]: one["diff"] for one in run_json(root, "review")}
    assert diffs[f"{SHOP}/deploy"].splitlines()[3:] == [
        "-Staging listens on port 6543.",
        "+Staging listens on port 7100.",
    ]
    with_diffs = run("--root", root, "review", "--diff").out
    assert [path for path, diff in diffs.items() if diff.rstrip() not in with_diffs] == []
    assert "6543" not in run("--root", root, "review").out


def test_a_longer_span_shows_what_was_made_in_it_as_new(week, root):
    changes = {one["path"]: one["change"] for one in run_json(root, "review", "60d")}
    assert set(changes.values()) == {"new"}
    assert f"{SHOP}/untouched" in changes and f"{BLOG}/theme" not in changes


@pytest.mark.parametrize("folder", [".", "shop"])
def test_the_suggested_restore_gives_each_note_its_old_text(week, last_month, root, folder):
    command = printed_undo(root, "restore")
    for path, change, _ in THE_WEEK:
        if change in ("changed", "deleted"):
            done = run_as_printed(command.replace(" PATH ", f" {path} "), cwd=folder)
            assert done.returncode == 0, done.err
            assert (root / f"{path}.md").read_bytes() == last_month[f"{path}.md"]
    assert {one["change"] for one in run_json(root, "review")} == {"new", "moved"}


@pytest.mark.parametrize("folder", [".", "shop"])
def test_the_suggested_rollback_undoes_all_that_postit_did(week, last_month, root, folder):
    by_hand = ["TOPIC.md", "editor.md", f"{BLOG}/pulled.md"]
    kept = {file: (root / file).read_bytes() for file in by_hand}
    done = run_as_printed(printed_undo(root, "rollback"), cwd=folder)
    assert done.returncode == 0, done.err
    assert tree_of(root) == {**last_month, **kept}
    assert [one["by"] for one in run_json(root, "review")] == [["outside"]] * 3


def test_a_quiet_week_says_so(last_month, root):
    assert run("--root", root, "review").out.startswith("Nothing has changed since ")
    assert run_json(root, "review") == []
