"""Programs written for a release still run, and what they stored still loads.

Each folder in tests/released was written by that release's own code: see write.py there.
"""

import json
import pickle
import re

import pytest
import torch

from cuinv.cli import info, survey
from released import write

RELEASES = sorted(path.parent.name for path in write.HERE.glob("*/signatures.json"))
every_release = pytest.mark.parametrize("release", RELEASES)


def record(release, name):
    return json.loads((write.HERE / release / f"{name}.json").read_text())


def each_entry_of(name):
    entries = [(r, *entry) for r in RELEASES for entry in record(r, name).items()]
    params = [pytest.param(key, old, id=f"{release}-{key}") for release, key, old in entries]
    return pytest.mark.parametrize(("name", "old"), params)


def test_the_first_release_is_recorded():
    assert "0.1.0" in RELEASES


@each_entry_of("signatures")
def test_a_function_takes_the_same_arguments(name, old):
    """It may gain optional ones, after the old positional ones."""
    new = write.parameters(write.public()[name])
    # No caller can use the name of a positional-only parameter, and NumPy changes some.
    new, old = ([re.sub(r"\w+(?= POSITIONAL_ONLY)", "_", p) for p in both] for both in (new, old))
    positional = [p for p in old if "KEYWORD_ONLY" not in p]
    assert new[: len(positional)] == positional
    assert set(old) <= set(new)
    assert [p for p in new if p not in old and len(p.split()) < 3] == []  # with no default


@each_entry_of("names")
def test_a_pickled_function_or_class_is_todays(name, old):
    assert pickle.loads(old.encode("latin-1")) is write.public()[name]


@each_entry_of("objects")
def test_a_pickled_result_or_error_is_whole_and_of_todays_type(name, old):
    pickled, contents = old
    item = pickle.loads(pickled.encode("latin-1"))
    assert type(item) is type(dict(write.results_and_errors())[name])
    assert write.contents(item) == contents


@every_release
def test_the_schemas_that_saved_programs_hold(release):
    assert set(record(release, "schemas")) <= set(write.schemas())


@every_release
def test_an_exported_program_gives_the_same_answers(release):
    program = torch.export.load(write.HERE / release / "program.pt2").module()
    expected = [torch.tensor(x, dtype=torch.float64) for x in record(release, "answers")]
    torch.testing.assert_close(
        list(program(torch.tensor(write.A))), expected, rtol=1e-13, atol=1e-14
    )


@every_release
def test_bench_saves_the_same_fields(release, monkeypatch, tmp_path):
    monkeypatch.setattr(info, "why_no_gpu", lambda: "the CPU is quicker")
    monkeypatch.setattr(survey, "FUNCTIONS", ["det"])  # the whole survey takes minutes
    assert set(record(release, "bench")) <= set(write.bench_fields(tmp_path))
