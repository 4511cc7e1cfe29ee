"""The way in from inside an application: a span processor, with assembly in memory."""
