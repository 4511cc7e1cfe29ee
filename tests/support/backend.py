"""A tracing backend on loopback that keeps all it is sent, by OTLP/HTTP or OTLP/gRPC."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlens_otel.emit.senders import grpc_service
from agentlens_otel.otlp.reading import read_logs, read_spans

_TYPES = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.send_response(self.server.take(self.path.rpartition("/")[2], body, self.headers.items()))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


class Backend(ThreadingHTTPServer):
    """Set `status` to a function of the signal and the parsed request to make it refuse some."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = lambda signal, request: 200
        self.requests = {signal: [] for signal in _TYPES}
        self.headers = []
        self._grpc = None

    def take(self, signal, body, headers):
        request = _TYPES[signal].FromString(body)
        self.headers.append({name.lower(): value for name, value in headers})
        status = self.status(signal, request)
        if status == 200:
            self.requests[signal].append(request)
        return status

    def listen_for_grpc(self):
        def export(signal, body, context):
            if self.take(signal, body, context.invocation_metadata()) != 200:
                context.abort(grpc.StatusCode.UNAVAILABLE, "scripted")
            return b""

        handlers = [
            grpc.method_handlers_generic_handler(
                grpc_service(signal), {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
            )
            for signal in _TYPES
        ]
        self._grpc = grpc.server(ThreadPoolExecutor(2), handlers)
        port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        return f"http://127.0.0.1:{port}"

    def spans(self, prefix=""):
        found = (span for request in self.requests["traces"] for span in read_spans(request))
        return [span for span in found if span.name.startswith(prefix)]

    def events(self):
        return [record for request in self.requests["logs"] for record in read_logs(request)]

    def metrics(self):
        """The latest of each, by name."""
        return {
            metric.name: metric
            for request in self.requests["metrics"]
            for by_resource in request.resource_metrics
            for by_scope in by_resource.scope_metrics
            for metric in by_scope.metrics
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        if self._grpc:
            self._grpc.stop(0)
        self.shutdown()
        self.server_close()
