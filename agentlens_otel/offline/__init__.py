"""Judging a batch of runs or cases, and comparing two batches for a CI gate."""
