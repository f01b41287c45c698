"""Judging what is due, by the watermark, and writing only what changed."""
