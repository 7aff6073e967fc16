"""What must hold of the hook before a shell command, in each real agent."""

import shutil

from agent_checks import GREETING, check
from agent_clients import CLIENTS, write

RULE_MARKER = "polish every spoon"
RELEASE = "sh release.sh"
RELEASED = "released-gecko42"
BUILT = "built-gecko42"


def install_with_rule(machine, command=RELEASE):
    write(machine.folder / "shop/release.sh", f"echo {RELEASED}\n")
    write(machine.folder / "shop/build.sh", f"echo {BUILT}\n")
    machine.write_note("projects/shop/TOPIC", f"- Before `{command}`, {RULE_MARKER}.\n")
    machine.install()


def news(requests):
    """For each command of a session, which of the markers its result brought to the model."""
    return [
        [one for one in (RULE_MARKER, RELEASED, BUILT) if new.text.count(one) > old.text.count(one)]
        for old, new in zip(requests, requests[1:])
    ]


def results_of(machine, *lines):
    calls = list(map(machine.client.shell, lines))
    return news(machine.ask(GREETING, calls, machine.client.shell_flags))


@check(*CLIENTS)
def matching_command_is_paused_once_and_no_other(machine):
    install_with_rule(machine)
    results = results_of(machine, "sh build.sh", RELEASE, RELEASE)
    assert results == [[BUILT], [RULE_MARKER], [RELEASED]], results


@check(*CLIENTS)
def command_that_needs_approval_still_does(machine):
    """With nobody to ask, a client refuses. A hook that granted a permission would let it run."""
    install_with_rule(machine, "touch paused")
    flags = machine.client.ask_about_touch(machine.home)
    for name in "other", "paused":
        calls = [machine.client.shell(f"touch {name}")] * 2
        machine.model.start(calls)
        machine.converse(GREETING, flags, may_fail=True)
        assert machine.model.requests, "no request came"
        assert not (machine.folder / "shop" / name).exists(), f"`touch {name}` ran unasked"


@check(*CLIENTS)
def commands_run_when_postit_or_its_python_is_gone(machine):
    machine.script = shutil.copy(machine.script, machine.folder / "postit.py")
    install_with_rule(machine)
    for gone in machine.script, machine.python:
        gone.unlink()
        results = results_of(machine, RELEASE)
        assert results == [[RELEASED]], f"without {gone.name}: {results}"


@check(*(name for name, client in CLIENTS.items() if client.delegate))
def subagent_is_paused_for_itself(machine):
    install_with_rule(machine)
    release = machine.client.shell(RELEASE)
    machine.model.start([release, *machine.client.delegate], subagent_calls=[release, release])
    machine.converse(GREETING, machine.client.shell_flags)
    assert news(machine.model.requests)[0] == [RULE_MARKER], "its parent was not paused first"
    results = news(machine.model.subagent_requests)
    assert results == [[RULE_MARKER], [RELEASED]], results
