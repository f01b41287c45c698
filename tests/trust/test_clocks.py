"""Wrong clocks, each inside one process."""

from tests.servers import Stage, until

from .drill import Agent, alarms, preload, verdict

HOUR, WINDOW = 3600, 4
SHIFTED = """
import os, time
real, folder = time.time_ns, os.path.dirname(__file__)
def shifted():
    return real() + int(os.readlink(folder + "/shift")) * 10**9
time.time_ns, time.time = shifted, lambda: shifted() / 1e9
"""


def shift(process, seconds):
    """Set its wall clock that far from the machine's, before it starts or while it runs."""
    (process.folder / "next").symlink_to(str(seconds))
    (process.folder / "next").replace(process.folder / "shift")
    return process if process.running else preload(process, SHIFTED)


def test_clients_an_hour_off_and_steps_of_the_stages_clock_harm_no_other_run():
    with (
        shift(Stage("--lateness", 3), 0) as stage,
        shift(Agent(stage.url, 1, WINDOW), HOUR) as ahead,
        shift(Agent(stage.url, 1, WINDOW), -HOUR) as behind,
        Agent(stage.url, 1, WINDOW) as first,
        Agent(stage.url, 1, WINDOW) as second,
        Agent(stage.url, 10, WINDOW) as healthy,
    ):
        until(lambda: verdict(stage, *ahead.operations) == "uncertain/clock_skew")
        until(lambda: verdict(stage, *behind.operations) == "working/on_track")  # Its heartbeats show the lag.
        for step, victim in (HOUR, first), (-HOUR, second):
            shift(stage, step)
            until(lambda step=step: abs(stage.metric("agent_run_stage_clock_step_seconds") - step) < 5)
            assert not alarms(stage, victim.operations)
            victim.kill()
            until(lambda victim=victim: verdict(stage, *victim.operations) in ("stalled/silent", "stalled/worker_lost"))
        assert "the system clock stepped" in stage.log()
        healthy.finish()
        until(lambda: {verdict(stage, operation) for operation in healthy.operations} == {"complete/verified"})
        assert not alarms(stage, healthy.operations + behind.operations)
