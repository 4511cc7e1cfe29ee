"""The triage and review pages. They are rendered on the server, and know nothing of who may see them."""
