"""`python -m benchmarks INDEX...`: Markdown tables of accuracy, speed and scale."""

from pathlib import Path

import click

from benchmarks import accuracy, report, scale, speed
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus

_PARTS = ("accuracy", "speed", *speed.PARTS, "scale")


@benchmark_command
@click.option(
    "--only",
    type=click.Choice(_PARTS),
    multiple=True,
    help=f"Run this part; may be repeated. speed is {', '.join(speed.PARTS)}.  [default: all]",
)
@click.option(
    "--peer-scores",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the peers' accuracy runs in this folder, and reuse those that are there.",
)
@click.option(
    "--lessons",
    type=click.IntRange(min=100),
    multiple=True,
    default=(10_000, 30_000, 100_000),
    show_default=True,
    help="A size for the scale table; may be repeated.",
)
def main(
    corpora: list[Corpus], only: tuple[str, ...], peer_scores: Path | None, lessons: tuple[int, ...]
) -> None:
    """Measure nbmilter beside bogofilter, SpamAssassin and rspamd on each TREC INDEX.

    One that has only ham, or only spam, is timed after lessons from the first.
    """
    parts = set(only or _PARTS)
    report.print_hardware()
    if "accuracy" in parts:
        accuracy.run([each for each in corpora if each.has_both_classes], peer_scores)
    if speed_parts := [part for part in speed.PARTS if parts & {part, "speed"}]:
        speed.run(corpora, speed_parts)
    if "scale" in parts:
        scale.run(corpora, list(lessons))


if __name__ == "__main__":
    main()
