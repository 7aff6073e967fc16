"""What counts as a credential, and that a model cannot store a key."""

import pytest

from tests.support.agent import Agent
from tests.support.credentials import (
    GITHUB_TOKEN,
    KEY_HEADER,
    KEY_LINES,
    PRIVATE_KEY,
    VALUE,
    pieces_in,
)
from tests.support.files import files_of, put, snapshot
from tests.support.in_process import findings_in, run

FORMS = [
    "token: `{}`",
    "**API key:** {}",
    "| deploy token | {} |",
    "Authorization: Bearer {}",
    "redis://:{}@host",
    "--password {}",
    "The token is {}",
    "export DEPLOY_TOKEN={}",
    'curl -H "X-Api-Key: {}" localhost',
    '{{"client_secret": "{}"}}',
    "https://host/hook?token={}&page=2",
    "The API key for staging is `{}`.",
    "api-key:: {}",
    "TOKEN := {}",
]
VALUES = [VALUE, "9f2c47d1b08e63a5c7d94f10be3a6852", "7c1e4b92-03fa-4d68-a5b7-92e0c6d41f38"]
NO_SECRETS = [
    "token: ${CI_TOKEN}",
    "max_tokens: 4096",
    'password = os.environ["PW"]',
    "Fixed in 9f2c47d1b08e63a5c7d94f10be3a68527c1e4b92.",
    "The key is in /etc/ssl/private/shop-2026-signing.pem",
    "api_key: YOUR_API_KEY_GOES_HERE_123",
    "The password is in 1Password.",
    "The cache key is sha256-of-lockfile-v2",
    "The cache key is v2-deps-linux-x86_64-py311.",
    "Use the model key gpt-4o-mini-2024-07-18, and the SSH key id_ed25519_deploy_2024.",
    f"Never commit a file that starts with {KEY_HEADER}.",
]


@pytest.mark.parametrize("value", VALUES)
def test_a_value_is_masked_and_warned_of_however_it_is_written(server, value):
    for number, form in enumerate(FORMS):
        line = f"Zebra: {form.format(value)}"
        receipt = server.text("create", name=f"n{number}", body=line)
        assert "purge" in receipt and not pieces_in(receipt, value), form
        found = server.text("search", pattern=f"^n{number}$|zebra")
        assert line.replace(value, "[secret]") in found and not pieces_in(found, value), form


def test_a_password_may_be_mostly_words(server):
    assert "purge" in server.text("create", name="n", body="export PGPASSWORD=plum-Otter-4471")
    assert server.text("recent").endswith("export PGPASSWORD=[secret]")


@pytest.mark.parametrize("line", NO_SECRETS)
def test_what_only_looks_like_one_is_untouched(server, root, line):
    assert "purge" not in server.text("create", name="n", body=line)
    assert line in server.text("search", pattern=".") and line in Agent(root).starts()
    assert findings_in(root) == []


@pytest.mark.parametrize("key", [GITHUB_TOKEN, PRIVATE_KEY], ids=["token", "private key"])
def test_no_call_of_a_model_stores_a_key_of_a_known_shape(serve, root, key):
    server = serve("--tools", "notes,kv")
    server.text("create", name="t/n", body="## Head\nOld.\n", parents=True)
    before = snapshot(root)
    calls = {
        "create": {"name": "m", "body": key},
        "append": {"name": "t/n", "content": key},
        "edit": {"name": "t/n", "old": "Old.", "new": key},
        "overwrite": {"name": "t/n", "content": key},
        "write_section": {"name": "t/n", "heading": "Head", "content": key},
        "topic_create": {"dir": "u", "description": key},
        "topic_write": {"dir": "/", "description": key},
    }
    for tool, arguments in calls.items():
        refusal = server.refusal(tool, **arguments)
        assert refusal.startswith("forbidden") and "where it is kept" in refusal, tool
        assert not pieces_in(refusal, VALUE + "".join(KEY_LINES))
    assert snapshot(root) == before


def test_a_person_or_a_program_may_store_one_and_a_model_can_still_change_that_note(server, root):
    server.value("create", name="a", body=f"Old {GITHUB_TOKEN}\n")
    assert "purge" in run("--root", root, "create", "b", GITHUB_TOKEN).out
    server.text("append", name="a", content="More.")
    server.text("edit", name="a", old="Old", new="New")
    server.text("rename", name="b", new_name="c")
    assert files_of(root) == {
        "a.md": f"New {GITHUB_TOKEN}\nMore.".encode(),
        "c.md": GITHUB_TOKEN.encode(),
    }


def test_a_keys_header_alone_hides_nothing_after_it(root):
    text = f"- Never commit {KEY_HEADER}.\n- Lint first.\n"
    put(root, {"TOPIC.md": text, "inbox/m.md": text.replace("Lint", "Test")})
    start = Agent(root).starts()
    assert text in start and "- Test first." in start


def test_a_path_in_the_rule_after_a_keys_header_is_no_key(root):
    text = f"- Never commit {KEY_HEADER}\n- src/main/resources/keys is off limits."
    put(root, {"TOPIC.md": text})
    assert Agent(root).starts().endswith(text)


@pytest.mark.parametrize(
    "form", ["{}\\r\\n", "# {}\n", "- {}\n", "// {}\n", "    12\t{}\n", "{}<br>", '"{}\\n" +\n']
)
def test_a_private_key_is_known_however_its_lines_are_framed(server, root, form):
    text = "".join(map(form.format, PRIVATE_KEY.split("\n")))
    assert server.refusal("create", name="n", body=text).startswith("forbidden")
    put(root, {"n.md": text})
    found = server.text("search", pattern=".")
    assert "[secret]" in found and not pieces_in(found, "".join(KEY_LINES))


def test_a_password_in_a_url_may_hold_an_at_sign(server):
    server.text("create", name="n", body="postgres://app:p@ss9Wq7zz@localhost/x")
    assert server.text("recent").endswith("postgres://app:[secret]@localhost/x")


@pytest.mark.parametrize(
    "form",
    [
        "password - {}",
        "Password → {}",
        "The password was changed to {}.",
        "<password>{}</password>",
        "curl -u admin:{} localhost",
        "mysql -u root -p{} shop",
        "password:: {}",
        "password：{}",
        "Password for ops@example.com: {}",
        "machine db login ops password {}",
        "The password is\n{} for now.",
        "## Password\n{}",
        "- password\n  - {}",
        "password: |\n  {}",
        "- name: DB_PASSWORD\n  value: {}",
        "| User | Password |\n|---|---|\n| Tr0ub4dor9y | `{}` |\n| bot | see the vault |",
    ],
)
@pytest.mark.parametrize("password", ["Tr0ub4dor9x", "Xk9mP2vL(5q", "aB3*x9[Lq2z", "Hq7'Lm2'!x9Rt"])
def test_a_password_is_masked_whatever_joins_it(root, form, password):
    put(root, {"TOPIC.md": form.format(password)})
    assert Agent(root).starts().endswith(form.format("[secret]"))


def test_a_password_is_masked_where_it_is_repeated_with_no_name(server, root):
    text = "The password is {0} here.\n\nFor staging, run `dbshell -W{0}`, or {1}.\n\npwd={1}"
    put(root, {"db.md": text.format("Tr0ub4dor9x", "Tr0ub4dor9x-old77")})
    found = server.text("search", pattern="staging")
    assert "run `dbshell -W[secret]`, or [secret]." in found


def test_a_token_in_even_groups_is_no_name(root):
    put(root, {"n.md": "The token is kqzt-x71b-mw48-930r-pd52"})
    assert Agent(root).starts().endswith("The token is [secret]")


@pytest.mark.parametrize(
    "line, is_masked",
    [
        ("sshpass -p Tq7vLm2Xe9w ssh host", True),
        ("docker login -u me -p Tq7vLm2Xe9w registry.example", True),
        ("redis-cli -h db -a Tq7vLm2Xe9w", True),
        ("DB_PASSWORD=QwZxPlMnBvCxAsDf", True),
        ("postgres://app:QwZxPlMnBvCx@db/app", True),
        ("ssh -p 2222 host", False),
        ("mkdir -p build2024", False),
    ],
)
def test_a_password_by_a_flag_or_of_mixed_case_is_masked_and_stored(server, root, line, is_masked):
    server.text("create", name="n", body=line)
    put(root, {"TOPIC.md": line})
    start = Agent(root).starts()
    assert (start.count("[secret]"), start.count(line)) == ((2, 0) if is_masked else (0, 2))
    assert ("whole note" in server.text("recall", query="n", tag="")) != is_masked


@pytest.mark.parametrize(
    "text", ["AKIAIOSFODNN7EXAMPLE", "ghp_" + "x" * 36, "sk-1042_refactor_payment_gateway_retry"]
)
def test_a_placeholder_is_stored(server, root, text):
    server.text("create", name="n", body=f"Use {text} there.")
    assert text in (root / "n.md").read_text() and text in server.text("recent")


def test_a_wordy_password_stays_where_it_names_something_else(root):
    put(root, {"TOPIC.md": "- Use postgres://app:postgres16@db.\n- Test in postgres16-test."})
    assert Agent(root).starts().endswith("app:[secret]@db.\n- Test in postgres16-test.")


def test_a_repeated_password_is_masked_on_both_sides_of_a_comparison(server, root):
    line = "Enter Xk29fjq7Lm at the kiosk screen in the lobby."
    server.value("create", name="n", body=f"Password: Xk29fjq7Lm\n{line}\n")
    server.value("edit", name="n", old="Password: Xk29fjq7Lm", new="Ask for it.")
    diff = server.text("history", name="n", diff=True, limit=1)
    assert "\n+Ask for it.\n Enter [secret] at" in diff and "Xk29" not in diff


def test_a_model_cannot_name_a_note_after_a_key(server, root):
    assert server.refusal("create", name=GITHUB_TOKEN, body="x").startswith("forbidden")
    server.text("create", name="sk-learn-1-5-breaks-the-nightly-pipeline", body="x")
    assert list(files_of(root)) == ["sk-learn-1-5-breaks-the-nightly-pipeline.md"]
