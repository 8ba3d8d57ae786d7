"""python -m cuinv info | check | bench"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from cuinv.cli import bench, check, info, plot, sweep, workloads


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
    race.add_argument("--full", action="store_true", help="sweep sizes, batches, dtypes and routes")
    race.add_argument("--json", type=Path, metavar="FILE", help="save the figures of --full")
    race.add_argument("--plot", type=Path, metavar="FILE", help="draw them, as .png, .svg or .pdf")
    options = parser.parse_args(argv)

    if options.command == "info":
        info.report()
        return 0
    if options.command == "check":
        return 0 if check.report(options.quick) else 1
    if trouble := _trouble_with(options):
        race.error(trouble)
    if options.full:
        return _sweep(options.json, options.plot)
    try:
        chosen = [workloads.load(options.file)] if options.file else workloads.generate()
    except workloads.UnusableFileError as error:
        print(f"cuinv bench: {error}", file=sys.stderr)
        return 2
    bench.report(chosen)
    return 0


def _trouble_with(options: argparse.Namespace) -> str | None:
    """Whatever would otherwise come to light only after the sweep."""
    outputs = [path for path in (options.json, options.plot) if path]
    if options.full and options.file:
        return "--full makes its own matrices, and takes no file"
    if outputs and not options.full:
        return "--json and --plot need --full"
    if options.plot and options.plot.suffix not in (".png", ".svg", ".pdf"):
        return f"--plot must end in .png, .svg or .pdf, got {options.plot}"
    if options.plot and not find_spec("matplotlib"):
        return "--plot needs matplotlib: install cuinv's bench extra"
    if len({path.resolve() for path in outputs}) < len(outputs):
        return "--json and --plot must be different files"
    for path in outputs:
        if os.path.lexists(path):
            return f"{path} exists already, and is not overwritten"
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            return f"{path.parent} is not a folder that can be written to"
    return None


def _sweep(figures: Path | None, drawing: Path | None) -> int:
    report = sweep.run()
    if figures:
        figures.write_text(json.dumps(report, indent=1) + "\n")
    if drawing:
        plot.save(report, drawing)
    return 1 if sweep.wrong_answers(report) else 0
