"""python -m cuinv info | check | bench"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from cuinv.cli import bench, check, info, plot, sweep, workloads


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m cuinv", description="Batched matrix inverses.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, devices, threads and routes")
    proof = commands.add_parser("check", help="prove every available route on this machine")
    proof.add_argument("--quick", action="store_true", help="try fewer sizes, and no long batches")
    proof.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="use N processes, which compile together"
    )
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
        if options.jobs < 1:
            proof.error(f"--jobs must be at least 1, got {options.jobs}")
        return 0 if check.report(options.quick, options.jobs) else 1
    if trouble := _trouble_with(options):
        race.error(trouble)
    if options.full:
        return _sweep(options.json, options.plot, race.error)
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
    return None


def _sweep(figures: Path | None, drawing: Path | None, refuse: Callable[[str], NoReturn]) -> int:
    """Its files are made before it starts, so that no other run can take their names."""
    with ExitStack() as stack:
        try:
            json_file, plot_file = (
                stack.enter_context(_new_file(path)) if path else None
                for path in (figures, drawing)
            )
        except FileExistsError as error:
            refuse(f"{error.filename} exists already, and is not overwritten")
        except OSError as error:
            refuse(f"cannot write {error.filename}: {error.strerror}")

        latest: dict[str, Any] = {}

        def save(report: dict[str, Any]) -> None:
            latest.update(report)
            if json_file:
                json_file.seek(0)
                json_file.write(f"{json.dumps(report, indent=1)}\n".encode())
                json_file.truncate()

        try:
            return 1 if sweep.wrong_answers(sweep.run(save)) else 0
        finally:
            if plot_file and latest:
                plot.save(latest, plot_file)


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """It is removed again if nothing is written."""
    with path.open("xb") as file:
        try:
            yield file
        finally:
            is_empty = not file.tell()
            file.close()
            if is_empty:
                path.unlink(missing_ok=True)
