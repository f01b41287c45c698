import errno
import json
import os
import shutil
import stat
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_deadline._export import Pipeline, Record, folders, lines, segment
from otel_deadline._export import pipeline as pipeline_module
from otel_deadline._export import spool as spool_module
from otel_deadline._export.destination import Destination, choose
from otel_deadline._export.protobuf import encode
from otel_deadline._export.record import to_span
from otel_deadline._export.report import Report
from otel_deadline._export.spool import Spool
from tests.export.helpers import PATIENCE, record, until, warnings

FIXTURE = Path(__file__).with_name("segment.v1.jsonl")
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def spool_of(destination="somewhere", service="shop", key=""):
    report = Report()
    return Spool(Destination("", destination, None, credentials=key), lambda: {"service.name": service}, report), report


def write(spool, sequences):
    for sequence in sequences:
        spool.append(lines.line(record(sequence)))
    spool.seal(last=True)


def held(segments):
    sequences = []
    for one in segments:
        with one.claim() as data:
            sequences += [found.attributes["sequence"] for found in lines.read(data).records]
    return sorted(sequences)


def leave_behind(collector, pipeline, *records):
    collector.answer = lambda _: 503
    for one in records:
        pipeline.send(one)
    pipeline.close(PATIENCE)
    until(lambda: not pipeline._sender._thread.is_alive())
    collector.answer = lambda _: 200


def test_the_spool_is_private_and_empty_after_delivery(collector, pipelines, spool):
    pipeline = pipelines(service="../shop")
    pipeline.send(record())
    [directory] = spool.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (spool, directory)] == [0o700, 0o700]
    assert pipeline.flush(PATIENCE)
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}
    pipeline.close(PATIENCE)
    assert list(directory.iterdir()) == []


@pytest.mark.parametrize(("variable", "place"), [("XDG_STATE_HOME", "."), ("HOME", ".local/state")])
def test_the_default_place_is_the_users_state_directory(monkeypatch, tmp_path, variable, place):
    monkeypatch.delenv("OTEL_DEADLINE_SPOOL")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    write(spool_of()[0], [0])
    assert len(list((tmp_path / place).glob("otel-deadline/spool/shop-*/*.v1.jsonl"))) == 1


def test_the_spool_can_be_turned_off(collector, pipelines, monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL", "off")
    pipeline = pipelines()
    pipeline.send(record())
    assert pipeline.flush(PATIENCE)
    assert (collector.sequences, list(tmp_path.iterdir()), warnings(caplog)) == ([0], [], [])


def test_an_adopted_receipt_keeps_its_writers_resource(collector, pipelines):
    leave_behind(collector, pipelines(**{"service.version": "1"}), record(0))
    assert pipelines(service="another").flush(PATIENCE) and collector.receipts == []
    pipelines(**{"service.version": "2"})
    until(lambda: collector.receipts)
    assert collector.receipts[0]["resource"]["service.version"] == "1"


def test_adoption_waits_for_a_provider_that_is_set_late(collector, pipelines):
    leave_behind(collector, pipelines(), record(0))
    resources = [{"service.name": "unknown_service"}]
    pipeline = Pipeline(None, lambda: resources[-1])
    assert pipeline.flush(PATIENCE) and collector.receipts == []
    resources.append({"service.name": "shop"})
    until(lambda: collector.receipts)
    pipeline.close(PATIENCE)


def test_a_receipt_sent_after_closing_is_kept_for_the_next_process(collector, pipelines):
    (pipeline := pipelines()).close(PATIENCE)
    pipeline.send(record(0))
    pipelines()
    until(lambda: collector.sequences == [0])


@pytest.mark.parametrize("service", ["shop", "unknown_service", "unknown_service:python"])
def test_receipts_go_with_another_key_only_where_the_service_is_named(collector, pipelines, monkeypatch, service):
    def start(key):
        monkeypatch.setenv("OTEL_DEADLINE_HEADERS", f"x-api-key={key}")
        return pipelines(service=service)

    leave_behind(collector, start("first"), record(0))
    assert start("second").flush(PATIENCE)
    assert collector.sequences == ([0] if service == "shop" else [])
    assert start("first").flush(PATIENCE)
    assert collector.sequences == [0]


def test_receipts_never_go_to_another_address_even_with_the_same_secret(collector, collectors, pipelines, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_HEADERS", "x-api-key=a")
    leave_behind(collector, pipelines(), record(0))
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", (other := collectors()).url)
    (pipeline := pipelines()).send(record(1))
    assert pipeline.flush(PATIENCE)
    assert other.sequences == [1]


def test_a_folder_that_a_living_process_uses_is_not_left_behind(spool):
    write(spool_of()[0], [0])
    (living := spool_of()[0]).append(lines.line(record(1)))
    [folder] = spool.iterdir()
    assert folders.left_behind(folder) == []
    living.seal(last=True)
    assert len(folders.left_behind(folder)) == 2


def test_an_exit_outlasts_a_brief_outage_once_the_stage_has_heard_from_the_process(collector, pipelines, monkeypatch):
    monkeypatch.setattr(pipeline_module, "EXIT_SECONDS", PATIENCE)
    (pipeline := pipelines()).send(record(0))
    assert pipeline.flush(PATIENCE)
    answers = iter([503, 503, 503])
    collector.answer = lambda _: next(answers, 200)
    pipeline.send(record(1))
    pipeline.close()
    assert collector.sequences == [0, 1]


@pytest.mark.parametrize(
    ("service", "folder"), [("shop", "shop-1d39ec3b07a81d41"), ("unknown_service", "unknown_service-59d4b47db08f304e")]
)
def test_the_first_releases_folders_are_still_read(monkeypatch, spool, service, folder):
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", "http://localhost:4318")
    monkeypatch.setenv("OTEL_DEADLINE_HEADERS", "authorization=token")
    (spool / folder).mkdir(parents=True)
    shutil.copy(FIXTURE, spool / folder)
    assert held(Spool(choose(None), lambda: {"service.name": service}, Report()).scan()) == [0, 1]


def test_the_first_releases_unnamed_receipts_are_left_alone_where_two_keys_are_in_use(spool, caplog):
    write(spool_of(service="unknown_service", key="theirs")[0], [7])
    [theirs] = spool.iterdir()
    theirs.with_suffix("").mkdir()
    shutil.copy(FIXTURE, theirs.with_suffix(""))
    assert spool_of(service="unknown_service", key="ours")[0].scan() == []
    assert "move them to" in caplog.text


def test_a_file_is_used_again_only_once_it_is_delivered_and_under_the_same_resource(spool):
    resource = {"service.name": "shop"}
    ours, other = Spool(Destination("", "somewhere", None), lambda: resource, Report()), spool_of()[0]

    def send(sequence, *, delivered=True):
        ours.append(lines.line(record(sequence)))
        ours.seal(hold=True)
        [one] = ours.own()
        assert held([one]) == [sequence]
        for found in other.scan():
            with found.claim() as data:
                assert data is None
        if delivered:
            one.remove()
        ours.release()
        return one

    assert len({send(sequence).name for sequence in range(6)}) == 2
    resource["service.version"] = "2"
    send(6)
    assert lines.read(send(7, delivered=False).path.read_bytes()) == (resource, [record(7)], 0)
    ours.seal(last=True)
    assert held(other.scan()) == [7]
    assert len(list(spool.glob("*/*"))) == 1


def test_a_living_writers_segment_is_left_alone():
    writer, other = spool_of()[0], spool_of()[0]
    writer.append(lines.line(record(0)))
    [found] = other.scan()
    with found.claim() as data:
        assert data is None
    writer.seal(last=True)
    assert held(other.scan()) == [0]


def test_threads_and_pipelines_that_share_a_spool_deliver_each_receipt_once(collector, pipelines):
    shared = pipelines(), pipelines()

    def work(number):
        for sequence in range(number * 600, (number + 1) * 600):
            shared[number % 2].send(record(sequence))
            if sequence % 250 == 0:
                shared[number % 2].flush(PATIENCE)

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(pipeline.flush(PATIENCE) for pipeline in shared)
    assert collector.sequences == list(range(2400))


def test_a_spool_deleted_while_in_use_loses_nothing_new(spool):
    ours, _ = spool_of()
    ours.append(lines.line(record(0)))
    shutil.rmtree(spool)
    ours.append(lines.line(record(1)))
    ours.seal()
    write(ours, [2])
    assert (held(ours.own()), held(ours.scan())) == ([0, 1, 2], [2])


@pytest.mark.parametrize("fault", ["read-only", "not a directory", "another user's"])
def test_with_nowhere_to_write_receipts_go_by_memory(collector, pipelines, monkeypatch, caplog, spool, fault):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    if fault == "read-only":
        monkeypatch.setattr(segment, "_open", refuse)
    elif fault == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        spool.parent.mkdir(exist_ok=True)
        spool.touch()
    pipeline = pipelines()
    for sequence in range(3):
        pipeline.send(record(sequence))
        assert pipeline.flush(PATIENCE)
    assert collector.sequences == [0, 1, 2]
    [warning] = warnings(caplog)
    assert "wait in memory" in warning


@pytest.mark.parametrize("destination", ["somewhere", None], ids=["disk", "memory"])
def test_the_size_limit_drops_the_oldest_counted_and_logged_once(monkeypatch, caplog, destination):
    if destination:
        monkeypatch.setenv("OTEL_DEADLINE_SPOOL_MAX_BYTES", "40000")
    else:
        monkeypatch.setattr(spool_module, "MEMORY_BYTES", 200_000)
    ours, report = spool_of(destination)
    write(ours, range(5000))
    assert 0 < sum(one.size for one in ours.own()) <= (40_000 if destination else 200_000)
    assert held(ours.own()) == list(range(report.dropped["size"], 5000))
    assert len(warnings(caplog)) == 1


def test_the_size_limit_covers_every_process_of_the_service(monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL_MAX_BYTES", str(10 * 4096))
    for sequence in range(25):
        write(spool_of()[0], [sequence])
    ours, report = spool_of()
    assert (held(ours.scan()), report.dropped) == (list(range(15, 25)), {"size": 15})


def test_the_age_limit_and_what_it_must_not_touch(spool, caplog):
    write(spool_of()[0], [0, 1])
    write(spool_of()[0], [2])
    [directory] = spool.iterdir()
    (directory / "later.v2.jsonl").write_text("{}\n[]\n")
    (directory / "notes.txt").write_text("mine")
    os.mkfifo(directory / "pipe.v1.jsonl")
    for path in directory.iterdir():
        os.utime(path, (0, 0))
    write(spool_of()[0], [3])
    ours, report = spool_of()
    assert (held(ours.scan()), report.dropped, len(warnings(caplog))) == ([3], {"age": 3}, 1)
    assert len(list(directory.iterdir())) == 4


def test_a_bad_limit_is_named_and_the_default_used(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL_MAX_BYTES", "64MB")
    write((ours := spool_of()[0]), range(10))
    assert held(ours.scan()) == list(range(10))
    assert "OTEL_DEADLINE_SPOOL_MAX_BYTES must be a whole number" in caplog.text


def test_a_record_that_cannot_be_encoded_costs_only_itself(pipelines):
    pipeline = pipelines(exporter := InMemorySpanExporter())
    for one in record(0, task=object()), record(1, task=None), record(2, task="a\udcffb"):
        pipeline.send(one)
    assert pipeline.flush(PATIENCE)
    assert [span.attributes["agent_run.task"] for span in exporter.get_finished_spans()] == ["a?b"]
    assert pipeline._report.dropped == {"damaged": 2}


def test_the_first_format_opens_whole():
    identity = {"operation.id": "0af7651916cd43dd8448eb211c80319c", "execution.id": "b7ad6b7169203331"}
    started = {"sequence": 0, "task": "導出", "estimate": 90.5, "signature": "c2ln", "signature.key_id": "a"}
    accepted = {"sequence": 1, "handoff.id": "00f067aa0ba902b7", "handoff.inline": True}
    assert lines.read(FIXTURE.read_bytes()) == (
        {"service.name": "shop", "service.version": "1.4"},
        [
            Record("started", 1798790400000000001, 2**128 - 1, 2, 0, None, identity | started),
            Record("accepted", 1798790400000000002, 5, 6, 7, (8, 9), identity | accepted),
        ],
        0,
    )


def test_the_example_in_the_docs_is_a_segment():
    page = (Path(__file__).parents[2] / "docs/delivery.md").read_bytes()
    resource, [only], damaged = lines.read(page.partition(b"```json")[2].partition(b"```")[0])
    assert (resource, only.event, damaged) == ({"service.name": "shop"}, "stopped", 0)


def test_a_segment_cut_anywhere_gives_every_whole_receipt():
    data = FIXTURE.read_bytes()
    whole = lines.read(data).records
    for cut in range(len(data)):
        _, records, damaged = lines.read(data[:cut])
        assert (records, damaged) == (whole[: lines.count(data[: cut + 1])], 0)


def exportable(data):
    resource, records, _ = lines.read(data)
    request = encode_spans([to_span(one, Resource(resource)) for one in records])
    assert not records or not resource or encode(resource, records) == request.SerializeToString()
    spans = [span for group in request.resource_spans for span in group.scope_spans[0].spans]
    assert [len(span.attributes) for span in spans] == [len(one.attributes) for one in records]
    return records


_text = st.text(st.characters(), max_size=4) | st.just("\ud800")
_scalars = st.none() | st.booleans() | st.integers() | st.integers(2**63 - 1, 2**129) | st.floats() | _text
_json = st.recursive(
    _scalars, lambda of: st.lists(of, max_size=3) | st.dictionaries(_text, of, max_size=3), max_leaves=4
)


@seeded
@given(st.integers(0, 7), _json | st.dictionaries(_text, _scalars, max_size=2) | st.tuples(_scalars, _scalars))
def test_any_value_in_any_field_leaves_the_batch_exportable(field, value):
    fields = list(record(1))
    fields[field : field + 1] = [value]
    data = lines.header({"service.name": value}) + lines.header(value) + f"{json.dumps(fields)}\n".encode()
    assert exportable(FIXTURE.read_bytes() + data + lines.line(record(2)))[-1] == record(2)


@seeded
@given(_scalars, st.sampled_from([None, (2**128 - 1, 1)]))
def test_a_line_is_what_the_json_module_would_write(value, link):
    one = record(task=value)._replace(link=link)
    assert lines.line(one) == json.dumps(one, separators=(",", ":")).encode() + b"\n"


@seeded
@given(st.integers(0, 700), st.integers(0, 20), st.binary(max_size=8) | st.sampled_from([b"[" * 9999, b"9" * 9999]))
def test_damaged_bytes_never_cost_a_later_line(start, length, junk):
    data = FIXTURE.read_bytes()
    data = data[:start] + junk + data[start + length :] + b"\n" + lines.line(record(2))
    assert exportable(data)[-1] == record(2)
