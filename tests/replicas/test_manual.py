"""What docs/scaling.md says of the shipped files."""

import re

from otel_deadline_processor.engine.settings import Settings
from tests.pipeline.parts import SHIPPED
from tests.servers import ROOT

PAGE = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")


def test_it_lists_every_variable_about_kafka_with_its_default():
    configs = "".join(file.read_text(encoding="utf-8") for file in (SHIPPED / "kafka").iterdir())
    used = re.findall(r"\$\{env:(\w+KAFKA\w+)(?::-(.+))?\}", configs)
    listed = re.findall(r"^\| `(OTEL_\w+)` \| (?:required|`(.+?)`) \|", PAGE, re.MULTILINE)
    assert set(listed) == set(used)


def test_the_lateness_for_kafka_has_a_second_more_for_each_partition():
    [partitions] = re.findall(r"with (\d+) partitions", PAGE)
    lateness = f"{Settings().lateness + int(partitions):g}s"
    assert f"--lateness {lateness}" in PAGE
    assert f"LATENESS, value: {lateness}" in (SHIPPED / "kubernetes/stage.yaml").read_text(encoding="utf-8")
