"""`python -m tests.frameworks.program DRIVER`: a program that knows nothing of this project, for zero-code mode.

Its agent goes round in circles until its limit.
"""

import importlib
import sys
from contextlib import suppress

from tests.spans.frameworks import stay_offline
from tests.spans.frameworks.script import SCENARIOS, Script

if __name__ == "__main__":
    stay_offline()
    driver = importlib.import_module(f"tests.spans.frameworks.{sys.argv[1]}")
    if sys.argv[1] == "strands":  # It is watched through its spans, so the program has to be tracing.
        from strands.telemetry import StrandsTelemetry

        StrandsTelemetry()
    SCENARIOS["cycle"] = SCENARIOS["healthy"][:2] * 6
    script = Script("cycle")
    script.limit = 10
    with suppress(Exception):  # Some frameworks raise at their limit.
        driver.play(script)
