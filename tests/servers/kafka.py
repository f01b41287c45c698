"""A Kafka broker of the tests' own: one KRaft node."""

import subprocess
import warnings
from contextlib import closing, suppress

import pytest

from .process import CACHE, Process, free_port, program, until

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Its own, by the hundred.
    from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
    from kafka.errors import BrokerResponseError

_SMALL_AND_QUICK = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class Kafka(Process):
    def __init__(self):
        if not (CACHE / "kafka").is_dir():
            pytest.skip("Kafka is not installed; .ci/install provides it")
        java = [program("java"), *_SMALL_AND_QUICK, "-cp", CACHE / "kafka/*"]
        super().__init__([*java, "kafka.Kafka", "server.properties"], ready=self.ready, name="kafka")
        self._starts = 0
        self.address, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 2**21,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        (self.folder / "server.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        storage = [
            "kafka.tools.StorageTool",
            "format",
            "--cluster-id=b3RlbC1kZWFkbGluZS10ZQ",
            "-c",
            "server.properties",
        ]
        subprocess.run([*java, *storage], cwd=self.folder, check=True, capture_output=True)

    def start(self):
        self._starts += 1
        return super().start()

    def ready(self):
        return self.log().count("Kafka Server started") >= self._starts

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))


class Topic:
    """A new topic, and the consumer group of the same name."""

    def __init__(self, broker, name, partitions):
        self.broker, self.name = broker, name
        self.partitions = [TopicPartition(name, number) for number in range(partitions)]
        with broker.admin() as admin:
            admin.create_topics({name: {"num_partitions": partitions}}, wait_for_metadata=True)
        until(self._has_coordinator, pause=0.2)

    def _has_coordinator(self):
        """A new broker makes its topic of offsets when it is first asked for one."""
        with suppress(BrokerResponseError):
            return self.committed()

    def _consumer(self):
        return closing(KafkaConsumer(bootstrap_servers=self.broker.address, auto_offset_reset="earliest"))

    def write(self, partition, *values):
        """Write the records in one batch, and return their offsets."""
        with closing(
            KafkaProducer(bootstrap_servers=self.broker.address, linger_ms=10_000, batch_size=2**20)
        ) as producer:
            sent = [producer.send(self.name, value, partition=partition) for value in values]
            producer.flush()
            return [record.get(60).offset for record in sent]

    def ends(self):
        with self._consumer() as consumer:
            ends = consumer.end_offsets(self.partitions)
        return [ends[partition] for partition in self.partitions]

    def committed(self):
        with self.broker.admin() as admin:
            offsets = admin.list_group_offsets(self.name)[self.name]
        return [offsets[partition].offset if partition in offsets else 0 for partition in self.partitions]

    def commit(self, offsets):
        """Move the group, which must have no members, to these offsets by partition."""
        wanted = {self.partitions[number]: OffsetAndMetadata(offset, "", -1) for number, offset in offsets.items()}
        with self.broker.admin() as admin:
            errors = admin.alter_group_offsets(self.name, wanted)
        assert not any(error.errno for error in errors.values()), errors
