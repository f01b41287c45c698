"""Bytes to receipts, and back: OTLP in both its encodings, with everything but receipts left unread."""

from otel_deadline_processor.otlp.batch import BadRequest, Batch
from otel_deadline_processor.otlp.export import encode_json
from otel_deadline_processor.otlp.from_json import decode_json, decode_saved
from otel_deadline_processor.otlp.from_protobuf import decode_protobuf
from otel_deadline_processor.otlp.keys import BadKeys, Keys

__all__ = ["BadKeys", "BadRequest", "Batch", "Keys", "decode_json", "decode_protobuf", "decode_saved", "encode_json"]
