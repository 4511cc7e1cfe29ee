"""Telling people what needs them: finding events in the store, and sending each once."""
