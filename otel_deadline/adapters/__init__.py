"""Adapters for agent frameworks and task queues: one module for each, imported only on request."""
