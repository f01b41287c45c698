"""Runs, steps, context and cancellation."""
