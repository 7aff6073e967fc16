"""A real checkout keeps its project, and shares it with no stranger."""

import re
import shutil
import zipfile

import pytest

from tests.support.agent import START, Agent, prompt
from tests.support.files import put, snapshot
from tests.support.git import checkout, git, needs_git
from tests.support.in_process import run, run_as_printed, run_json
from tests.support.marks import posix_only
from tests.support.pages import told_user

pytestmark = needs_git
ACME = "https://example.com/acme/shop.git"
AZURE = "https://dev.azure.com/north/shop/_git/api"


@pytest.fixture
def project_of(serve):
    def project_of(folder):
        return serve("--project", "auto", cwd=folder).value("brief")["project"].partition("/")[2]

    return project_of


@pytest.fixture
def write_in(serve):
    def write_in(folder):
        """Save a note there. Returns its project."""
        note = serve("--project", "auto", cwd=folder).value("create", name="n", body="x")
        return note["dir"].partition("/")[2]

    return write_in


@pytest.mark.parametrize("writer", ["server", "command"])
def test_a_remote_that_is_added_or_changed_takes_no_rules_away(
    project_of, serve, root, tmp_path, writer
):
    shop = checkout(tmp_path / "shop")
    if writer == "server":
        server = serve("--project", "auto", cwd=shop)
        server.text("append", name="projects/shop/TOPIC", content="Use tabs.")
    else:
        run("--root", root, "append", "projects/shop/TOPIC", "Use tabs.", cwd=shop)
    before = snapshot(root)
    git(shop, "worktree", "add", tmp_path / "feature")
    for words in (
        ["add", "origin", ACME],
        ["set-url", "origin", "git@example.com:acme/store.git"],
        ["rename", "origin", "old"],
    ):
        git(shop, "remote", *words)
        assert project_of(shop) == project_of(tmp_path / "feature") == "shop"
        assert "Use tabs." in run("--root", root, "brief", cwd=shop).out
    assert snapshot(root) == before


def test_a_new_name_that_has_a_topic_wins(project_of, write_in, root, tmp_path):
    shop = checkout(tmp_path / "shop")
    write_in(shop)
    put(root, {"projects/acme-shop/n.md": ""})
    git(shop, "remote", "add", "origin", ACME)
    assert project_of(shop) == "acme-shop"


@posix_only("a way to remove git's read-only files")
@pytest.mark.parametrize("origin", [None, ACME])
def test_a_new_clone_at_the_same_path_is_another_checkout(project_of, write_in, tmp_path, origin):
    shop = checkout(tmp_path / "shop", origin)
    write_in(shop)
    shutil.rmtree(shop)
    git(tmp_path, "clone", checkout(tmp_path / "source"), shop)
    git(shop, "remote", "set-url", "origin", "https://example.com/rival/bank.git")
    assert project_of(shop) == "rival-bank"


def test_two_folders_of_one_name_are_two_projects(project_of, serve, root, tmp_path):
    folders = [checkout(tmp_path / side / "api") for side in ("north", "south")]
    servers = [serve("--project", "auto", cwd=folder) for folder in folders]  # before any write
    topics = [server.value("create", name="n", body="x")["dir"] for server in servers]
    assert topics[0] == "projects/api" and topics[1].startswith("projects/api-")
    assert [f"projects/{project_of(folder)}" for folder in folders] == topics
    assert servers[1].code("delete", name="projects/api/n") == "forbidden"
    moved = folders[0].parent.rename(tmp_path / "east") / "api"
    assert [f"projects/{project_of(folder)}" for folder in (moved, folders[1])] == topics


def test_a_server_that_has_only_read_does_not_keep_a_name_that_was_taken(serve, tmp_path):
    folders = [checkout(tmp_path / side / "api") for side in ("north", "south")]
    north, south = (serve("--project", "auto", cwd=folder) for folder in folders)
    north.value("create", name="n", body="x")
    assert south.code("append", name="n", content="y") == "not_found"


def test_an_export_holds_no_path_of_this_machine(write_in, root, tmp_path):
    write_in(checkout(tmp_path / "shop"))
    run_json(root, "export", tmp_path / "e.zip")
    with zipfile.ZipFile(tmp_path / "e.zip") as archive:
        assert not any(tmp_path.name.encode() in archive.read(one) for one in archive.namelist())


def test_the_name_is_the_whole_path_by_ssh_and_by_https(project_of, write_in, tmp_path):
    folder = checkout(tmp_path / "app", ACME)
    for number, (name, origins) in enumerate(
        {
            "north-shop-api": [
                AZURE,
                "https://north@dev.azure.com/north/shop/_git/api",
                "git@ssh.dev.azure.com:v3/north/shop/api",
                "https://north.visualstudio.com/DefaultCollection/shop/_git/api",
            ],
            "south-bank-api": ["https://dev.azure.com/south/bank/_git/api"],
            "north-web-api": [
                "https://gitlab.com/north/web/api.git",
                "git@gitlab.com:north/web/api.git",
                "ssh://git@gitlab.com:2222/north/web/api.git",
            ],
            "south-web-api": ["https://gitlab.com/south/web/api.git"],
            "north-café-api": ["https://dev.azure.com/north/caf%C3%A9/_git/api"],
        }.items()
    ):
        for origin in origins:
            git(folder, "remote", "set-url", "origin", origin)
            assert project_of(folder) == name, origin
        assert write_in(checkout(tmp_path / f"clone{number}", origins[0])) == name


@pytest.mark.parametrize(
    "origin, old, new",
    [
        ("https://gitlab.com/north/web/api.git", "web-api", "north-web-api"),
        ("git@ssh.dev.azure.com:v3/north/shop/api", "shop-api", "north-shop-api"),
        (AZURE, "_git-api", "north-shop-api"),
        ("https://example.com/north/caf%C3%A9", "north-caf%c3%a9", "north-café"),
    ],
)
def test_notes_under_an_earlier_releases_name_stay_until_moved_as_the_doctor_says(
    project_of, write_in, root, tmp_path, origin, old, new
):
    put(root, {f"projects/{old}/TOPIC.md": "Use tabs."})
    north = checkout(tmp_path / "north", origin)
    assert project_of(north) == write_in(north) == old
    assert project_of(checkout(tmp_path / "south", origin.replace("north", "south"))) != old
    assert project_of(checkout(tmp_path / "again", origin)) == old
    move = re.search(r"postit topic-move.*", run("--root", root, "doctor", cwd=north).out)[0]
    assert run_as_printed(move, cwd=north).returncode == 0
    assert project_of(north) == new
    assert (root / f"projects/{new}/TOPIC.md").read_bytes() == b"Use tabs."


def test_origins_that_differ_only_in_where_a_dash_is_are_two_projects(
    project_of, write_in, root, tmp_path
):
    origins = "https://example.com/acme-web/api.git", "https://example.com/acme/web-api.git"
    first, second = (checkout(tmp_path / f"{n}", origin) for n, origin in enumerate(origins))
    assert write_in(first) == "acme-web-api"
    assert project_of(second).startswith("acme-web-api-")
    projects = ["acme-web-api", write_in(second)]
    by_ssh = "git@example.com:Acme-Web/api", "git@example.com:Acme/web-api"
    clones = [checkout(tmp_path / f"again{n}", origin) for n, origin in enumerate(by_ssh)]
    assert list(map(project_of, clones)) == projects
    assert "topic-move" not in run("--root", root, "doctor", cwd=second).out
    shutil.rmtree(root / ".postit/checkouts")  # as on a machine that has only the notes
    assert list(map(project_of, clones)) == projects


def test_a_repository_that_moves_to_such_an_origin_keeps_its_project(
    project_of, write_in, tmp_path
):
    api = checkout(tmp_path / "api", "https://example.com/acme-web/api.git")
    write_in(api)
    git(api, "remote", "set-url", "origin", "https://example.com/acme/web-api.git")
    assert project_of(api) == "acme-web-api"


def test_checkouts_keep_their_projects_when_their_folders_move(project_of, write_in, tmp_path):
    folders = [checkout(tmp_path / "old" / side / "api") for side in ("north", "south")]
    projects = list(map(write_in, folders))
    new = (tmp_path / "old").rename(tmp_path / "new")
    moved = [(new / "north/api").rename(new / "north/server"), new / "south/api"]
    assert list(map(project_of, moved)) == projects


def test_the_project_that_a_checkout_has_left_is_named_until_it_is_moved(write_in, root, tmp_path):
    agent = Agent(root, "one")
    shop = checkout(agent.folder)
    run("--root", root, "rules", "--add", "Use tabs.", cwd=shop)
    git(shop, "remote", "add", "origin", ACME)
    assert "Use tabs." in agent.starts()
    assert write_in(checkout(tmp_path / "clone", ACME)) == "acme-shop"
    assert "Removed: 1." in told_user(agent.send(prompt("go on")))
    for name in "first", "second":
        run("--root", root, "create", name, "x", cwd=shop)
        assert "may be this project's: projects/shop." in told_user(agent.send(START))
    move = re.search(r"postit topic-move.*", run("--root", root, "doctor", cwd=shop).out)[0]
    assert run_as_printed(move, cwd=shop).returncode == 0
    text = agent.starts()
    assert "Use tabs." in text and "projects/shop" not in text


def test_a_moved_checkout_shares_nothing_with_a_namesake_that_has_written_since(
    project_of, write_in, root, tmp_path
):
    run("--root", root, "create", "first", "x", cwd=checkout(tmp_path / "app"))
    moved = (tmp_path / "app").rename(tmp_path / "app-old")
    assert (write_in(checkout(tmp_path / "app")), project_of(moved)) == ("app", "app-old")
    assert "projects/app may be this project's" in run("--root", root, "doctor", cwd=moved).out


def test_projects_are_kept_apart_in_a_folder_with_a_capital(project_of, write_in, root, tmp_path):
    put(root, {"Projects/Ideas.md": ""})
    first = write_in(checkout(tmp_path / "north/api"))
    assert project_of(checkout(tmp_path / "south/api")).startswith(f"{first}-")
