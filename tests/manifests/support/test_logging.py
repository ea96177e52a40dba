"""A Python caller can silence or redirect every message. Each case needs a fresh interpreter."""

import pytest

from tests.support import python

SPEAK = """
from manifests.support import console, errors
console.SECONDS_TO_FIRST_LOG_LINE = 0
console.note("a note of 100%")
with console.progress("Counting", 2) as advance:
    advance(1)
errors.warn("a warning")
"""


def output_after(setup):
    """With a terminal on standard error, where progress is a bar by default."""
    done = python("-c", f"import logging, sys\n{setup}\n{SPEAK}", env={"TTY_COMPATIBLE": "1"})
    return done.stdout, done.stderr


def test_with_no_logging_set_up_every_message_is_on_standard_error():
    out, err = output_after("")
    assert out == "" and err.startswith("a note of 100%\n")
    assert "Counting" in err and "InputWarning: a warning" in err


@pytest.mark.parametrize(
    "silence",
    [
        "logging.getLogger('human_parsing_c').setLevel(logging.ERROR)",
        "logging.disable()",
        "logging.basicConfig(level=logging.ERROR)",
        "logging.root.setLevel(logging.ERROR)",
    ],
)
def test_every_message_can_be_silenced(silence):
    assert output_after(f"logging.captureWarnings(True); {silence}") == ("", "")


def test_every_message_can_be_redirected():
    out, err = output_after(
        "logging.captureWarnings(True); logging.basicConfig(stream=sys.stdout, level=20)"
    )
    assert err == "" and out.count("a note of 100%") == 1
    assert "Counting: 1 of 2" in out and "a warning" in out
