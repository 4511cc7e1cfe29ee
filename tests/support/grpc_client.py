"""Sending raw bytes to a receiver's gRPC port."""

import grpc

from agentlens_otel.emit.senders import grpc_service

EXPORT = f"/{grpc_service('traces')}/Export"


def grpc_status(address, body, credentials=None, **options):
    channel = grpc.secure_channel(address, credentials) if credentials else grpc.insecure_channel(address)
    with channel:
        return channel.unary_unary(EXPORT).future(body, timeout=60, **options).code().name
