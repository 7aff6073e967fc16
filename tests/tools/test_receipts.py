"""What the reply to a write warns of."""

import json

from tests.support.files import put
from tests.support.in_process import run

TOKEN = "a1" * 18  # of no known shape, which would be refused


def test_a_placeholder_rewrite_is_flagged_with_its_undo(server, root):
    body = "".join(f"line {number}\n" for number in range(300))
    put(root, {"n.md": body})
    server.text("read", name="n")
    receipt = server.text("overwrite", name="n", content="...\n" * 5)
    assert "shrank" in receipt and "\n" not in receipt
    server.value("restore", **json.loads(receipt.partition("postit_restore ")[2]))
    assert (root / "n.md").read_bytes() == body.encode()


def test_create_names_near_twins(server, root):
    put(root, {"deploy_notes.md": "", "Notes Deploy.md": "", "deploy.md": ""})
    assert "Similar: Notes Deploy, deploy_notes;" in server.text(
        "create", name="deploy-notes", body=""
    )


def test_other_dates_and_versions_are_no_twins(server, root):
    put(root, {"2026-01-02.md": "", "python-3.12.md": ""})
    for name, is_twin in ("2026-02-01", False), ("python-3.1.2", False), ("2026_01_02", True):
        assert ("Similar" in server.text("create", name=name, body="")) == is_twin


def test_a_repeat_and_a_credential_are_saved_with_a_warning(server, root):
    fact = "The staging database listens on port 6543 behind the proxy."
    put(root, {"ops/db.md": f"# Databases\nBackups run nightly to cold storage.\n{fact}\n"})
    assert "\nIt mostly repeats ops/db;" in server.text("create", name="port", body=fact)
    receipt = server.text("create", name="live", body="The live database is on port 5432.")
    assert "repeats" not in receipt and "closest note" in receipt
    receipt = server.text("append", name="live", content=f"token {TOKEN}")
    assert receipt.count("\n") == 1 and "purge" in receipt and TOKEN not in receipt
    assert TOKEN in (root / "live.md").read_text()
    harmless = (
        "postgres://user:${PASSWORD}@db, task-runner-for-the-long-nightly-build-jobs, sk-learn, "
        "password: in-the-1password-vault-named-Prod, token = loadTokenFromTheEnvironmentFile()"
    )
    assert "\n" not in server.text("append", name="live", content=harmless)
    done = run("--root", root, "doctor", "--json")
    assert [one["kind"] for one in json.loads(done.out)["findings"]] == [
        "repeated note",
        "credential",
    ]
    assert done.returncode == 0 and TOKEN not in done.out
