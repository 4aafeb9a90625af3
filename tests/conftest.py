import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Else what TensorFlow can run depends on the processor.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session")
def shared():
    """The folder of public models and data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def command(tmp_path):
    """Runs tinycc in a temporary folder. Returns what it printed, or its error if it must fail."""

    def run(*arguments, fails=False, **options):
        words = [sys.executable, "-m", "tinycc", *map(str, arguments)]
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, **options)
        assert bool(result.returncode) == fails and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result.stderr if fails else result.stdout

    return run
