"""The topic tools neither erase rules nor make them by accident."""

import pytest

from tests.support.agent import Agent
from tests.support.files import files_of, put, snapshot

PAGES = {
    "projects/shop/TOPIC.md": "Use tabs.\nBe brief.",
    "projects/store/TOPIC.md": "Be brief.\nLint first.\n",
}


def test_a_project_that_exists_is_not_to_be_written_over(server, root):
    put(root, PAGES)
    for dir in "projects/shop", "/":
        assert "topic_write" not in server.refusal("topic_create", dir=dir, description="A shop")


@pytest.mark.parametrize("dir", ["projects", "projects/shop"])
def test_a_topic_with_only_pages_is_not_empty(server, root, dir):
    put(root, PAGES)
    before = snapshot(root)
    for refusal in server.error("topic_delete", dir=dir), server.refusal("topic_delete", dir=dir):
        assert refusal.startswith("not_empty") and "projects/shop/TOPIC" in refusal
    assert snapshot(root) == before
    assert "Use tabs." in server.text("topic_delete", dir=dir, recursive=True)


@pytest.mark.parametrize("form", ["text", "value"])
def test_a_move_onto_a_project_keeps_the_rules_of_both(server, root, form):
    put(root, PAGES)
    getattr(server, form)("topic_move", dir="projects/store", new_dir="projects/shop")
    merged = b"Use tabs.\nBe brief.\n\n# From projects/store\nBe brief.\nLint first.\n"
    assert files_of(root) == {"projects/shop/TOPIC.md": merged}


@pytest.mark.parametrize("way", ["topic_create", "topic_move"])
def test_a_models_description_of_a_project_is_no_rule(serve, server, root, way):
    description = "Notes on the blog"
    if way == "topic_create":
        server.text("topic_create", dir="projects/shop", description=description, parents=True)
    else:
        server.text("topic_create", dir="blog", description=description)
        server.text("topic_move", dir="blog", new_dir="projects/shop")
    assert description in server.text("ls", dir="projects")
    in_shop = serve("--project", "shop")
    assert description not in Agent(root).starts() + in_shop.text("brief")
    in_shop.text("append", name="projects/shop/TOPIC", content="Use tabs.")
    start = Agent(root).starts()
    assert "Use tabs." in start and description not in start


def test_ignored_notes_do_not_go_unseen_with_their_topic(server, root):
    put(root, {".postitignore": "drafts/\n", "t/n.md": "", "t/drafts/novel.md": "Chapter one"})
    before = snapshot(root, own_files=False)
    refusal = server.refusal("topic_delete", dir="t", recursive=True)
    assert "t/drafts/novel" in refusal and snapshot(root, own_files=False) == before
    server.text("delete", name="t/drafts/novel")
    server.text("topic_delete", dir="t", recursive=True)
    assert list(files_of(root)) == [".postitignore"]


def test_a_model_that_writes_a_page_is_told_that_it_has_made_rules(server, root):
    put(root, {"projects/shop/n.md": "", "work/n.md": ""})
    assert "rules" in server.text("topic_write", dir="projects/shop", description="Use tabs.")
    assert "rules" not in server.text("topic_write", dir="work", description="The day job")


@pytest.mark.parametrize(
    "moved",
    ["- Sign commits.\n", "## Always\n- Push on Fridays.\n", "Run:\n```\nmake test\n```\n"],
)
def test_merged_rules_come_under_no_heading_of_the_other_page(server, root, moved):
    target = "## Always\n```\nmake lint\n```\n## Never\n- Push on Fridays.\n"
    for _ in range(2):  # as after a move that was cut short
        put(root, {"projects/old/TOPIC.md": moved})
        if not (root / "projects/new").exists():
            put(root, {"projects/new/TOPIC.md": target})
        server.value("topic_move", dir="projects/old", new_dir="projects/new")
        merged = (
            f"{moved}\n{target}" if moved[0] == "-" else f"{target}\n# From projects/old\n{moved}"
        )
        assert files_of(root) == {"projects/new/TOPIC.md": merged.encode()}
