"""The OTLP wire formats, for the receiver, the spool, trace files and export alike."""
