from pathlib import Path

import click
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from collector.dashboards import findings, health, scores, trust


@click.command()
@click.option(
    "--triage-url",
    default="http://localhost:4319",
    show_default=True,
    help="Where a browser finds the triage pages.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parents[1] / "grafana" / "dashboards",
    help="Default: collector/grafana/dashboards.",
)
def main(triage_url: str, out: Path) -> None:
    """Write the Grafana dashboards as JSON."""
    out.mkdir(parents=True, exist_ok=True)
    for module in (scores, findings, trust, health):
        dashboard = module.build(triage_url.rstrip("/")).build()
        for number, panel in enumerate(dashboard.panels or (), 1):
            panel.id_val = number
        path = out / f"{dashboard.uid}.json"
        path.write_text(JSONEncoder(sort_keys=True, indent=2).encode(dashboard) + "\n", encoding="utf-8")
        click.echo(path)


if __name__ == "__main__":
    main()
