"""python -m cuinv check: proves every available route on this machine's own devices."""

import os
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from tqdm import tqdm

import cuinv
from cuinv.backends import routes, selection
from cuinv.cli import info
from cuinv.cli.check import family, libraries, streams, tensors, values
from cuinv.cli.check.subject import NotApplicable, Outcome, Subject
from cuinv.cli.check.workers import Workers
from cuinv.cli.reference import Mismatch
from cuinv.views import CPU, Device

# Captures come last, since a broken one can spoil all that follows.
CHECKS = values.CHECKS | family.CHECKS | tensors.CHECKS | libraries.CHECKS | streams.CHECKS

Pair = tuple[str, Subject]  # the name of a check, and what it is run on


def report(quick: bool, jobs: int = 1) -> bool:
    """Prints the report, and returns whether everything passed."""
    info.report()
    subjects = list(_subjects(quick))
    outcomes = _run_all([(name, subject) for name in CHECKS for subject in subjects], jobs)

    for device in dict.fromkeys(subject.device for subject in subjects):
        columns = [subject for subject in subjects if subject.device == device]
        print()
        _row(f"Checks on {device}", [subject.route for subject in columns])
        for name in CHECKS:
            cells = [outcomes[name, subject].cell for subject in columns]
            if set(cells) != {"-"}:
                _row(f"  {name}", cells)
    print("\nA number after ok is the worst error, as a fraction of that allowed; - was not run.")

    failures = [
        f"{subject}, {name}: {o.failure}" for (name, subject), o in outcomes.items() if o.failure
    ]
    ran = sum(outcome.cell != "-" for outcome in outcomes.values())
    for kind, route, reason in _missing_routes():
        if _is_required(kind, route):
            failures.append(f"{kind} {route}, loading: {reason}")
            ran += 1
        else:
            print(f"Not checked, since it is unavailable: {kind} {route}")
    for failure in failures:
        print(f"FAILED {failure}")
    where = "" if any(subject.on_gpu for subject in subjects) else ", on the CPU alone"
    summary = f"{len(failures)} of {ran} checks failed" if failures else f"All {ran} checks passed"
    print(f"{summary}{where}.")
    return not failures


def _missing_routes() -> Iterator[tuple[str, str, str]]:
    for kind, names in routes.BACKENDS.items():
        for route in names:
            if reason := selection.why_missing(kind, route):
                yield kind, route, reason


def _is_required(kind: str, route: str) -> bool:
    """Whether the route's absence shows a broken installation."""
    if kind == "cpu":
        return True
    if route == "kernel":
        return _cupy_sees_a_gpu()
    if selection.why_missing("cuda", "kernel"):
        return False
    return route != "magma" or bool(os.environ.get("CUINV_MAGMA_LIBRARY"))


def _cupy_sees_a_gpu() -> bool:
    try:
        import cupy

        return bool(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return False


def _subjects(quick: bool) -> Iterator[Subject]:
    for device, is_twin in _devices():
        for route in routes.BACKENDS[device.kind]:
            if selection.state(device.kind, route).available:
                yield Subject(device, route, quick or is_twin)


def _devices() -> Iterator[tuple[Device, bool]]:
    """Each device, and whether an earlier one is of the same model."""
    yield CPU, False
    if selection.state("cuda", "kernel").available:
        from cupy.cuda import runtime

        models = [runtime.getDeviceProperties(i)["name"] for i in range(runtime.getDeviceCount())]
        for ordinal, model in enumerate(models):
            yield Device("cuda", ordinal), model in models[:ordinal]


def _run_all(pairs: list[Pair], jobs: int) -> dict[Pair, Outcome]:
    with (
        tqdm(total=len(pairs), leave=False, file=sys.stderr, disable=None) as progress,
        closing(Workers(jobs if jobs > 1 else 0)) as workers,
        ThreadPoolExecutor(jobs) as threads,
    ):

        def show(text: str) -> None:
            """This tells where a hang or a crash came, and a log keeps it if the run is killed."""
            if progress.disable:
                sys.stderr.write(f"{text}\n")
            else:
                progress.set_description(text)

        def run(pair: Pair) -> Outcome:
            name, subject = pair
            show(f"{subject}, {name}")
            outcome = workers.run(partial(_run, *pair)) if jobs > 1 else _run(*pair)
            show(f"{subject}, {name}: {outcome.failure or outcome.cell}".partition("\n")[0])
            progress.update()
            return outcome

        return dict(zip(pairs, (threads.map if jobs > 1 else map)(run, pairs), strict=True))


def _run(name: str, subject: Subject) -> Outcome:
    try:
        with cuinv.backend(subject.route), subject.made_current():
            result = CHECKS[name](subject)
    except NotApplicable:
        return Outcome("-")
    except Exception as error:  # whatever went wrong is a finding
        text = "".join(traceback.format_exception_only(error)).strip()
        return Outcome("FAILED", str(error) if isinstance(error, Mismatch) else text)
    return Outcome(result if isinstance(result, str) else f"ok {result:.2f}")


def _row(name: str, cells: list[str]) -> None:
    print(f"{name:<30}{''.join(f'{cell:<13}' for cell in cells)}".rstrip())
