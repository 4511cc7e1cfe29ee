import sys

import click


@click.command("demo")
@click.option(
    "--judge", metavar="MODEL", help="Judge with this model in place of a script, which may cost money."
)
@click.option("--exit", "exit_", is_flag=True, help="Exit once the results are shown.")
@click.option("--http", default="127.0.0.1:0", metavar="HOST:PORT", help="Default: a free port on loopback.")
@click.option(
    "--config", "config_path", metavar="FILE", help="Take the judge settings and evaluators from here."
)
@click.option("--db", metavar="PATH_OR_URL", help="Keep the results here. Default: a temporary store.")
def command(judge: str | None, exit_: bool, http: str, config_path: str | None, db: str | None) -> None:
    """Run a scripted shop agent through the pipeline, and show what failed."""
    from agentlens_otel.config import Config, load_config
    from agentlens_otel.demo.session import Demo
    from agentlens_otel.serving.access import Address
    from agentlens_otel.serving.http import stop_signal
    from agentlens_otel.terminal import say

    # Not ./agentlens.yaml: the demo spends money only when asked to.
    config = load_config(config_path) if config_path else Config()
    judge_settings = config.judge.model_copy(update={"model": judge or config.judge.model})
    config = config.model_copy(update={"judge": judge_settings, "store": db or config.store})
    demo = Demo(config)
    with demo.serving(Address.parse(http), keep_store=bool(db)) as server:
        say(f"A scripted shop agent is sending its traces by OTLP to a receiver on {server.grpc}.\n")
        demo.run()
        demo.show()
        if not exit_ and sys.stdout.isatty():
            say(f"\nOpen {server.url}/ to triage these runs. Press Ctrl-C to stop.")
            stop_signal().wait()
