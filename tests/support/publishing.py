"""Results of any shape, put in the outbox of a running receiver for it to send."""

from agentlens_otel.emit.destinations import build_senders
from agentlens_otel.emit.publisher import Publisher


def publisher_of(serve):
    export = serve.config.export
    return Publisher(serve.receiver.store.outbox, build_senders(export).keys(), explain=export.explanations)


def publish(serve, stored, *results):
    for result in results:
        publisher_of(serve).result(stored, result, serve.clock(), serve.clock())
