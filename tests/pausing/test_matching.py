"""Which shell commands call a rule to mind."""

import pytest

import postit
from tests.support.files import put
from tests.support.in_process import run

COMMIT = "- Before `git commit`, run the whole suite."
NPM = "- Use `pnpm`, never `npm`."
FORCE = "- Don't run `git push --force`."


@pytest.fixture
def before(root):
    """What a new conversation is told before a command."""
    put(root, {"TOPIC.md": f"{COMMIT}\n{NPM}\n", "projects/shop/TOPIC.md": FORCE})
    return lambda command: postit.Postit(root, project="shop").conversation("a").before(command)


@pytest.mark.parametrize(
    "command, rule",
    [
        ("git commit -m 'Fix it'", COMMIT),
        ("git -C web commit --amend", COMMIT),
        ("git add -A && git commit -m x", COMMIT),
        ("cd web; npm install", NPM),
        ("cat list | xargs echo || npm test", NPM),
        ("(cd web && npm ci) > log", NPM),
        ("echo $(npm bin)", NPM),
        ("ls\nnpm test", NPM),
        ("bash <<EOF\nnpm test\nEOF", NPM),
        ("CI=1 NODE_ENV='a b' npm test", NPM),
        ("sudo npm install -g x", NPM),
        ("sudo -E /usr/local/bin/npm install", NPM),
        ('"npm" test', NPM),
        ("git push origin main \\\n  --force", FORCE),
        ("# don't forget\nnpm test", NPM),
        ("npm test; echo 'never closed", NPM),
    ],
)
def test_a_command_that_matches_gets_its_rule_and_no_other(before, command, rule):
    reason = before(command)
    assert [one for one in (COMMIT, NPM, FORCE) if one in reason] == [rule]
    assert "run it again" in reason and "do as the rule says" in reason


@pytest.mark.parametrize(
    "command",
    [
        "",
        "pnpm install",
        "npx npm-check",
        "echo npm",
        "git log --grep commit-hook",
        "git push",
        "git --force push",
        "git status; echo commit",
        "echo 'a; npm test'",
        'grep "git commit" notes.txt',
        "echo 'one\nnpm test'",
        "NAME=npm make",
    ],
)
def test_other_commands_get_nothing(before, command):
    assert before(command) == ""


@pytest.mark.parametrize(
    "rule, has_a_cue",
    [
        ("Never use `make`.", True),
        ("Do NOT run `make`.", True),
        ("Don’t `make`.", True),
        ("Lint before each `make`.", True),
        ("Ask before running `make`.", True),
        ("**Never** `make`.", True),
        ("Always use `make`.", False),
        ("Never build with `make`.", False),
        ("Never make.", False),
        ("<!-- Never `make`. -->", False),
    ],
)
def test_a_cue_is_backticked_words_after_a_few_others(before, save, rule, has_a_cue):
    save({"TOPIC.md": f"{rule}\n"})
    assert bool(before("make all")) == has_a_cue


def test_a_rule_comes_with_the_lines_under_it(before, root):
    rule = "- Before `make`:\n  - clean\n  - configure"
    put(root, {"TOPIC.md": f"{rule}\n- Be brief.\n"})
    assert f"{rule}\nIf" in before("make")


def test_only_the_start_of_a_long_command_counts(before):
    assert NPM in before(f"npm test '{'x ' * 500_000}'")
    assert before(f"echo {'x' * 10_000}; npm test") == ""


def test_the_command_rules_marks_each_cue(before, root):
    lines = run("--root", root, "rules").out.splitlines()
    assert lines[1:] == [f"  {COMMIT}  [pauses `git commit`]", f"  {NPM}  [pauses `npm`]"]
