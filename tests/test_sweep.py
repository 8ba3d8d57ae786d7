"""python -m cuinv bench --full. No test judges a time."""

import itertools
import json

import pytest

from asv_benchmarks.model import table
from cuinv.arrays import as_tuple
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.cli import contenders, main, modelled, rehearsal, survey, sweep, timing, workloads
from cuinv.cli.contenders import Problem
from cuinv.testing.table import FIRST
from support.functions import torchs_module
from support.libraries import BATCHED_PEERS


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "SIZES", (3, 33))
    monkeypatch.setattr(sweep, "DTYPES", ("float64",))
    monkeypatch.setattr(sweep, "LARGE_BYTES", {"cpu": 20_000, "cuda": 20_000})
    monkeypatch.setattr(sweep, "_BUDGET", timing.Budget(0, 1))
    monkeypatch.setattr(sweep, "GPU_BUDGET", timing.Budget(0, 100))
    monkeypatch.setattr(contenders, "find_spec", lambda name: False)
    monkeypatch.setattr(survey, "find_spec", lambda name: False)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(selection, "why_missing", lambda kind, _: "no" if kind == "cuda" else None)


def test_the_saved_report(no_gpu, tmp_path):
    assert main(["bench", "--full", "--json", "a.json", "--plot", "a.png"]) == 0
    report = json.loads((tmp_path / "a.json").read_text())
    assert (report["version"], report["device"], report["skipped"]) == (1, "cpu", [])
    cells = [(cell["n"], cell["batch"]) for cell in report["cells"]]
    assert cells == [(3, 277), (33, 2), (3, 64), (3, 1), (33, 1)]
    first = report["cells"][0]
    assert (list(first["routes"]), list(first["peers"])) == (
        ["kernel", "lapack"],
        BATCHED_PEERS,
    )
    assert (first["chosen"], first["copy"]["timed"]) == ("kernel", 277)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def with_survey(no_gpu, monkeypatch):
    monkeypatch.setattr(sweep, "SIZES", (3,))
    settings = {
        "find_spec": bool,
        "SIZES": (3,),
        "_ROUND_SECONDS": 1e-9,
        "_LARGE_ELEMENTS": {"cpu": 0},
    }
    for name, value in settings.items():
        monkeypatch.setattr(survey, name, value)


def test_every_function_is_surveyed(with_survey, tmp_path):
    assert main(["bench", "--full", "--json", "a.json", "--plot", "a.svg"]) == 0
    rows = json.loads((tmp_path / "a.json").read_text())["survey"]
    cells = [(row["gradient"], row["op"], row["batch"]) for row in rows]
    every = itertools.product((False, True), rehearsal.FUNCTIONS, (1, 32, 40))
    assert cells == [cell for cell in every if cell[:2] != (True, "matrix_rank")]
    assert all(row["torch"] > 0 < row["cuinv"] for row in rows)
    assert "with the gradient" in (tmp_path / "a.svg").read_text()


def test_a_wrong_answer_fails_the_survey(with_survey, monkeypatch, capsys):
    monkeypatch.setattr(survey, "FUNCTIONS", ["det"])
    monkeypatch.setattr("cuinv.det", lambda a: a.sum((1, 2)))
    assert main(["bench", "--full", "--plot", "a.png"]) == 1
    assert "WRONG float32" in capsys.readouterr().out


@pytest.mark.gpu
def test_every_route_of_a_gpu_is_tried(capsys):
    report = sweep.run()
    assert report["device"] == "cuda"
    routes = {"kernel", "cublas", "cublas-trsm", "cusolver"}
    assert [routes - set(cell["routes"]) for cell in report["cells"]] == [set()] * 5
    first, expected = report["cells"][0], modelled.nanoseconds()["inv", "float64", 3]
    each = first["routes"]["kernel"]["seconds"] / first["batch"] * 1e9
    assert f"float64    3: {each:.3g} ({expected:.3g})" in capsys.readouterr().out


def test_only_a_surveys_large_plain_batches_are_set_beside_the_model(monkeypatch):
    monkeypatch.setattr(modelled, "nanoseconds", lambda: {("det", "float32", 3): 0.25})
    rows = [
        survey.Cell("det", gradient, batch, n)._asdict() | {"cuinv": 1e-6}
        for gradient, batch, n in itertools.product((False, True), (1, 32, 2000), (3, 200))
    ]
    lines = modelled.beside(sweep._on_kernels({"op": "inv", "cells": [], "survey": rows}))
    assert [*lines][-1].split() == ["det", "float32", "3:", "0.5", "(0.25)"]


def test_the_modelled_table_has_every_kernel_that_is_timed(monkeypatch):
    monkeypatch.undo()
    assert [*modelled.nanoseconds()] == [job[:3] for job in table.jobs()]
    assert [n for name, _, n in modelled.nanoseconds() if name == "lstsq"][-1] == 32


@pytest.mark.parametrize("op", ["solve", "lu", "cholesky_solve", "lstsq", "eig", "norm"])
def test_another_function_is_checked_and_timed(no_gpu, monkeypatch, tmp_path, op):
    monkeypatch.setattr(sweep, "SIZES", (3,))
    monkeypatch.setattr(sweep, "SMALL_BATCHES", ())
    monkeypatch.setattr(sweep, "DTYPES", ("float16",))
    assert main(["bench", "--full", "--op", op, "--json", "a.json"]) == 0
    report = json.loads((tmp_path / "a.json").read_text())
    routes = {"eig": ["library"], "norm": ["kernel"]}.get(op, ["kernel", "lapack"])
    assert (report["op"], list(report["cells"][0]["routes"])) == (op, routes)


@pytest.mark.parametrize("name", [name for name, case in FIRST.items() if case.batched])
def test_every_function_can_be_raced(monkeypatch, name):
    monkeypatch.setattr(contenders, "find_spec", lambda name: name == "torch")
    problem = Problem(workloads.operands(name, "float32", 3, 5), False, name)
    assert as_tuple(sweep._checked(problem)())[0].shape[0] == 5
    if torchs_module(FIRST[name]):
        assert as_tuple(contenders.installed_peers(False)["torch"](problem)())[0].shape[0] == 5


def test_a_wrong_answer_is_not_timed(no_gpu, monkeypatch, capsys):
    monkeypatch.setattr(simd, "plan", lambda task: lambda addresses, context: False)
    monkeypatch.setattr(
        "cuinv.bridges.numpy.NumpyBridge.empty",
        lambda _, shape, dtype, like: like.__array_namespace__().zeros(shape, dtype.name),
    )
    assert main(["bench", "--full"]) == 1
    assert "WRONG kernel: float64" in capsys.readouterr().out


def test_a_faster_route_and_the_deadline_are_pointed_out(no_gpu, monkeypatch, capsys):
    clock = iter([0, 1e9])
    monkeypatch.setattr(sweep, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(
        timing, "measure", lambda *_: timing.Timing(1 + (selection.forced.value == "kernel"), 1)
    )
    sweep.run()
    text = capsys.readouterr().out
    assert "lapack beat kernel by 2.0 times: float64, n = 3, batch 277" in text
    assert "before the last 4 cells" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json a.json", "need --full"),
        ("--op det", "needs a file, or --full"),
        ("--key a", "needs a file"),
        ("a.npy --op lu_solve", "needs more than a batch of matrices"),
        ("--full --op dot", "invalid choice"),
        ("--full a.npy", "takes no file"),
        ("--full --json kept", "kept exists already"),
        ("--full --json nowhere/a.json", "cannot write nowhere/a.json: No such file"),
        (f"--full --json a.json --plot {300 * 'a'}.png", "name too long"),
        ("--full --plot a.txt", "must end in .png"),
        ("--full --plot a.png --json a.png", "different files"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, capsys, arguments, message):
    (tmp_path / "kept").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *arguments.split()])
    assert message in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]


@pytest.mark.parametrize("finished", [0, 2])
def test_ctrl_c_keeps_the_finished_cells(no_gpu, monkeypatch, tmp_path, finished):
    measure, turns = sweep._measure, itertools.count()

    def interrupted(*arguments):
        assert (tmp_path / "a.json").exists()  # so that no other run takes the name
        if next(turns) == finished:
            kept_by_a_kill = (tmp_path / "a.json").read_text() or '{"cells": []}'
            assert len(json.loads(kept_by_a_kill)["cells"]) == finished
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(sweep, "_measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        main(["bench", "--full", "--json", "a.json"])
    saved = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert [(len(r["cells"]), len(r["skipped"])) for r in saved] == [(2, 3)] * bool(finished)


@pytest.mark.parametrize(
    ("on_gpu", "batch", "expected"),
    [
        (False, 1000, (1000 / 1024, 256, False)),
        (True, 1000, (256 / 1024, 256, True)),
        (True, 200, (200 / 1024, 200, False)),
    ],
)
def test_a_slow_contender_gets_part_of_the_batch(monkeypatch, on_gpu, batch, expected):
    """Only a CPU's time is scaled up from it."""
    now = [0.0]
    monkeypatch.setattr(timing, "_wait_for_quiet", lambda: None)
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    def contender(problem):
        return lambda: now.__setitem__(0, now[0] + problem.batch / 1024)

    problem = Problem(workloads.operands("inv", "float32", 64, batch), on_gpu)
    assert timing.measure(contender, problem, timing.Budget(1, 0.25)) == expected


def test_a_ratio_of_bounds_says_what_is_known():
    whole, part = timing.Timing(1, 9), timing.Timing(4, 3, is_bound=True)
    pairs = itertools.product([whole, part], repeat=2)
    assert [timing.ratio(*pair) for pair in pairs] == ["1.0", "<0.2", ">4.0", "?"]
