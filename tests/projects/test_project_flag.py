"""Which project each value of --project means."""

import json

import pytest

import postit
from tests.support.files import put, repository
from tests.support.in_process import run


def project_by_flag(folder, root, value="auto", env=None):
    done = run("brief", "--json", "--root", root, "--project", value, cwd=folder, env=env)
    return json.loads(done.out)["project"]


@pytest.mark.parametrize(
    "origin, name",
    [
        ("https://example.com/Acme/Shop.git", "acme-shop"),
        ("git@example.com:acme/shop.git", "acme-shop"),
        ("ssh://git@example.com:22/group/acme/shop/", "group-acme-shop"),
        ("https://kim:hunter2@example.com/shop.git", "shop"),
        ("https://kim:hun/ter2@example.com/shop?token=hunter2", "shop"),
        ("https://example.com/@kim/shop.git", "@kim-shop"),
        ('"https://example.com/../../.."', "app"),
        (None, "app"),
    ],
)
def test_a_projects_name_comes_from_its_origin(root, tmp_path, origin, name):
    assert project_by_flag(repository(tmp_path / "App", origin), root) == f"projects/{name}"


def test_an_empty_git_folder_is_no_repository(root, tmp_path):
    shop = repository(tmp_path / "shop")
    put(shop, {"src/.git": None})
    assert project_by_flag(shop / "src", root) == "projects/shop"


def test_a_subfolder_and_a_worktree_are_the_repositorys_project(root, tmp_path):
    main = repository(tmp_path / "main")
    put(main, {"src/deep": None, ".git/worktrees/w/commondir": "../..\n"})
    put(tmp_path, {"feature/.git": f"gitdir: {main / '.git/worktrees/w'}\r\n", "feature/x": None})
    for folder in main / "src/deep", tmp_path / "feature/x":
        assert project_by_flag(folder, root) == "projects/main"


def test_each_kind_of_value(root, home, tmp_path):
    app = repository(tmp_path / "app")
    repository(home, "https://example.com/me/dotfiles")
    put(home, {"plain": None})
    for value in "auto", "", "${workspaceFolder}", ".", str(app):
        assert project_by_flag(app, root, value) == "projects/app"
    assert project_by_flag(home, root, env={"CLAUDE_PROJECT_DIR": str(app)}) == "projects/app"
    assert project_by_flag(app, root, "Other") == "projects/other"
    assert project_by_flag(app, root, "~/plain") == "projects/plain"
    for no_project in home, root, tmp_path.anchor:
        assert project_by_flag(app, root, str(no_project)) is None
    assert run("brief", "--project", "a\tb").returncode == 2
    assert postit.Postit(root, project=app).call("postit.brief")["project"] == "projects/app"
