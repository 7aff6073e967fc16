"""Resources, prompts and completion."""

import pytest

from tests.support.calls import MODERN
from tests.support.files import put
from tests.support.marks import WINDOWS


@pytest.mark.skipif(WINDOWS, reason="writing them takes a minute under Wine")
@pytest.mark.slow
def test_ten_thousand_resources_take_five_pages(server, root):
    put(root, {f"t{number % 7}/{number}.md": "" for number in range(10_000)})
    pages = [server.rpc("resources/list")["result"]]
    while "nextCursor" in pages[-1]:
        pages.append(server.rpc("resources/list", cursor=pages[-1]["nextCursor"])["result"])
    assert len(pages) == 5
    assert len({one["uri"] for page in pages for one in page["resources"]}) == 10_001


def test_resources(server, root):
    put(
        root,
        {"work/a b.md": "spaced", "100%25.md": "percent", "東.md": "east", "TOPIC.md": "Front"},
    )
    listed = server.rpc("resources/list")["result"]["resources"]
    uris = [resource["uri"] for resource in listed]
    texts = [server.rpc("resources/read", uri=uri)["result"]["contents"][0]["text"] for uri in uris]
    assert uris[0] == "postit://brief" and "Front" in texts[0]
    assert texts[1:] == ["percent", "spaced", "east"]
    for raw, text in ("work/a b", "spaced"), ("100%25", "percent"):
        found = server.rpc("resources/read", uri=f"postit://note/{raw}")["result"]
        assert found["contents"][0]["text"] == text
    templates = server.rpc("resources/templates/list")["result"]["resourceTemplates"]
    assert templates[0]["uriTemplate"] == "postit://note/{+path}"
    for uri in "postit://note/nope", "postit://note/../x", "file:///x":
        legacy = server.rpc("resources/read", uri=uri)["error"]
        modern = server.rpc("resources/read", uri=uri, _meta=MODERN)["error"]
        assert (legacy["code"], modern["code"], modern["data"]) == (-32002, -32602, {"uri": uri})


def test_resource_pages_join_to_the_whole(server, root):
    names = [f"n {number:03}" for number in range(450)]
    put(root, {f"{name}.md": "" for name in names})
    seen = []
    page = {"nextCursor": None}
    while "nextCursor" in page:
        page = server.rpc("resources/list", cursor=page["nextCursor"])["result"]
        assert len(page["resources"]) <= 201
        seen += [resource["name"] for resource in page["resources"]]
    assert seen == ["brief", *names]


def test_prompts_and_completion(server, root):
    put(root, {"work/deploy.md": "port 6543", "work/ops/x.md": "", "dentist.md": ""})
    assert [p["name"] for p in server.rpc("prompts/list")["result"]["prompts"]] == [
        "resume",
        "remember",
        "tidy",
    ]
    resume = server.rpc("prompts/get", name="resume", arguments={"dir": "work"})["result"]
    assert "6543" in resume["messages"][0]["content"]["text"]
    assert "dentist" not in resume["messages"][0]["content"]["text"]
    remember = server.rpc("prompts/get", name="remember")["result"]
    assert "postit_create" in remember["messages"][0]["content"]["text"]

    def complete(ref, name, value):
        reply = server.rpc("completion/complete", ref=ref, argument={"name": name, "value": value})
        return reply["result"]["completion"]["values"]

    template = {"type": "ref/resource", "uri": "postit://note/{+path}"}
    assert complete(template, "path", "De") == ["dentist", "work/deploy"]
    assert complete({"type": "ref/prompt", "name": "resume"}, "dir", "w") == ["work", "work/ops"]
    assert complete({"type": "ref/prompt", "name": "nope"}, "dir", "") == []
