"""`python -m appliance.sim.generated STATION FIRST_SEED [--seeds COUNT] [--story]`."""

import click

from appliance.sim.generated.campaign import CampaignReport, run_seeds

SEEDS_A_LINE = 100


@click.command()
@click.argument("station", type=click.Choice(["line", "kiosk", "baggage"]))
@click.argument("first_seed", type=int)
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many seeds to run.")
@click.option("--story", is_flag=True, help="Print the plant, its faults and each item's fate.")
def main(station: str, first_seed: int, seeds: int, story: bool) -> None:
    """Play generated faults against a station's logic in simulated time. Exits 1 if a promise was broken."""
    told = CampaignReport()

    def watch(seed: int, total: CampaignReport) -> None:
        for breach in total.breaches[len(told.breaches) :]:
            click.echo(breach)
        if total.excused > told.excused:
            click.echo(f"seed {seed}: {total.excused - told.excused} excused")
        told.breaches = list(total.breaches)
        told.excused = total.excused
        done = seed - first_seed + 1
        if done == seeds or done % SEEDS_A_LINE == 0:
            click.echo(f"seeds {first_seed} to {seed}: {total}")

    tell = click.echo if story else lambda line: None
    report = run_seeds(station, range(first_seed, first_seed + seeds), tell, watch)
    raise SystemExit(bool(report.breaches))


if __name__ == "__main__":
    main()
