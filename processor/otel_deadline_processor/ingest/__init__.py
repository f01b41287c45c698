"""Bytes to receipts, and back: OTLP in both its encodings, with everything but receipts left unread."""

from otel_deadline_processor.ingest.batch import BadRequest, Batch
from otel_deadline_processor.ingest.export import encode_json
from otel_deadline_processor.ingest.from_json import decode_json
from otel_deadline_processor.ingest.from_protobuf import decode_protobuf
from otel_deadline_processor.ingest.keys import Keys

__all__ = ["BadRequest", "Batch", "Keys", "decode_json", "decode_protobuf", "encode_json"]
