"""Listening: addresses, the token, and the receiver behind its two ports."""
