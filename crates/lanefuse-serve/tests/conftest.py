"""These drive the binary that LANEFUSE_TEST_BINARY names, on lanefuse-model's tiny models."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MODELS = ROOT / "crates/lanefuse-model/tests/fixtures"


@pytest.fixture
def serve():
    """Starts a server with these flags, and gives its address."""
    binary, children = os.environ.get("LANEFUSE_TEST_BINARY", ROOT / "target/debug/lanefuse"), []

    def start(*flags):
        variables = os.environ | {"LANEFUSE_BACKEND": "cpu", "LANEFUSE_API_KEY": ""}
        command = [binary, "serve", "--port", "0", *flags]
        child = subprocess.Popen(
            command, cwd=MODELS, env=variables, stdout=subprocess.PIPE, text=True
        )
        children.append(child)
        return child.stdout.readline().split()[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()
