"""Write the fixture for a new database format: `python -m tests.stage.formats.write`. Released ones never change."""

from pathlib import Path

import pytest

from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.store.schema import FORMAT
from tests.judge.cases import receipts_of
from tests.stage.rig import Rig, Time
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED

path = Path(__file__).with_name(f"format-{FORMAT}.db")
path.touch(exist_ok=False)
policy = PolicyFile.read({"version": "fixture", "defaults": {"verify_within": 45}})
rig = Rig(Time(pytest.MonkeyPatch()), db=str(path), export="http://collector", policy=policy)
rig.run_to(10)
rig.send(receipts_of(HANDED_OFF)[:3], "handed off")
rig.send(HANDED_OFF, "handed off")
rig.send(RUNNING, "open")
rig.take(VERIFIED, "not yet judged")
rig.close()
