"""Judging what is due, by the pipeline's clock, and writing only what changed."""
