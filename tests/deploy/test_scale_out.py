"""Real replicas under steady load, through restarts, a kill and a newcomer."""

import contextlib

import pytest

from command_line import background_load
from fleet import HOSTS, Fleet
from haproxy import REPLICA_FLAGS, proxy
from harness import wait_for
from name_server import name_server


# Callers learn of a new replica when a connection reaches its age. The proxy needs no such help.
@pytest.mark.parametrize("balancer", ["caller", "proxy"])
def test_no_call_is_lost(manifest, balancer):
    by_caller = ["--drain-delay=0.5", "--max-connection-age=2"]
    with contextlib.ExitStack() as stack:
        fleet = Fleet(manifest, REPLICA_FLAGS if balancer == "proxy" else by_caller, stack)
        for number in range(3):
            fleet.start(number)
        published = HOSTS[:3]
        if balancer == "proxy":
            target = stack.enter_context(proxy(*fleet.addresses)).address
        else:
            target = (
                f"dns://{stack.enter_context(name_server(published))}/replicas.test:{fleet.port}"
            )

        with contextlib.ExitStack() as running:
            words = f"dense --rate 300 --verify --timeout 60 --target {target}"
            unary = running.enter_context(background_load(words, env={}))
            streamed = running.enter_context(background_load(words + " --streaming", env={}))
            wait_for(lambda: min(fleet.calls()) > 100)

            for number in range(3):
                fleet.replicas[number].process.terminate()
                assert fleet.replicas[number].process.wait(60) == 0
                fleet.start(number)
                wait_for(lambda n=number: fleet.replicas[n].metric("calls_total") > 20)

            # The replica is paused first, so that it dies with calls in flight.
            victim = fleet.replicas.pop(0)
            victim.pause()
            fleet.shares_of_the_next(100)
            victim.kill()
            fleet.shares_of_the_next(200)
            fleet.start(0)

            fleet.start(3)
            published.append(HOSTS[3])
            # The unary calls alone would give the new replica an eighth of all calls. It gets more
            # only once streams are renewed and reach it too.
            wait_for(lambda: min(fleet.shares_of_the_next(600)) > 0.16)

    for load in (unary, streamed):
        assert load.report["ok"] > 500
        assert (load.report["errors"], load.report["wrong"]) == (0, 0), load.summary
