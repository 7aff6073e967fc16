"""A call in one project may read another, and leave a message there, and that is all."""

import pytest

import postit
from tests.support.files import PNG, files_of, put, repository, snapshot
from tests.support.in_process import run

BANK = "projects/bank"
NOTES = {
    "projects/shop/mine.md": "Ours.",
    "projects/shop/ops/deep.md": "Ours too.",
    f"{BANK}/TOPIC.md": "## Head\nNever push on Fridays.\n",
    f"{BANK}/plan.md": "## Head\nNever guess.\n",
    f"{BANK}/ops/TOPIC.md": "## Head\nNever empty.\n",
    f"{BANK}/ops/run.md": "Run it.",
    f"{BANK}/inbox/waiting.md": "## Head\nNever read.\n",
    f"{BANK}/empty": None,
}
THEIR_NOTES = [f"{BANK}/plan", f"{BANK}/TOPIC", f"{BANK}/ops/TOPIC", "/Projects/Bank/plan"]
MESSAGE = f"{BANK}/inbox/waiting"
ATTEMPTS = {
    "create": [
        {"name": name, "body": "x", "parents": True}
        for name in (f"{BANK}/new", f"{BANK}/ops/inbox/new", "projects/unborn/new")
    ],
    "append": [
        {"name": name, "content": "x"}
        for name in (*THEIR_NOTES, "projects/unborn/TOPIC")
    ],
    "edit": [{"name": name, "old": "Never", "new": "Do"} for name in (*THEIR_NOTES, MESSAGE)],
    "write_section": [
        {"name": name, "heading": "Head", "content": "x"} for name in (*THEIR_NOTES, MESSAGE)
    ],
    "overwrite": [{"name": name, "content": "x"} for name in (f"{BANK}/plan", MESSAGE)],
    "rename": [
        {"name": f"{BANK}/plan", "new_name": "other"},
        {"name": f"{BANK}/plan", "new_dir": "projects/shop"},
        {"name": f"{BANK}/plan", "new_dir": f"{BANK}/inbox"},
        {"name": MESSAGE, "new_dir": "/"},
        {"name": "mine", "new_dir": BANK},
    ],
    "delete": [{"name": f"{BANK}/plan"}, {"name": MESSAGE}],
    "restore": [{"name": name} for name in (f"{BANK}/plan", f"{BANK}/TOPIC", f"{BANK}/gone")],
    "attach": [{"name": f"{BANK}/plan", "file": "p.png"}],
    "topic_create": [
        {"dir": dir, "description": "x", "parents": True}
        for dir in (f"{BANK}/new", f"{BANK}/inbox/new", "projects/unborn")
    ],
    "topic_write": [
        {"dir": dir, "description": "x"} for dir in (BANK, f"{BANK}/ops", f"{BANK}/inbox")
    ],
    "topic_move": [
        {"dir": BANK, "new_dir": "projects/shop"},
        {"dir": f"{BANK}/ops", "new_dir": "/taken"},
        {"dir": f"{BANK}/empty", "new_dir": "/taken"},
        {"dir": "projects", "new_dir": "/taken"},
        {"dir": "ops", "new_dir": f"{BANK}/given"},
        {"dir": "projects/shop", "new_dir": BANK},
    ],
    "topic_delete": [
        {"dir": dir, "recursive": True}
        for dir in (BANK, f"{BANK}/ops", f"{BANK}/inbox", f"{BANK}/empty", "projects")
    ],
}  # fmt: skip


@pytest.fixture
def in_shop(serve, root, tmp_path):
    put(root, NOTES)
    put(tmp_path, {"in/p.png": PNG})
    bank = serve("--project", "bank")
    for name in "plan", "TOPIC":
        bank.value("append", name=name, content="More.\n")
    bank.value("create", name="gone", body="x")
    bank.value("delete", name="gone")
    return serve("--project", "shop", "--attach-from", tmp_path / "in")


def test_the_attempts_cover_every_tool_that_writes_at_a_path():
    writing = {name for name, tool in postit.TOOLS.items() if not tool.traits["read_only"]}
    assert {name.removeprefix("postit_") for name in writing} == {*ATTEMPTS, "put_memory"}


@pytest.mark.parametrize("form", ["refusal", "error"], ids=["text", "json"])
def test_no_tool_changes_another_project(in_shop, root, form):
    before = snapshot(root)
    for tool, attempts in ATTEMPTS.items():
        for arguments in attempts:
            refusal = getattr(in_shop, form)(tool, **arguments)
            assert refusal.startswith("forbidden") and "/inbox" in refusal, (tool, arguments)
            assert snapshot(root) == before, (tool, arguments)


@pytest.mark.parametrize("form", ["text", "value"])
def test_another_project_can_be_read_and_left_a_message(in_shop, root, form):
    call = getattr(in_shop, form)
    before = files_of(root)
    assert "Never guess." in str(call("read", name=f"{BANK}/plan"))
    call("create", name=f"{BANK}/inbox/hello", body="Hello.\n")
    call("append", name=f"{BANK}/inbox/hello", content="Again.\n")
    assert files_of(root) == {**before, f"{BANK}/inbox/hello.md": b"Hello.\nAgain.\n"}


def test_a_message_can_be_left_as_advised_where_there_is_no_inbox_yet(serve, root):
    put(root, {f"{BANK}/plan.md": "x"})
    shop = serve("--project", "shop")
    refusal = shop.refusal("append", name=f"{BANK}/plan", content="Hello.")
    assert f"{BANK}/inbox" in refusal
    shop.text("create", name=f"{BANK}/inbox/hello", body="Hello.", parents="parents" in refusal)
    assert (root / BANK / "inbox/hello.md").read_bytes() == b"Hello."


def test_a_link_in_another_project_is_named_and_not_mended(in_shop, root):
    put(root, {f"{BANK}/link.md": "[[projects/shop/mine]]", "link.md": "[[projects/shop/mine]]"})
    before = snapshot(root / BANK)
    assert f"{BANK}/link" in in_shop.text("rename", name="mine", new_name="ours")
    assert snapshot(root / BANK) == before and b"ours" in (root / "link.md").read_bytes()


def test_a_person_and_a_server_in_no_project_may_change_any(in_shop, server, root, tmp_path):
    shop = repository(tmp_path / "shop")
    assert run("--root", root, "delete", f"{BANK}/plan", cwd=shop).returncode == 0
    server.text("delete", name=f"{BANK}/ops/run")
    assert not {f"{BANK}/plan.md", f"{BANK}/ops/run.md"} & files_of(root).keys()


def test_a_handoff_is_delivered_or_refused_with_the_projects_that_exist(serve, root):
    put(root, {"projects/billing/n.md": ""})
    server = serve("--project", "shop")
    server.text("create", name="projects/billing/inbox/x", body="Hello.")
    before = snapshot(root)
    refusal = server.refusal("create", name="projects/biling/inbox/x", body="Hi.", parents=True)
    assert refusal.startswith("dir_missing") and "billing" in refusal
    assert snapshot(root) == before and before["projects/billing/inbox/x.md"] == b"Hello."
