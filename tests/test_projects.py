"""--project: which project a folder is, what it sees, and where its notes go."""

import json

import pytest
from harness import WINDOWS, put, repository, run, snapshot

import postit


def project_by_flag(folder, root, value="auto", env=None):
    done = run("brief", "--json", "--root", root, "--project", value, cwd=folder, env=env)
    return json.loads(done.out)["project"]


@pytest.mark.parametrize(
    "origin, name",
    [
        ("https://example.com/Acme/Shop.git", "acme-shop"),
        ("git@example.com:acme/shop.git", "acme-shop"),
        ("ssh://git@example.com:22/group/acme/shop/", "acme-shop"),
        ("https://kim:hunter2@example.com/shop.git", "shop"),
        ("https://kim:hun/ter2@example.com/shop?token=hunter2", "shop"),
        ('"https://example.com/../../.."', "app"),
        (None, "app"),
    ],
)
def test_a_projects_name_comes_from_its_origin(root, tmp_path, origin, name):
    assert project_by_flag(repository(tmp_path / "App", origin), root) == f"projects/{name}"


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


def test_another_projects_notes_are_only_counted(serve, root):
    ours = serve("--project", "b")
    theirs = serve("--project", "a")
    theirs.value("create", name="hush", body="port SECRET [[/me]]")
    theirs.value("create", name="inbox/hush", body="SECRET")
    theirs.value("topic_write", dir="projects/a", description="port SECRET")
    ours.value("create", name="/me", body="Any port will do.")
    put(root, {"node_modules/me.md": "", "projects/a/hush2.md": "[[node_modules/me]]"})
    heard = [
        ours.text("brief"),
        ours.text("recall", query="port"),
        ours.text("search", pattern="port", dir="/"),
        ours.text("recent"),
        ours.text("history"),
        ours.text("history", diff=True),
        ours.text("ls", recursive=True),
        ours.text("ls", name="me"),
        ours.text("ls", name="node_modules/me"),
        ours.error("read", name="hus"),
        json.dumps(ours.rpc("resources/list")),
    ]
    assert not [text for text in heard if "hush" in text or "SECRET" in text]
    assert "1 other project" in heard[0] and "Any port" in heard[1]
    assert "projects/a/hush" in ours.paths("recall", query="port", dir="projects")


def test_two_folders_of_one_name_are_two_projects(serve, root, tmp_path):
    put(root, {"projects/app/old.md": "SECRET"})
    for owner in "xy":
        folder = repository(tmp_path / owner / "app", f"git@example.com:{owner}/app")
        server = serve("--project", "auto", cwd=folder)
        brief = server.text("brief")
        assert "SECRET" not in brief
        assert "may be in projects/app" in brief and "Ask the user" in brief
        server.value("create", name="n", body=owner)
        assert "projects/app" not in server.text("brief")
        assert (root / f"projects/{owner}-app/n.md").read_bytes() == owner.encode()


def test_where_a_new_note_goes(serve, root):
    put(root, {"people/kim.md": "", "inbox/old.md": ""})
    server = serve("--project", "shop", "--tools", "notes,kv")
    for arguments, file, whose in [
        ({"name": "deploy"}, "projects/shop/deploy", "this project's"),
        ({"name": "ops/deep/n"}, "projects/shop/ops/deep/n", "this project's"),
        ({"name": "inbox/next"}, "projects/shop/inbox/next", "this project's"),
        ({"name": "people/ana"}, "people/ana", "shared"),
        ({"name": "/tabs"}, "tabs", "shared"),
        ({"name": "spaces", "dir": "/"}, "spaces", "shared"),
    ]:
        receipt = server.text("create", body="x", **arguments)
        assert receipt.startswith(f"Created {file} (") and whose in receipt
        assert (root / f"{file}.md").read_bytes() == b"x"
    assert server.value("topic_create", dir="a/b", description="")["dir"] == "projects/shop/a/b"
    server.text("put_memory", project_id="a:b:c", key="k:v", value=1)
    assert (root / "kv/a/b/c/k+v.md").exists()
    assert server.value("rename", name="deploy", new_dir="/")["dir"] == ""


def test_a_name_in_both_places_is_never_guessed(serve, root):
    put(root, {"plan.md": "word shared", "projects/shop/plan.md": "word own", "solo.md": "word"})
    server = serve("--project", "shop")
    before = snapshot(root)
    error = server.error("delete", name="plan")
    assert error.startswith("ambiguous") and "'projects/shop/plan'" in error and "'/plan'" in error
    assert snapshot(root) == before
    paths = [line.split()[0] for line in server.text("recent").splitlines()]
    assert sorted(paths) == ["/plan", "projects/shop/plan", "solo"]
    assert len({server.value("read", name=path)["body"] for path in paths}) == 3
    server.value("delete", name="projects/shop/plan")
    assert server.value("read", name="plan")["body"] == "word shared"
    assert server.code("restore", name="plan") == "ambiguous"


def test_links_prefer_their_project_and_never_cross_by_a_bare_name(serve, server, root):
    put(root, {
        "plan.md": "", "projects/a/sub/plan.md": "", "projects/a/n.md": "[[plan]] [[only-b]]",
        "projects/b/only-b.md": "",
    })  # fmt: skip

    def backlinks(server, name):
        return server.value("ls", name=name)["note_mode"]["backlinks"]

    inside = serve("--project", "a")
    assert backlinks(inside, "sub/plan") == backlinks(server, "plan") == ["projects/a/n"]
    assert backlinks(inside, "/plan") == backlinks(inside, "projects/b/only-b") == []


def test_the_brief_of_a_project(serve, root):
    handoff = "Stopped halfway.\n" + "Then do the next step. " * 70 + "END"
    put(root, {f"t{number}/n.md": "filler " * 50 for number in range(60)})
    put(root, {"TOPIC.md": "Prefers tabs.", "projects/shop/TOPIC.md": "A web shop."})
    put(root, {"projects/shop/own.md": "Ours.", "projects/shop/inbox/next.md": handoff})
    put(root, {"inbox/all.md": "For everyone.", "newest.md": "Shared."})
    text = serve("--project", "shop").text("brief")
    order = ["projects/shop.", "Prefers tabs.", "A web shop.", "2 messages", "Stopped halfway."]
    order += ["END", "For everyone.", "Ours.", "Shared."]
    assert sorted(order, key=text.index) == order and len(text) <= 4000
    assert handoff.replace("\n", "\n  ") in text


def test_the_wall_holds_in_a_project_and_the_instructions_keep_to_it(serve, root):
    def instructions(*flags):
        return serve("--project", "shop", *flags).rpc("initialize")["result"]["instructions"]

    assert "starts with /" in instructions()
    assert "starts with /" not in instructions("--only", "projects/shop")
    assert "this project" not in instructions("--read-only") + instructions("--only", "work")
    assert "inbox" not in instructions("--only", "work")
    put(root, {"work": None, "n.md": "SECRET"})
    confined = serve("--project", "shop", "--only", "work")
    assert confined.value("create", name="work/n", body="")["dir"] == "work"
    assert confined.code("create", name="m", body="") == "forbidden"
    own = serve("--project", "shop", "--only", "projects/shop")
    assert own.value("create", name="n", body="own")["dir"] == "projects/shop"
    assert own.value("read", name="n")["body"] == "own"
    visitor = serve("--project", "blog", "--only", "projects/shop")
    assert visitor.paths("recent") == ["projects/shop/n"]


@pytest.mark.skipif(WINDOWS, reason="writing them takes a minute under Wine")
def test_ten_thousand_resources_take_five_pages(server, root):
    put(root, {f"t{number % 7}/{number}.md": "" for number in range(10_000)})
    pages = [server.rpc("resources/list")["result"]]
    while "nextCursor" in pages[-1]:
        pages.append(server.rpc("resources/list", cursor=pages[-1]["nextCursor"])["result"])
    assert len(pages) == 5
    assert len({one["uri"] for page in pages for one in page["resources"]}) == 10_001
