"""In real worktrees: a write records its branch, and a hook labels a note from another one."""

import pytest

from tests.support.agent import FILLER, QUESTION, START, failure, prompt, run_hook
from tests.support.files import put
from tests.support.git import checkout, git, needs_git
from tests.support.in_process import run, run_json
from tests.support.replies import context_from

pytestmark = needs_git

BRANCH = "feat/postgres"
LABEL = f", on {BRANCH}"
FACT = "Staging listens on port 6543."
HANDOFF = "The schema is half moved.\n" + "Some detail.\n" * 12 + "Last of all, drop the old table."


@pytest.fixture
def main(root, tmp_path):
    put(root, FILLER)
    main = checkout(tmp_path / "shop")
    git(main, "branch", "--move", "main")
    return main


@pytest.fixture
def postgres(main, tmp_path):
    git(main, "worktree", "add", "-b", BRANCH, tmp_path / "postgres")
    return tmp_path / "postgres"


@pytest.fixture
def login(main, tmp_path):
    git(main, "worktree", "add", "-b", "fix/login", tmp_path / "login")
    return tmp_path / "login"


@pytest.fixture
def write(serve):
    def write(folder, name, body):
        serve("--project", "auto", cwd=folder).text("create", name=name, body=body, parents=True)

    return write


@pytest.fixture
def hears(root):
    def hears(folder, event):
        event = {**event, "cwd": str(folder)}
        return context_from(run_hook(event, "--root", root, "--project", "auto")) or ""

    return hears


def branches_of(root, name):
    return [item.get("branch") for item in run_json(root, "history", name)]


def test_a_handoff_is_whole_in_its_own_worktree_and_a_line_in_another(
    write, hears, postgres, login
):
    write(postgres, "inbox/schema", HANDOFF)
    own = hears(postgres, START)
    assert "drop the old table" in own and "delete each" in own and LABEL not in own
    other = hears(login, START)
    [line] = [line for line in other.splitlines() if "half moved" in line or "Some detail" in line]
    assert LABEL in line and "leave it" in line
    assert "\n  " not in other.partition(line)[2].partition("\n\n")[0]


def test_beside_anothers_handoff_ones_own_is_still_to_be_deleted(write, hears, postgres, login):
    write(postgres, "inbox/schema", HANDOFF)
    write(login, "inbox/form", "Finish the form.")
    start = hears(login, START)
    assert "delete each" in start and start.count("leave it") == 1


def test_once_the_branch_is_deleted_its_notes_are_ordinary(write, hears, main, postgres):
    write(postgres, "inbox/schema", HANDOFF)
    write(postgres, "ports", FACT)
    git(main, "worktree", "remove", postgres)
    assert LABEL in hears(main, prompt(QUESTION))
    git(main, "branch", "--delete", BRANCH)
    start = hears(main, START)
    answer = hears(main, prompt(QUESTION))
    assert "drop the old table" in start and FACT in answer
    assert BRANCH not in start + answer


def test_a_prompt_and_a_failure_label_a_note_but_the_index_does_not(write, hears, postgres, login):
    write(postgres, "ports", FACT)
    for event in prompt(QUESTION), failure("error: staging listens on no port"):
        assert LABEL in hears(login, event) and FACT in hears(login, event)
        assert LABEL not in hears(postgres, event)
    start = hears(login, START)
    assert FACT in start and BRANCH not in start


def test_the_last_write_decides(write, hears, serve, main, postgres, login):
    write(postgres, "ports", FACT)
    serve("--project", "auto", cwd=main).text("append", name="ports", content="Checked.")
    answer = hears(login, prompt(QUESTION))
    assert FACT in answer and ", on " not in answer


def test_a_rename_and_a_mended_link_leave_a_handoff_its_branch(write, hears, root, main, postgres):
    write(main, "ports", FACT)
    write(postgres, "inbox/schema", "Half moved: see [[ports]].")
    run("--root", root, "rename", "ports", "hosts", cwd=main)
    run("--root", root, "rename", "inbox/schema", "tables", cwd=main)
    assert f"{LABEL}): Half moved: see [[hosts]]. [For that branch" in hears(main, START)


def test_the_default_branch_is_the_remotes(write, hears, main, postgres, login):
    git(main, "symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{BRANCH}")
    write(postgres, "ports", FACT)
    write(main, "inbox/release", "Tag it.")
    answer = hears(login, prompt(QUESTION))
    assert FACT in answer and LABEL not in answer
    assert ", on main)" in hears(login, START)


def test_a_shared_note_is_not_labelled(write, hears, postgres, login):
    write(postgres, "/ports", FACT)
    answer = hears(login, prompt(QUESTION))
    assert FACT in answer and LABEL not in answer


def test_packed_refs_are_read_and_no_longer_name_passes_for_the_branch(
    write, hears, main, postgres
):
    write(postgres, "ports", FACT)
    git(main, "branch", f"{BRANCH}-2")
    git(main, "pack-refs", "--all")
    assert not (main / ".git/refs/heads" / BRANCH).exists()
    assert LABEL in hears(main, prompt(QUESTION))
    git(postgres, "checkout", "--detach")
    git(main, "branch", "--delete", BRANCH)
    assert LABEL not in hears(main, prompt(QUESTION))


def test_a_detached_head_records_no_branch_and_is_told_of_others(
    write, hears, root, postgres, login
):
    git(login, "checkout", "--detach")
    write(login, "bisect", "The fault came in March.")
    write(postgres, "ports", FACT)
    assert branches_of(root, "projects/shop/bisect") == [None]
    assert LABEL in hears(login, prompt(QUESTION))


def test_history_shows_the_branch_of_each_write_as_it_was_then(serve, root, main):
    server = serve("--project", "auto", cwd=main)
    server.text("create", name="n", body="1")
    git(main, "checkout", "-b", "größe/東京")
    server.text("append", name="n", content="2")
    run("--root", root, "append", "n", "3", cwd=main)
    run("--root", root, "append", "projects/shop/n", "4", "--no-project", cwd=main)
    assert branches_of(root, "projects/shop/n") == [None, "größe/東京", "größe/東京", "main"]
    text = server.text("history", name="n")
    assert text.count(", on größe/東京") == 2 and text.count(", on main") == 1


def test_the_advice_says_how_to_hand_over_while_the_inbox_is_empty(hears, main):
    start = hears(main, START)
    assert "inbox/SUBJECT" in start and "Inbox" not in start
