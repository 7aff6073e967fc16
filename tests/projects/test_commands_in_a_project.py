"""A command takes the project of its folder, and what is written there stays there."""

import json
import re
import zipfile

import pytest

from tests.support.agent import START, Agent
from tests.support.files import PNG, files_of, put, repository, snapshot, texts_in_history
from tests.support.git import git, needs_git
from tests.support.in_process import run, run_as_printed


@pytest.mark.parametrize(
    "folder, words, file",
    [
        ("shop/src", ["n"], "projects/shop/n.md"),
        ("shop", ["people/n"], "projects/shop/people/n.md"),
        ("shop", ["/n"], "n.md"),
        ("shop", ["projects/known/n"], "projects/known/n.md"),
        ("shop", ["n", "--no-project"], "n.md"),
        ("shop", ["n", "--project", "other"], "projects/other/n.md"),
        ("site/src", ["n"], "projects/site/n.md"),
        ("known", ["n"], "projects/known/n.md"),
        ("downloads", ["n"], "n.md"),
        ("home", ["n"], "n.md"),
        ("notes", ["n"], "n.md"),
        ("notes/projects/known", ["n"], "n.md"),
    ],
)
def test_where_a_command_writes(root, tmp_path, folder, words, file):
    for name in "shop", "notes", "home":
        repository(tmp_path / name)
    put(tmp_path, {"site/package.json": "{}", folder: None})
    put(root, {"projects/known": None, "people": None})
    assert run("--root", root, "create", *words, "x", cwd=tmp_path / folder).returncode == 0
    assert [name for name in files_of(root) if name.endswith(".md")] == [file]


@pytest.mark.parametrize("caller", ["person", "model"])
def test_a_first_rule_in_a_project_does_not_go_to_every_project(serve, root, shop, caller):
    before = files_of(root)
    if caller == "person":
        run("--root", root, "append", "TOPIC", "Lint first.\n", cwd=shop)
    else:
        serve("--project", "shop").text("append", name="TOPIC", content="Lint first.\n")
    assert files_of(root) == {**before, "projects/shop/TOPIC.md": b"Lint first.\n"}


def test_a_shared_path_is_shown_with_its_slash(serve, root):
    put(root, {"people/kim.md": "Likes zebras. [[ana]]", "people/ana.md": "[[kim]]"})
    server = serve("--project", "shop")
    replies = [
        server.text("append", name="people/kim", content="And okapis."),
        server.text("read", name="people/kim"),
        server.text("recall", query="zebras"),
        server.text("search", pattern="zebras"),
        server.text("recent"),
        server.text("brief"),
        server.text("ls", dir="people"),
        server.text("ls", recursive=True),
        server.text("ls", name="people/kim"),
        server.text("history"),
        server.text("history", name="people/kim"),
        server.text("create", name="/people/kym", body="Likes zebras. And okapis."),
        server.text("topic_read", dir="people"),
        server.refusal("read", name="kim"),
        server.refusal("read", name="/people/kin"),
        server.text("ls", dir="/peeple"),
        server.refusal("topic_create", dir="/people", description="x"),
        server.refusal("topic_delete", dir="people"),
        server.refusal("topic_move", dir="people", new_dir="/people"),
        server.refusal("rename", name="people/kim", new_name="kim"),
        server.text("delete", name="people/kim"),
        server.refusal("read", name="/people/kim"),
        server.text("topic_delete", dir="people", recursive=True),
    ]
    assert [reply for reply in replies if re.search(r"(?<!/)people", reply)] == []


@pytest.fixture
def two_projects(serve, root, tmp_path):
    """A note with two versions and a picture in each of two projects, and a shared one."""
    for name in "projects/shop/deploy", "projects/bank/deploy", "deploy":
        put(tmp_path, {"in/p.png": PNG + name.encode()})
        server = serve("--attach-from", tmp_path / "in")
        server.value("create", name=name, body=f"Old {name}", parents=True)
        server.value("overwrite", name=name, content=f"New {name}")
        server.value("attach", name=name, file="p.png")
    shop = repository(tmp_path / "shop")
    return lambda *words: run("--root", root, *words, cwd=shop)


def test_upkeep_covers_the_whole_store(two_projects, root, tmp_path):
    put(root, {"projects/bank/broken.md": "[[nowhere]]"})
    assert json.loads(two_projects("stats", "--json").out)["notes"] == 4
    assert "projects/bank/broken" in two_projects("doctor").out
    two_projects("export", "e.zip")
    run("--root", tmp_path / "copy", "import", tmp_path / "shop/e.zip")
    assert files_of(tmp_path / "copy") == files_of(root)
    two_projects("prune", "--keep", 1, "--yes")
    assert not any(text.startswith(b"Old") for text in texts_in_history(root))


def test_given_a_project_export_and_prune_cover_it_alone(two_projects, root, tmp_path):
    assert two_projects("export", "e.zip", "--project", "bank").returncode == 0
    with zipfile.ZipFile(tmp_path / "shop/e.zip") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"Old projects/bank" in content and PNG + b"projects/bank" in content
    assert b"shop" not in content and not re.search(rb"(Old |New |\xff)deploy", content)
    two_projects("prune", "--keep", 1, "--yes", "--project", "bank")
    old = {text for text in texts_in_history(root) if text.startswith(b"Old")}
    assert old == {b"Old deploy", b"Old projects/shop/deploy"}


def test_purge_does_not_guess_between_namesakes(two_projects, root):
    before = snapshot(root)
    done = two_projects("purge", "deploy", "--yes")
    assert done.returncode == 1 and "ambiguous" in done.err and snapshot(root) == before
    assert two_projects("purge", "/deploy", "--yes").returncode == 0
    assert not (root / "deploy.md").exists()
    assert files_of(root).keys() >= {"projects/shop/deploy.md", "projects/bank/deploy.md"}


def test_a_rollbacks_undo_works_from_any_folder(two_projects, root, tmp_path):
    before = files_of(root)
    for flags in [], ["--project", "auto"], ["--no-project"]:
        undo = two_projects("rollback", "1h", *flags).out.partition("To undo: ")[2]
        assert ("projects/bank/deploy.md" in files_of(root)) == (flags != ["--no-project"])
        run_as_printed(undo, cwd=repository(tmp_path / "elsewhere"))
        assert files_of(root) == before, undo


@needs_git
@pytest.mark.parametrize("file", [".gitconfig", ".config/git/config", "chosen"])
def test_hooks_can_be_turned_off_for_all_of_a_users_repositories(
    root, shop, home, monkeypatch, file
):
    agent = Agent(root)
    put(home, {file: ""})
    if file == "chosen":
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / file))
    assert agent.hears(START)
    git(home, "config", "--global", "postit.hooks", "false")
    assert agent.send(START).out == ""
    git(home, "config", "--file", shop / ".git/config", "postit.hooks", "true")
    assert agent.hears(START)


def test_the_switch_for_hooks_may_be_in_an_included_config(root, shop, home):
    include = "[include]\n\tpath = {}\n"
    put(home, {".gitconfig": include.format("~/git/mine"), "git/mine": include.format("more")})
    put(home, {"git/more": include.format("mine")})
    assert Agent(root).hears(START)
    put(home, {"git/more": "[postit]\n\thooks = false\n"})
    assert Agent(root).send(START).out == ""


@needs_git
@pytest.mark.parametrize(
    "condition, holds",
    [
        ("gitdir:~/work/", True),
        ("gitdir:./work/", True),
        ("gitdir:work/", True),
        ("gitdir:**/work/*/.git", True),
        ("gitdir/i:~/WORK/", True),
        ("gitdir:~/work/**/api/", True),
        ("gitdir:~/work/*", False),
        ("gitdir:~/play/", False),
        ("gitdir:~/work", False),
        ("gitdir:ork/", False),
    ],
)
def test_the_switch_for_hooks_may_be_included_for_some_folders(root, home, condition, holds):
    put(home, {".gitconfig": f'[includeIf "{condition}"]\n\tpath = quiet\n'})
    put(home, {"quiet": "[postit]\n\thooks = false\n", "work/api/README.md": ""})
    put(root, {"TOPIC.md": "- Be brief."})
    git(home / "work/api", "init")
    assert ("postit.hooks" in git(home / "work/api", "config", "--list")) == holds
    done = Agent(root).send({**START, "cwd": str(home / "work/api")})
    assert ("Be brief." in done.out) != holds
