"""Which project a folder is: git's config, forks, submodules, marker files, and old topics."""

import json
import re

import pytest

import postit
from tests.support.agent import FILLER, QUESTION, START, prompt, run_hook
from tests.support.files import put, repository, snapshot, worktree_of
from tests.support.in_process import run
from tests.support.processes import run_process
from tests.support.replies import context_from

ACME = "https://example.com/acme/shop.git"
UPSTREAM = f'[remote "upstream"]\n\turl = {ACME}\n'
DEPLOY = "projects/acme-shop/deploy"
PROMPT = prompt(QUESTION)
NOTES = {
    "projects/acme-shop/TOPIC.md": "Never push on Fridays.",
    f"{DEPLOY}.md": "Staging listens on port 6543.",
    "projects/stranger/hush.md": "Staging listens on a SECRET port.",
    **FILLER,
}
REPORT_PROGRAMS = (
    "sys.addaudithook(lambda event, args: event in ('subprocess.Popen', 'os.system', 'os.exec',"
    " 'os.posix_spawn', 'os.spawn') and print('started a program', file=sys.stderr))"
)


@pytest.fixture(autouse=True)
def notes(root):
    put(root, NOTES)


@pytest.fixture
def fork(tmp_path):
    return configured(tmp_path / "shop", UPSTREAM, "git@example.com:me/shop.git")


def configured(folder, lines, origin=ACME):
    """A repository with more lines in its config."""
    config = repository(folder, origin) / ".git/config"
    config.write_bytes(config.read_bytes() + lines.encode())
    return folder


def submodule_of(parent):
    config = "[core]\n\tworktree = ../../../vendor/lib\n"
    config += '[remote "origin"]\n\turl = https://example.com/vendor/lib.git\n'
    put(parent, {".git/modules/lib/config": config})
    put(parent, {"vendor/lib/.git": "gitdir: ../../.git/modules/lib\n"})
    return parent / "vendor/lib"


def project_of(folder, root):
    return postit.Postit(root, project=folder).call("postit.brief")["project"]


def brief_of(folder, root):
    return postit.Postit(root, project=folder).call("postit_brief")


def recalled_in(folder, root, **options):
    hits = postit.Postit(root, project=folder, **options).call("postit.recall", query=QUESTION)
    return [hit["path"] for hit in hits]


def doctor(folder, root, *flags):
    return run("doctor", "--root", root, "--project", "auto", *flags, cwd=folder)


def hook(event, folder, root, flags=("--project", "auto")):
    return context_from(run_hook({**event, "cwd": str(folder)}, "--root", root, *flags))


def test_a_fork_has_its_own_name_and_sees_its_upstreams_notes_and_page(serve, root, fork):
    server = serve("--project", "auto", cwd=fork)
    brief = server.value("brief")
    assert brief["project"] == "projects/me-shop"
    assert DEPLOY in [entry["path"] for entry in brief["index"]]
    assert server.paths("recall", query=QUESTION) == [DEPLOY]
    assert server.paths("search", pattern="staging") == [DEPLOY]
    assert server.value("create", name="mine", body="x")["dir"] == "projects/me-shop"
    put(root, {"projects/me-shop/TOPIC.md": "Sign each commit."})
    for text in server.text("brief"), hook(START, fork, root):
        assert "Never push on Fridays." in text and "Sign each commit." in text
        assert not re.search("hush|SECRET", text)
    assert f"\n{DEPLOY} " in hook(PROMPT, fork, root)


def test_kin_goes_one_way_and_stops_at_the_wall(root, fork, tmp_path):
    own = "projects/me-shop/ports"
    put(root, {f"{own}.md": "Staging listens on port 7100."})
    for folder in fork, worktree_of(fork):
        assert sorted(recalled_in(folder, root)) == [DEPLOY, own]
    assert recalled_in(fork, root, only="projects/me-shop") == [own]
    confined = postit.Postit(root, project=fork, only="projects/me-shop")
    assert "Fridays" not in confined.call("postit_brief")
    assert recalled_in(repository(tmp_path / "original", ACME), root) == [DEPLOY]
    backup = configured(tmp_path / "backup", UPSTREAM.replace("upstream", "backup"), "host:me/shop")
    assert recalled_in(backup, root) == [own]
    own_upstream = configured(tmp_path / "same", UPSTREAM)
    assert recalled_in(own_upstream, root) == [DEPLOY]
    assert brief_of(own_upstream, root).count("Fridays") == 1


def test_a_submodule_sees_the_enclosing_repositorys_notes(root, tmp_path):
    submodule = submodule_of(repository(tmp_path / "shop", ACME))
    assert project_of(submodule, root) == "projects/vendor-lib"
    assert recalled_in(submodule, root) == [DEPLOY]
    assert "Never push on Fridays." in brief_of(submodule, root)
    named = configured(tmp_path / "named", "[postit]\n\tproject = acme-shop\n", "host:acme/store")
    assert recalled_in(submodule_of(named), root) == [DEPLOY]


def test_a_rollback_leaves_kin_alone(serve, root, fork):
    server = serve("--project", "auto", cwd=fork)
    assert server.paths("recall", query=QUESTION) == [DEPLOY]
    server.value("create", name="mine", body="x")
    upstream = serve("--project", "acme-shop")
    upstream.value("create", name="theirs", body="x")
    upstream.value("edit", name=DEPLOY, old="6543", new="7100")
    before = snapshot(root / "projects/acme-shop")
    assert run("rollback", "1h", "--root", root, "--project", "auto", cwd=fork).returncode == 0
    assert not (root / "projects/me-shop/mine.md").exists()
    assert snapshot(root / "projects/acme-shop") == before


def test_no_tracked_file_chooses_the_project_or_its_kin(root, tmp_path):
    claim = '[remote "upstream"]\n\turl = host:stranger\n[postit]\n\tproject = stranger\n'
    claim += '[submodule "lib"]\n\tpath = vendor/lib\n\turl = host:stranger\n'
    parent = repository(tmp_path / "shop", ACME)
    submodule = submodule_of(parent)
    for folder in parent, parent / "src", submodule:
        put(folder, dict.fromkeys([".gitmodules", ".gitconfig", "config", "AGENTS.md"], claim))
        put(folder, {"package.json": '{"name": "stranger"}'})
    for folder, name in (parent / "src", "acme-shop"), (submodule, "vendor-lib"):
        assert project_of(folder, root) == f"projects/{name}"
        assert recalled_in(folder, root) == [DEPLOY]


def test_gits_config_names_the_project_and_git_is_not_run(root, tmp_path):
    for lines, name in [
        ('[postit "other"]\n\tproject = billing\n', "acme-shop"),
        ("[other]\n\tproject = billing\n", "acme-shop"),
        ("[postit]\n\t# project = billing\n", "acme-shop"),
        ("[postit]\n\tproject = billing\n", "billing"),
        ('[PostIt]\r\n\tProject="Billing" ; since the split\r\n', "billing"),
        ("[postit]\n\tproject = first\n[postit]\n\thooks = true\n\tproject = billing", "billing"),
    ]:
        shop = configured(tmp_path / "shop", lines)
        assert project_of(shop, root) == f"projects/{name}", lines
    assert project_of(worktree_of(shop), root) == "projects/billing"
    for value, name in ("auto", "billing"), ("typed", "typed"):
        flags = ["--json", "--root", root, "--project", value]
        done = run_process("brief", *flags, cwd=shop, prelude=REPORT_PROGRAMS)
        assert json.loads(done.out)["project"] == f"projects/{name}"
        assert "started a program" not in done.err


def test_a_bad_name_in_gits_config_is_explained_and_leads_nowhere(root, tmp_path):
    for name in "x" * 300, "..", "../../escaped":
        shop = configured(tmp_path / "shop", f"[postit]\n\tproject = {name}\n")
        before = set(snapshot(tmp_path, own_files=False))
        run("create", "n", "x", "--root", root, "--project", "auto", cwd=shop)
        made = set(snapshot(tmp_path, own_files=False)) - before
        assert [path for path in made if not path.startswith("notes/projects/")] == []
    assert "SECRET" not in (hook(START, shop, root) or "")
    done = doctor(shop, root)
    assert "postit.project" in done.out + done.err


def test_gits_config_silences_the_hooks_of_one_repository(root, tmp_path):
    shop = configured(tmp_path / "shop", "[postit]\n\thooks = true\n")
    assert "6543" in hook(PROMPT, shop, root)
    subagent = {"hook_event_name": "SubagentStart"}
    for value, event in ("off", subagent), ("0", START), ("No", START), ("false", PROMPT):
        configured(shop, f"[postit]\n\thooks = {value}\n")
        assert hook(event, shop, root) is None, value
    assert hook(START, worktree_of(shop), root) is None
    assert hook(START, shop, root, flags=()) is None
    assert recalled_in(shop, root) == [DEPLOY]
    assert "Fridays" in hook(START, repository(tmp_path / "clone", ACME), root)


def test_without_git_the_nearest_marker_short_of_home_names_the_project(root, home):
    put(home, {"package.json": "{}", "loose/src": None})
    assert project_of(home / "loose/src", root) == "projects/src"
    files = ["package.json", "pyproject.toml", "go.mod", "Cargo.toml", "AGENTS.md", "CLAUDE.md"]
    markers = {".hg": None, ".jj": None, **dict.fromkeys(files, "")}
    for number, (marker, content) in enumerate(markers.items()):
        put(home / f"site{number}", {marker: content, "src/deep": None})
        assert project_of(home / f"site{number}/src/deep", root) == f"projects/site{number}", marker
    put(home, {"site0/game/go.mod": "", "site0/game/src": None})
    assert project_of(home / "site0/game/src", root) == "projects/game"
    repository(home / "site0", ACME)
    assert project_of(home / "site0/game/src", root) == "projects/acme-shop"


def test_a_topic_under_a_subfolders_own_name_stays_in_view_there(root, home):
    put(home, {"site/package.json": "{}", "site/src": None})
    put(root, {"projects/src/old.md": "Saved earlier."})
    assert project_of(home / "site/src", root) == "projects/site"
    assert "Saved earlier." in brief_of(home / "site/src", root)
    assert "Saved earlier." not in brief_of(home / "site", root)


def test_an_old_topic_is_named_but_not_used_until_it_is_adopted(root, tmp_path):
    renamed = repository(tmp_path / "shop", "https://example.com/acme/store.git")
    transferred = repository(tmp_path / "work", "https://example.com/newco/shop.git")
    before = snapshot(root)
    for folder, name in (renamed, "acme-store"), (transferred, "newco-shop"):
        assert project_of(folder, root) == f"projects/{name}"
        assert recalled_in(folder, root) == []
        brief = brief_of(folder, root)
        assert "projects/acme-shop" in brief and not re.search("Fridays|6543|stranger", brief)
    advice = doctor(renamed, root).out
    assert re.search(r"(topic-move|postit\.project) .*acme-shop", advice)
    assert snapshot(root) == before
    configured(renamed, "[postit]\n\tproject = acme-shop\n", "https://example.com/acme/store.git")
    assert recalled_in(renamed, root) == [DEPLOY]
    put(root, {"projects/newco-shop/own.md": "Ours."})
    assert "projects/acme-shop" not in brief_of(transferred, root)


def test_the_doctor_says_which_project_this_is_and_why(root, home, fork):
    put(home, {"site/go.mod": "", "site/src": None})
    folders = {
        "acme-shop": repository(home / "clone", ACME),
        "billing": configured(home / "named", "[postit]\n\tproject = billing\n"),
        "site": home / "site/src",
    }
    reasons = set()
    for name, folder in folders.items():
        project = json.loads(doctor(folder, root, "--json").out)["project"]
        assert project["name"].removeprefix("projects/") == name and not project["kin"]
        reasons.add(project["reason"])
    assert len(reasons) == len(folders) and all(reasons)
    project = json.loads(doctor(fork, root, "--json").out)["project"]
    assert "me-shop" in project["name"] and "acme-shop" in json.dumps(project["kin"])
    text = doctor(fork, root).out
    assert "me-shop" in text and "acme-shop" in text
    assert "topic-move" not in text, "kin is not offered for adoption"
