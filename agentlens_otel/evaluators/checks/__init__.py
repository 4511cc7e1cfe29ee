"""Evaluators that need no model."""
