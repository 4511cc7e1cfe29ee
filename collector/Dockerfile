# From the top of the checkout: docker build -f collector/Dockerfile -t agentlens-otel .

FROM python:3.12-slim AS build
COPY pyproject.toml README.md /src/
COPY agentlens_otel /src/agentlens_otel
RUN python -m venv /opt/agentlens && /opt/agentlens/bin/pip install --no-cache-dir "/src[postgres,notify]"

FROM python:3.12-slim
RUN useradd --uid 10001 --home-dir /data --no-create-home agentlens && install -d -o agentlens /data
COPY --from=build /opt/agentlens /opt/agentlens
COPY collector/agentlens.yaml /etc/agentlens/agentlens.yaml
ENV PATH=/opt/agentlens/bin:$PATH AGENTLENS_CONFIG=/etc/agentlens/agentlens.yaml
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz', timeout=5)"]
ENTRYPOINT ["agentlens-otel"]
# It refuses to listen on these addresses without $AGENTLENS_TOKEN.
CMD ["serve", "--grpc", "0.0.0.0:4317", "--http", "0.0.0.0:4318"]
