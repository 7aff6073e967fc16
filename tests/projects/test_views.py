"""What a project sees, and where its notes go."""

import json

from tests.support.files import put, repository, snapshot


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
        assert ": projects/app" in brief and "postit doctor" in brief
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
        ({"name": "people/ana"}, "projects/shop/people/ana", "this project's"),
        ({"name": "/people/bo"}, "/people/bo", "shared"),
        ({"name": "/tabs"}, "/tabs", "shared"),
        ({"name": "spaces", "dir": "/"}, "/spaces", "shared"),
    ]:
        receipt = server.text("create", body="x", **arguments)
        assert receipt.startswith(f"Created {file} (") and whose in receipt
        assert (root / f"{file.lstrip('/')}.md").read_bytes() == b"x"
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
    assert sorted(paths) == ["/plan", "/solo", "projects/shop/plan"]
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
