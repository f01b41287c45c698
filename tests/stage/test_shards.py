from collections import Counter
from contextlib import closing

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store import probes
from otel_deadline_processor.store.copy import copy
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.schema import TABLES
from otel_deadline_processor.store.shard import Shard
from tests.judge.cases import hex_id
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED
from tests.stage.test_store import contents, copied


def split(source, target, digits):
    with closing(connect(str(source))) as old, closing(connect(str(target))) as new:
        return copy(old, new, Shard.parse(digits))


def gauges(*rigs):
    counted = Counter()
    for rig in rigs:
        for labels, tally in rig.reader.counts().items():
            counted.update({(*labels, name): total for name, total in tally.items() if total})
    return counted


def test_two_shards_hold_what_the_whole_did_and_go_on_as_it_does(start, location, tmp_path):
    source, second = str(tmp_path / "whole.db"), str(tmp_path / "second.db")
    whole = start(db=source, export="http://collector")
    whole.run_to(10)
    for number in range(40):
        whole.send(HANDED_OFF if number % 2 else RUNNING, f"job {number}")
    for number in range(20):
        whole.take(VERIFIED, f"not yet judged {number}")
    probes.note_sent(whole.stage.db, whole.stage.clock.now())

    assert split(source, location, "0-7") + split(source, second, "8-F") == 60
    before, halves = contents(source), (contents(location), contents(second))
    for name in (table.name for table in TABLES if table.split_by):
        assert all(half[name] for half in halves), name
        assert sorted(halves[0][name] + halves[1][name], key=repr) == before[name], name
    assert halves[0]["observations"] == halves[1]["observations"] == before["observations"] != []
    assert halves[0]["pulses"] == halves[1]["pulses"] == [] != before["pulses"]

    shards = start(), start(db=second)
    assert [rig.stage.shard.name for rig in (whole, *shards)] == [None, "0-7", "8-f"]
    for instant, units in ((10, 80), (100, 80), (2000, 20), (30 * 86_400, None), (60 * 86_400, 0)):
        began = whole.time.now
        for rig in (whole, *shards):
            rig.time.now = began
            rig.run_to(instant)
            rig.sweep()
        assert gauges(*shards) == gauges(whole)
        assert units is None or whole.metric(metrics.UNITS) == units
        assert sorted(row[:9] for rig in shards for row in rig.rows()) == sorted(row[:9] for row in whole.rows())


def test_a_shard_stays_one_when_copied_and_can_be_split_again_but_not_widened(start, location, tmp_path):
    rig = start()
    for number in range(40):
        rig.send(RUNNING, f"job {number}")
    ending = Counter(hex_id(f"job {number}", 32)[-1] for number in range(40))
    half = split(location, tmp_path / "half.db", "0-7")
    assert copied(tmp_path / "half.db", tmp_path / "backup.db") == half == sum(ending[digit] for digit in "01234567")
    assert split(tmp_path / "backup.db", tmp_path / "one.db", "3") == ending["3"] > 0
    one = start(db=str(tmp_path / "one.db"))
    assert (one.stage.shard.name, one.metric(metrics.STORE_DIGITS), one.metric(metrics.UNITS)) == ("3", 1, ending["3"])
    with pytest.raises(SetupError, match="holds only the shard 0-7"):
        split(tmp_path / "backup.db", tmp_path / "wider.db", "7-8")
    assert not (tmp_path / "wider.db").exists()


def test_an_operation_whose_state_cannot_be_read_is_still_copied(start, location, tmp_path):
    rig = start()
    rig.send(RUNNING)
    rig.stage.db.query("UPDATE operations SET state = ?", b"")
    assert split(location, tmp_path / "shard.db", hex_id("job", 32)[-1]) == 1


@pytest.mark.parametrize("text", ["", "7-0", "0-g", "10", "0-", "0,1", "1/2", "0-7\n"])
def test_what_is_not_a_range_of_digits_is_refused(text):
    with pytest.raises(SetupError, match="such as 0-7"):
        Shard.parse(text)
