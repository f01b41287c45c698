"""The stage: OTLP in, receipts stored, operations judged, verdicts out."""
