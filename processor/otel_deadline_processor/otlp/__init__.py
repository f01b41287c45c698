"""Bytes to receipts, and back: OTLP in both its encodings, with everything but receipts left unread."""

from otel_deadline_processor.otlp.batch import BadRequest, Batch
from otel_deadline_processor.otlp.export import encode_json
from otel_deadline_processor.otlp.from_json import decode_json
from otel_deadline_processor.otlp.from_protobuf import decode_protobuf
from otel_deadline_processor.otlp.keys import Keys

__all__ = ["BadRequest", "Batch", "Keys", "decode_json", "decode_protobuf", "encode_json"]
