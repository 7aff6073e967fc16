"""After writes, moves, imports and rollbacks, all of the history reads back."""

import random
import time

from tests.support.calls import versions_of
from tests.support.files import DATA, PNG, put, version_of
from tests.support.in_process import run


def write_at_random(rng, root, writers, names, label):
    """One call by one of the servers, at times after a hand edit. Returns the text it left."""
    name = rng.choice(names)
    tool, arguments = rng.choice([
        *[(tool, {"content": f"é {label}\n"}) for tool in ("create", "append", "overwrite")],
        ("append", {"content": f"{label}\n"}),
        ("rename", {"new_name": rng.choice(names)}),
        (rng.choice(["delete", "restore"]), {}),
    ])  # fmt: skip
    if rng.random() < 0.1:
        put(root, {f"{name}.md": f"by hand {label}"})
    result = rng.choice(writers).result(f"postit.{tool}", name=name, **arguments)
    return result["structuredContent"]["result"].get("body")


def all_changes(server):
    changes = server.value("history", dir="/", limit=9999)
    return [[item[key] for key in ("time", "action", "path", "version")] for item in changes]


def texts_read_alike(server, other, names):
    """The texts in these notes' histories, which both servers must read alike."""
    histories = [versions_of(server, name) for name in names]
    assert histories == [versions_of(other, name) for name in names]
    assert all_changes(server) == all_changes(other)
    return {text for history in histories for _, _, text in history}


def test_two_servers_write_one_folder_and_read_all_its_history(serve, root, thinning):
    rng = random.Random(1)
    writers = [serve(), serve()]
    names = ["a", "b", "c", "d"]
    written = set()
    for number in range(250 // thinning):
        written.add(write_at_random(rng, root, writers, names, number))
    for name in names:
        writers[0].result("postit_create", name=name, body="")
    assert written <= texts_read_alike(*writers, names)
    assert run("--root", root, "doctor").returncode == 0


def change_a_topic_at_random(rng, root, writer, topics):
    topic, other = rng.sample(topics, 2)
    deed = rng.choice(["move", "move", "move", "describe", "delete", "empty", "picture"])
    if deed == "move":
        writer.result("topic_move", dir=topic, new_dir=other)
    elif deed == "describe":
        writer.result("topic_create", dir=topic, description="A topic", parents=True)
    elif deed == "delete":
        writer.result("topic_delete", dir=topic, recursive=True)
    elif deed == "empty":
        put(root, {f"{topic}/empty": None})
    else:
        put(root, {f"{topic}/{rng.randrange(1000)}.png": PNG})


def moment_after_a_write(server):
    """By the clock of the history, which may be finer than this process's."""
    mark = server.value("topic_write", dir="/", description=str(time.time_ns()))
    return f"{mark['mtime'] + 1e-5:.6f}"


def test_two_servers_move_topics_between_rollbacks_and_lose_no_version(
    server, serve, root, thinning
):
    rng = random.Random(1)
    writers = [server, serve()]
    topics = ["s", "t", "u"]
    names = [f"{topic}/{name}" for topic in topics for name in "ab"]
    written = set()

    def write_and_move(label):
        for number in range(12):
            put(root, dict.fromkeys(rng.sample(topics, 2)))
            written.add(write_at_random(rng, root, writers, names, f"{label}.{number}"))
            if number % 3 == 0:
                change_a_topic_at_random(rng, root, rng.choice(writers), topics)

    for turn in range(max(8 // thinning, 2)):
        write_and_move(f"kept {turn}")
        moment = moment_after_a_write(server)
        write_and_move(f"undone {turn}")
        rng.choice(writers).value("create", name="regretted", body="x")
        assert run("--root", root, "rollback", moment).returncode == 0
        assert not (root / "regretted.md").exists()
    for name in names:
        server.result("postit_create", name=name, body="", parents=True)
    texts_read_alike(*writers, names)
    versions = {version for _, _, _, version in all_changes(server)}
    assert {version_of(text.encode()) for text in written if text is not None} <= versions
    assert run("--root", root, "doctor").returncode == 0


def write_every_kind_of_record(serve, root, tmp_path):
    """Whatever may bring a new field or marker into history."""
    put(root, {"a/c.png": PNG, "b/c.png": PNG + b"b", "a/empty": None, "bare": None})
    put(root, {".postitignore": "hidden\n", "hidden.md": "Ignored."})
    server = serve()
    shop = serve("--project", "shop")
    for name in "a/n", "b/n", "old/n":
        server.value("create", name=name, body=f"Was {name}.\n", parents=True)
    shop.value("create", name="cache", body="[[/a/n]]\n")
    moment = moment_after_a_write(server)
    server.value("delete", name="old/n")
    for dir, new_dir in ("old", "new"), ("bare", "x/bare"), ("a", "r"), ("b", "a"), ("r", "b"):
        server.value("topic_move", dir=dir, new_dir=new_dir)
    server.value("topic_create", dir="brief", description="Soon gone")
    server.value("topic_delete", dir="brief")
    server.value("topic_delete", dir="new")
    shop.value("append", name="cache", content="More.\n")
    shop.value("rename", name="cache", new_name="caching")
    assert run("--root", root, "rollback", moment).returncode == 0
    shop.value("append", name="cache", content="Again.\n")
    assert run("--root", root, "--project", "shop", "rollback", moment).returncode == 0
    server.value("topic_move", dir="a", new_dir="moved/a")
    put(tmp_path, {"vault/imported.md": "![](p.png)", "vault/p.png": PNG})
    for source in tmp_path / "vault", DATA / "release-1.0.0/export.zip":
        assert run("--root", root, "import", source).returncode == 0


def test_every_kind_of_record_is_read_back_and_pruned(serve, root, tmp_path):
    write_every_kind_of_record(serve, root, tmp_path)
    names = ["moved/a/n", "b/n", "old/n", "projects/shop/cache", "imported", "work/deploy"]
    server = serve()
    texts = {text for name in names for _, _, text in versions_of(server, name)}
    assert {"Was a/n.\n", "Was b/n.\n", "Was old/n.\n", "[[/a/n]]\nAgain.\n"} <= texts
    for words in ["doctor"], ["prune", "--yes", "--keep", "1"], ["doctor"]:
        assert run("--root", root, *words).returncode == 0, words
