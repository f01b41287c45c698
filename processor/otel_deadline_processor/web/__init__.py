"""The listeners: OTLP over HTTP and gRPC, the metrics, the API and the page."""
