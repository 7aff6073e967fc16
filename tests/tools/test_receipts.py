"""What the reply to a write warns of."""

import json

from tests.support.files import put, put_old
from tests.support.in_process import run

TOKEN = "a1" * 18  # of no known shape, which would be refused


def test_create_names_one_related_note_and_advises_nothing(server, root):
    fact = "The staging database listens on port 6543 behind the proxy."
    put_old(root, {"ops/db.md": f"# Databases\nBackups run nightly.\n{fact}\n"}, days=3)
    receipt = server.text("create", name="port", body="The staging database is now on port 7000.")
    assert receipt.splitlines()[1:] == [f"Related: ops/db (3 days ago): {fact}"]
    assert "\n" not in server.text("create", name="tea", body="Green tea steeps for two minutes.")


def test_a_credential_is_saved_with_a_warning(server, root):
    put(root, {"live.md": "The live database is on port 5432."})
    receipt = server.text("append", name="live", content=f"token {TOKEN}")
    assert receipt.count("\n") == 1 and "purge" in receipt and TOKEN not in receipt
    assert TOKEN in (root / "live.md").read_text()
    harmless = (
        "postgres://user:${PASSWORD}@db, task-runner-for-the-long-nightly-build-jobs, sk-learn, "
        "password: in-the-1password-vault-named-Prod, token = loadTokenFromTheEnvironmentFile()"
    )
    assert "\n" not in server.text("append", name="live", content=harmless)
    done = run("--root", root, "doctor", "--json")
    assert [one["kind"] for one in json.loads(done.out)["findings"]] == ["credential"]
    assert done.returncode == 0 and TOKEN not in done.out
