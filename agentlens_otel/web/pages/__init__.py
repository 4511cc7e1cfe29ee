"""One module a page: plain functions from a request to an answer, run off the event loop."""
