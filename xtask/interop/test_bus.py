"""The Rust tests that need a NATS server, which `cargo test` ignores."""

import os
import re

import pytest

from harness.lab import ENVIRONMENT
from harness.peers import nats_server

# The test binaries may have to be built first.
BUILD = 1500


@pytest.mark.timeout(BUILD)
def test_the_bus_on_a_real_server(lab, nats_version, pytestconfig):
    # With the whole workspace selected, features are those of `cargo test --workspace`.
    output = lab.run(
        *(os.environ["CARGO"], "test", "--workspace", "--test", "it"),
        *("--", "--ignored", "nats::"),
        env={**ENVIRONMENT, "PILLION_TEST_NATS": str(nats_server(nats_version))},
        cwd=pytestconfig.rootpath.parent,
        timeout=BUILD,
    )
    assert sum(int(count) for count in re.findall(r"(\d+) passed", output)) > 0, output
