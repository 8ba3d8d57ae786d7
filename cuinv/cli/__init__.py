"""python -m cuinv info | check | bench"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from cuinv.cli import bench, check, info, workloads


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m cuinv", description="Batched matrix inverses.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, devices, threads and routes")
    proof = commands.add_parser("check", help="prove every available route on this machine")
    proof.add_argument("--quick", action="store_true", help="try fewer sizes, and no long batches")
    race = commands.add_parser("bench", help="time cuinv beside the installed peers")
    race.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE.npy",
        help="your own matrices, of shape (..., n, n); by default, three generated workloads",
    )
    options = parser.parse_args(argv)

    if options.command == "info":
        info.report()
        return 0
    if options.command == "check":
        return 0 if check.report(options.quick) else 1
    try:
        chosen = [workloads.load(options.file)] if options.file else workloads.generate()
    except workloads.UnusableFileError as error:
        print(f"cuinv bench: {error}", file=sys.stderr)
        return 2
    bench.report(chosen)
    return 0
