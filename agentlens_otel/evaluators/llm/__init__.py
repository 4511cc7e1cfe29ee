"""Asking a model: clients, prices, failures, the cache and the reading of replies."""
