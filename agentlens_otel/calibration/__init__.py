"""Measuring a judge: against labels, against itself, and on runs that are already stored."""
