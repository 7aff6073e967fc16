"""A server's flags and their variables, on real processes."""

import base64
import itertools
import json
import re

import pytest

import postit
from tests.support.calls import request
from tests.support.files import PNG, put, snapshot
from tests.support.processes import run_process

# A tool that brings a new required argument fails here until it is given a value.
SAMPLES = {
    "body": "x", "content": "x", "description": "x", "heading": "Head", "old": "word", "new": "x",
    "start": 1, "end": 9, "pattern": "w.rd", "query": "word", "file": "p.png", "value": "x",
    "project_id": "a:b:c", "key": "k:v", "name": "mine/n", "dir": "mine/sub", "new_name": "m",
    "new_dir": "mine/moved",
}  # fmt: skip
OUTSIDE = [
    "other/hush",
    "other/n",
    "hush",
    "mine-too/hush",
    "mine/../hush",
    "TOPIC",
    "inbox/hush",
    "other/none",
]


def usual_arguments(tool):
    needed = [*tool.required, *({"new_name"} & tool.arguments.keys())]
    return {name: SAMPLES[name] for name in needed}


@pytest.fixture
def everything(serve_process, root, tmp_path):
    """Flags that switch every tool on, over a root with secrets all around the topic `mine`."""
    put(tmp_path, {"in/p.png": PNG})
    flags = "--tools", "notes,kv", "--attach-from", tmp_path / "in"
    owner = serve_process(*flags)
    assert set(owner.tool_names()) == set(postit.TOOLS)
    for name in "other/hush", "other/n", "other/origin", "hush", "mine-too/hush", "inbox/hush":
        owner.value("create", name=name, body="## Head\nword SECRET #tag [[mine/n]]", parents=True)
    for dir in "/", "other":
        owner.value("topic_write", dir=dir, description="word SECRET")
    owner.text("put_memory", project_id="a:b:c", key="k:v", value="SECRET")
    owner.value("create", name="mine/left", body="x", parents=True)
    owner.value("rename", name="mine/left", new_name="other/destination")
    owner.value("overwrite", name="other/origin", content="## Head\nword ![](/other/p.png)")
    owner.value("rename", name="other/origin", new_name="mine/n")
    put(root, {"other/p.png": PNG + b"SECRET"})
    return flags


def test_read_only_holds_for_every_tool(serve_process, root, everything):
    def state():
        return snapshot(root), [path.stat().st_mtime_ns for path in sorted(root.rglob("*"))]

    before = state()
    server = serve_process(*everything, env={"POSTIT_READ_ONLY": "1"})
    listed = server.rpc("tools/list")["result"]["tools"]
    assert all(tool["annotations"]["readOnlyHint"] for tool in listed)
    for tool in postit.TOOLS.values():
        for name in tool.name, tool.dotted:
            reply = server.rpc("tools/call", name=name, arguments=usual_arguments(tool))
            if tool.traits["read_only"]:
                assert reply["result"]["isError"] is False and tool.name in server.tool_names()
            else:
                assert reply["error"]["code"] == -32602
    for words in (
        ["create", "n", "x"],
        ["purge", "--yes", "hush"],
        ["prune", "--yes", "--keep", "1"],
    ):
        assert run_process("--root", root, "--read-only", *words).returncode == 1
    assert state() == before


def test_read_only_makes_no_root(serve_process, tmp_path):
    assert serve_process("--read-only", root=tmp_path / "none").value("recent") == []
    assert not (tmp_path / "none").exists()


def attempts(tool, versions):
    """The usual call, and then each argument that names a place aimed outside."""
    usual = usual_arguments(tool)
    yield usual
    for argument in tool.arguments.keys() & {"name", "new_name"}:
        yield from ({**usual, argument: f"/{name}"} for name in OUTSIDE)
    for argument, dir in itertools.product(
        tool.arguments.keys() & {"dir", "new_dir"}, ["/", "other", "othe"]
    ):
        yield {
            **usual,
            **({"name": "n"} if "name" in usual and argument == "dir" else {}),
            argument: dir,
        }
    if "name" in tool.arguments:
        yield from ({**usual, "name": name} for name in ("mine/n", "mine/hus", "mine/left"))
    if "at" in tool.arguments:
        yield from ({"name": "mine/n", "at": version} for version in versions)


@pytest.mark.parametrize("only", ["mine", ""])
def test_only_holds_for_every_tool(serve_process, server, root, everything, only):
    def outside():
        files = snapshot(root, own_files=False).items()
        return {
            name: data
            for name, data in files
            if not (only and re.match(r"(mine|attachments)(/|$)", name))
        }

    def check(method, **params):
        reply = json.dumps(confined.ask(request(method, params)))
        for secret in "SECRET", "hush", "origin", "destination", "mine-too", secret_picture:
            assert secret not in reply or secret in json.dumps(params), (params, reply)

    secret_picture = base64.b64encode(PNG + b"SECRET").decode()
    versions = [item["version"] for item in server.value("history", name="mine/n")]
    before = outside()
    confined = serve_process(*everything, "--only", only)
    start = snapshot(root)
    for tool in postit.TOOLS.values():
        for arguments, name in itertools.product(
            attempts(tool, versions), [tool.name, tool.dotted]
        ):
            check("tools/call", name=name, arguments=arguments)
        assert outside() == before, tool.name
        put(root, {"mine/n.md": start["mine/n.md"]})
    check("resources/list")
    check("prompts/get", name="resume")
    for uri in "postit://brief", *(f"postit://note/{name}" for name in OUTSIDE):
        check("resources/read", uri=uri)
    ref = {"type": "ref/resource", "uri": "postit://note/{+path}"}
    check("completion/complete", ref=ref, argument={"name": "path", "value": ""})
    check("completion/complete", ref={"name": "resume"}, argument={"name": "dir", "value": ""})
    assert bool(confined.value("recent")) == bool(only)


def test_only_takes_notes_and_deep_topics(serve_process, root):
    put(
        root,
        dict.fromkeys(
            ["a/TOPIC.md", "a/x.md", "a/b/y.md", "one.md", "two.md", "c.md", "c/z.md"], "t"
        ),
    )
    server = serve_process(env={"POSTIT_ONLY": "A/b, one, c/"})
    assert server.paths("search", pattern="t") == ["a/b/y", "c/z", "one"]
    assert server.value("ls")["items"][0]["topic_preview"] is None
    server.value("append", name="one", content="more")
    assert server.error("read", name="two").replace("two", "six") == server.error(
        "read", name="six"
    )
    assert server.code("rename", name="one", new_name="six") == "forbidden"
    assert serve_process(env={"POSTIT_ONLY": ""}).value("ls")["items"] == []


def test_only_says_where_a_new_project_may_write(serve_process):
    server = serve_process("--only", "shop")
    notice = "confined to: shop."
    assert server.rpc("initialize")["result"]["instructions"].endswith(notice)
    assert server.text("brief").endswith(notice) and "front page" not in server.text("brief")
    assert server.error("create", name="deploy", body="").endswith(notice)


def test_suffixes(serve_process, server, root):
    put(root, {name: name for name in ("a.md", "a.txt", "a.txt.md", "b.markdown", "c.log")})
    mixed = serve_process("--suffixes", "md,markdown,.TXT")
    names = [item["name"] for item in mixed.value("ls")["items"]]
    assert names == ["a", "a.txt", "a.txt.md", "b.markdown"]
    assert [mixed.value("read", name=name)["body"] for name in names] == ["a.md", *names[1:]]
    mixed.value("create", name="new.txt", body="1")
    mixed.value("append", name="new.txt", content="2")
    assert mixed.value("rename", name="new.txt", new_name="newer")["name"] == "newer.txt"
    mixed.value("restore", name="newer.txt")
    assert (root / "newer.txt").read_bytes() == b"1"
    assert server.paths("search", pattern="") == ["a", "a.txt"]


def test_core_is_small(serve_process):
    server = serve_process("--tools", "core")
    server.send(request("tools/list"))
    assert len(server.stdout.get()) < 4500
    assert {"postit_brief", "postit_recall", "postit_create"} < set(server.tool_names())


@pytest.mark.parametrize(
    "tools", ["core", "kv", "postit.brief,postit_create,postit_overwrite,postit_recall"]
)
def test_a_tool_left_out_cannot_be_called_and_is_never_mentioned(serve_process, root, tools):
    server = serve_process("--tools", tools, "--max-chars", 500)
    on = server.tool_names()
    heard = [server.rpc("initialize"), server.rpc("tools/list")]
    heard += [
        server.rpc("prompts/get", name=p["name"])
        for p in server.rpc("prompts/list")["result"]["prompts"]
    ]
    for files in {}, {"mine/n.md": "long " * 999, "TOPIC.md": "front\n" * 999}:
        put(root, files)
        for tool in postit.TOOLS.values():
            reply = server.rpc("tools/call", name=tool.name, arguments=usual_arguments(tool))
            assert ("result" in reply) == (tool.name in on)
            heard.append(reply.get("result"))
    assert set(re.findall(r"\w+", json.dumps(heard))) & set(postit.TOOLS) == set(on)


@pytest.mark.parametrize(
    "flags, env, named",
    [
        (["--only", "/"], {}, "whole root"),
        (["--suffixes", "md,,*"], {}, "suffix"),
        (["--tools", "postit_raed"], {}, "postit_read"),
        (["--tools", ""], {}, "notes, core, kv"),
        (["--tools", "postit_attach"], {}, "--attach-from"),
        (["--attach-from", "no-such-folder"], {}, "no-such-folder"),
        (["--max-chars", "5"], {}, "500"),
        (["--root", ""], {}, "not a path"),
        ([], {"POSTIT_READ_ONLY": "maybe"}, "POSTIT_READ_ONLY"),
        (["--port", "0", "--token-file", "no-such-file"], {}, "no-such-file"),
        (["--port", "0", "--allow-origin", "example"], {}, "--allow-origin"),
    ],
)
def test_a_bad_value_is_a_clear_error_at_start(home, flags, env, named):
    done = run_process(*flags, env=env)
    assert done.returncode == 2 and named in done.err and snapshot(home) == {}


def test_a_selection_cannot_lead_out(home):
    done = run_process("--only", "../x")
    assert done.returncode and "'..'" in done.err and snapshot(home) == {}


def root_of(server):
    return server.value("capabilities")["store_root"]


def test_the_root_is_never_a_surprise(serve_process, home, tmp_path):
    defaults = {root_of(serve_process(root=None, cwd=cwd)) for cwd in (home, tmp_path)}
    assert defaults == {str(home / ".agent-postit")}
    env = {"POSTIT_ROOT": "~/from/env"}
    assert root_of(serve_process(root=None, env=env)) == str(home / "from/env")
    assert root_of(serve_process(root="~/notes", env=env)) == str(home / "notes")
    assert (home / "from/env").is_dir()


def test_host_and_port_variables_do_not_imply_http_and_a_flag_beats_its_variable(serve_process):
    assert serve_process(env={"POSTIT_PORT": "1", "POSTIT_HOST": "localhost"}).tool_names()
    assert serve_process("--transport", "stdio", env={"POSTIT_TRANSPORT": "http"}).tool_names()
