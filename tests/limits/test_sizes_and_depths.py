"""What is too large or too deep is refused, with its limit."""

from tests.support.files import put, snapshot

MIB = 1 << 20


def test_size_limit(server):
    full = "é" * (MIB // 2)
    over = "é" * (MIB // 2) + "x"
    assert server.value("create", name="n", body=full)["size"] == MIB
    assert server.value("topic_create", dir="t", description=full)["size"] == MIB
    assert server.code("create", name="m", body=over) == "too_large"
    assert server.code("append", name="n", content="x") == "too_large"
    assert server.code("overwrite", name="n", content=over) == "too_large"
    assert server.code("topic_create", dir="u", description=over) == "too_large"
    assert server.code("topic_write", dir="t", description=over) == "too_large"
    assert server.value("read", name="n")["body"] == full


def test_a_deep_path_is_refused_by_its_limit(server, root):
    error = server.error("create", name="a/" * 1000 + "n", body="", parents=True)
    assert error.startswith("invalid_path") and "64" in error and snapshot(root) == {}


def test_an_ignore_file_past_the_limit_is_named(server, root):
    put(root, {".postitignore": "x\n" * 40_000})
    assert server.error("brief").startswith("too_large: '.postitignore' is 80,000 bytes")
