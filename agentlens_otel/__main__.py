from agentlens_otel.cli import main

main(prog_name="agentlens-otel")
