"""python -m cuinv bench --full. No test judges a time."""

import itertools
import json

import pytest

from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.cli import contenders, main, sweep, timing, workloads
from cuinv.cli.contenders import Problem


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "SIZES", (3, 33))
    monkeypatch.setattr(sweep, "DTYPES", ("float64",))
    monkeypatch.setattr(sweep, "LARGE_BYTES", {"cpu": 20_000, "cuda": 20_000})
    monkeypatch.setattr(sweep, "_BUDGET", timing.Budget(0, 1))
    monkeypatch.setattr(contenders, "find_spec", lambda name: False)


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
        ["numpy", "scipy"],
    )
    assert (first["chosen"], first["copy"]["timed"]) == ("kernel", 277)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_every_route_of_a_gpu_is_tried():
    report = sweep.run()
    assert report["device"] == "cuda"
    assert all({"kernel", "cublas", "cusolver"} <= set(cell["routes"]) for cell in report["cells"])


def test_a_wrong_answer_is_not_timed(no_gpu, monkeypatch, capsys):
    monkeypatch.setattr(simd, "plan", lambda task: lambda addresses, context: False)
    monkeypatch.setattr(
        "cuinv.bridges.numpy.NumpyBridge.empty",
        lambda _, shape, dtype, like: like.__array_namespace__().zeros(shape, dtype.name),
    )
    assert main(["bench", "--full"]) == 1
    assert "WRONG kernel: float64" in capsys.readouterr().out


def test_a_faster_route_and_the_deadline_are_pointed_out(no_gpu, monkeypatch, capsys):
    clock = iter([0, 0, 1e9])
    monkeypatch.setattr(sweep, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(
        sweep, "_time", lambda *_: {"seconds": 1 + (selection.forced.value == "kernel")}
    )
    sweep.run()
    text = capsys.readouterr().out
    assert "lapack beat kernel by 2.0 times: float64, n = 3, batch 277" in text
    assert "before the last 4 cells" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json a.json", "need --full"),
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

    def interrupted(cell, kind):
        assert (tmp_path / "a.json").exists()  # so that no other run takes the name
        if next(turns) == finished:
            raise KeyboardInterrupt
        return measure(cell, kind)

    monkeypatch.setattr(sweep, "_measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        main(["bench", "--full", "--json", "a.json"])
    saved = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert [(len(r["cells"]), len(r["skipped"])) for r in saved] == [(2, 3)] * bool(finished)


def test_a_slow_contender_gets_part_of_the_batch(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing, "_wait_for_quiet", lambda: None)
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))

    def contender(problem):
        return lambda: now.__setitem__(0, now[0] + problem.batch / 1024)

    problem = Problem(workloads.operands("inv", "float32", 64, 1000), False)
    assert timing.measure(contender, problem, timing.Budget(1, 0.25)) == (1000 / 1024, 256)
