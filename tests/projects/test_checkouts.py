"""A project's name follows from its real checkout, which loses no topic and shares none."""

import json
import re
import shutil
import zipfile

import pytest

from tests.support.agent import START, Agent
from tests.support.files import DATA, data_set, files_of, put, snapshot
from tests.support.git import checkout, git, needs_git
from tests.support.in_process import run, run_as_printed, run_json
from tests.support.marks import posix_only
from tests.support.pages import told_user
from tests.support.replies import context_from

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


def gather(root, folder):
    """Run the move that the doctor prints."""
    move = re.search(r"postit topic-move.*", run("--root", root, "doctor", cwd=folder).out)[0]
    assert run_as_printed(move, cwd=folder).returncode == 0


@pytest.mark.parametrize("writer", ["server", "command"])
def test_what_was_saved_with_no_origin_stays_its_own(project_of, serve, root, tmp_path, writer):
    shop = checkout(tmp_path / "shop")
    if writer == "server":
        server = serve("--project", "auto", cwd=shop)
        server.text("append", name="projects/shop/TOPIC", content="Use tabs.")
    else:
        run("--root", root, "append", "projects/shop/TOPIC", "Use tabs.", cwd=shop)
    before = snapshot(root)
    git(shop, "worktree", "add", tmp_path / "feature")
    for name, words in {
        "acme-shop": ["add", "origin", ACME],
        "acme-store": ["set-url", "origin", "git@example.com:acme/store.git"],
        "shop": ["rename", "origin", "old"],
    }.items():
        git(shop, "remote", *words)
        assert project_of(shop) == project_of(tmp_path / "feature") == name
        assert "Use tabs." in run("--root", root, "brief", cwd=shop).out
    assert snapshot(root) == before


def test_an_earlier_topic_can_be_written_and_new_notes_go_to_the_project(serve, root, tmp_path):
    shop = checkout(tmp_path / "shop")
    server = serve("--project", "auto", cwd=shop)
    server.text("create", name="old", body="Before.")
    git(shop, "remote", "add", "origin", ACME)
    server.text("append", name="old", content="After.")
    server.text("create", name="new", body="New.")
    assert files_of(root) == {
        "projects/shop/old.md": b"Before.\nAfter.",
        "projects/acme-shop/new.md": b"New.",
    }


def test_clones_of_one_template_share_nothing(serve, root, tmp_path):
    folders = {}
    for origin in "clienta/bank", "clientb/blog":
        folder = checkout(tmp_path / origin, "https://example.com/acme/starter.git")
        run("--root", root, "create", f"early-{folder.name}", "From the start.", cwd=folder)
        git(folder, "remote", "set-url", "origin", f"https://example.com/{origin}.git")
        run("--root", root, "create", "secret", f"Only for {origin}.", cwd=folder)
        folders[origin] = folder
    for origin, folder in folders.items():
        agent = Agent(root)
        agent.folder = folder
        done = agent.send(START)
        assert re.findall(r"Only for \S+|From the start", context_from(done)) == [
            f"Only for {origin}."
        ]
        for told in context_from(done), told_user(done):
            assert "projects/acme-starter" in told and "postit doctor" in told
        assert "topic-move" not in context_from(done)
        run("--root", root, "rules", "--add", "Use tabs.", cwd=folder)
        assert "acme-starter" not in agent.starts()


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
def test_notes_under_a_short_name_stay_in_view_until_moved_as_the_doctor_says(
    write_in, root, tmp_path, origin, old, new
):
    put(root, {f"projects/{old}/TOPIC.md": "Use tabs."})
    north = checkout(tmp_path / "north", origin)
    assert write_in(north) == new
    south = checkout(tmp_path / "south", origin.replace("north", "south"))
    again = checkout(tmp_path / "again", origin)
    briefs = [run("--root", root, "brief", cwd=folder).out for folder in (north, again, south)]
    assert ["Use tabs." in brief for brief in briefs] == [True, True, False]
    gather(root, north)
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


def test_on_a_new_machine_a_short_name_that_is_anothers_project_is_not_taken(root, tmp_path):
    put(root, {"projects/backend-api/n.md": "Theirs.", "projects/client-backend-api/n.md": "Ours."})
    ours = checkout(tmp_path / "ours", "https://example.com/client/backend/api.git")
    brief = run("--root", root, "brief", cwd=ours).out
    assert "Ours." in brief and "Theirs." not in brief


def test_checkouts_keep_their_projects_when_their_folders_move(project_of, write_in, tmp_path):
    folders = [checkout(tmp_path / "old" / side / "api") for side in ("north", "south")]
    projects = list(map(write_in, folders))
    new = (tmp_path / "old").rename(tmp_path / "new")
    moved = [(new / "north/api").rename(new / "north/server"), new / "south/api"]
    assert list(map(project_of, moved)) == projects


def test_a_second_clone_takes_no_rules_and_gets_them_after_the_move(write_in, root, tmp_path):
    agent = Agent(root, "one")
    shop = checkout(agent.folder)
    run("--root", root, "rules", "--add", "Use tabs.", cwd=shop)
    git(shop, "remote", "add", "origin", ACME)
    clone = checkout(tmp_path / "clone", ACME)
    assert write_in(clone) == "acme-shop"
    done = agent.send(START)
    assert "Use tabs." in context_from(done) and "still in projects/shop." in told_user(done)
    assert "Use tabs." not in run("--root", root, "brief", cwd=clone).out
    gather(root, shop)
    for text in agent.starts(), run("--root", root, "brief", cwd=clone).out:
        assert "Use tabs." in text and "projects/shop" not in text


def test_a_namesake_inherits_nothing(project_of, write_in, root, tmp_path):
    run("--root", root, "create", "first", "Private.", cwd=checkout(tmp_path / "app"))
    moved = (tmp_path / "app").rename(tmp_path / "app-old")
    namesake = checkout(tmp_path / "app")
    assert "Private." not in run("--root", root, "brief", cwd=namesake).out
    assert write_in(namesake).startswith("app-") and project_of(moved) == "app"


def test_each_checkout_that_release_1_3_recorded_keeps_its_own(root, tmp_path):
    put(root, snapshot(DATA / "release-1.3.0/checkouts"))
    origins = data_set("release-1.3.0/checkouts.json")
    for name, origin in origins.items():
        checkout(tmp_path / name, origin and f"https://example.com/{origin}.git")
    for file in root.glob(".postit/checkouts/*"):  # only the folder and its identity are new
        recorded, _, *rest = json.loads(file.read_bytes())
        folder = tmp_path / recorded.removeprefix("/srv/code/")
        identity = f"{folder.stat().st_ino}:{(folder / '.git/description').stat().st_mtime_ns}"
        file.write_text(json.dumps([str(folder), identity, *rest]))
    for name in origins:
        brief = run("--root", root, "brief", cwd=tmp_path / name).out
        assert re.findall(r"(?:Rule|Fact) of (\S+)\.", brief) == [name, name]
        assert run("--root", root, "append", "fact", "More.", cwd=tmp_path / name).returncode == 0


def test_projects_are_kept_apart_in_a_folder_with_a_capital(project_of, write_in, root, tmp_path):
    put(root, {"Projects/Ideas.md": ""})
    first = write_in(checkout(tmp_path / "north/api"))
    assert project_of(checkout(tmp_path / "south/api")).startswith(f"{first}-")
