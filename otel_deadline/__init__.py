"""Deadlines, receipts and verified outcomes for agent runs."""
