"""The package as a whole: what it imports, what it ships, and whether its docs are true."""

import ast
import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import cuinv
from cuinv.backends import selection
from cuinv.linalg.public import FUNCTIONS

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
PUBLIC = {name: getattr(cuinv, name) for name in cuinv.__all__ if name != "precision"}
PUBLIC |= {f"precision.{name}": getattr(cuinv.precision, name) for name in cuinv.precision.__all__}


def test_the_extension_was_built():
    assert selection.why_missing("cpu", "kernel") is None


LAYERS = [
    "__main__",
    "cli",
    "testing",
    "__init__ torch",
    "integrations numpy",
    "linalg",
    "precision",
    "bridges",
    "dispatch",
    "library_route",
    "backends",
    "ops",
    "arrays",
    "settings views",
    "dtypes errors options wrappers",
    "imported",
]


def test_imports_point_down():
    depths = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
    for path in (ROOT / "cuinv").rglob("*.py"):
        own = path.relative_to(ROOT / "cuinv").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    package, part, *_ = *(prefix + alias.name).split("."), "__init__"
                    if package == "cuinv" and part != own:
                        part = part if part in depths else "__init__"
                        assert depths[part] > depths[own], f"{path} imports cuinv.{part}"


def test_heavy_libraries_are_imported_only_when_needed(python):
    script = """
        import sys, cuinv, cuinv.testing.table
        cuinv.inv([[2.0]])
        print({"torch", "cupy", "scipy", "jax", "dask", "pytest"} & set(sys.modules))
    """
    assert python(script) == "set()\n"


def test_without_the_extension_lapack_serves_and_one_warning_says_so(python):
    script = """
        import sys, warnings
        sys.modules["cuinv.backends.cpu._kernels"] = None
        import cuinv
        with warnings.catch_warnings(record=True, action="always") as caught:
            print(cuinv.inv([[2.0]]), cuinv.inv([[1, 0], [0, 4]])[1, 1], len(caught))
        print(caught[0].message)
    """
    answers, warning = python(script).splitlines()
    assert answers == "[[0.5]] 0.25 1"
    assert "using LAPACK" in warning
    assert "C++ extension is missing" in warning


def assert_examples_hold(text):
    test = doctest.DocTestParser().get_doctest(text, {"cuinv": cuinv, "np": np}, "docs", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, text.count(">>> "))


@pytest.mark.parametrize("name", [name for name, f in PUBLIC.items() if ">>>" in f.__doc__])
def test_docstring_examples(name):
    assert_examples_hold(PUBLIC[name].__doc__)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```pycon" in text])
def test_manual_examples(page):
    blocks = re.findall(r"```pycon\n(.*?)```", PAGES[page], re.DOTALL)
    assert_examples_hold("\n".join(blocks))


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda p: p.stem)
def test_the_examples_check_their_own_answers(path):
    assert "\nassert " in path.read_text()
    runpy.run_path(str(path))


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_reference_lists_the_public_names():
    names = re.findall(r"^   cuinv\.([\w.]+)$", PAGES["reference.md"], re.MULTILINE)
    assert sorted(names) == sorted(PUBLIC)


def test_the_manual_says_of_every_function_whether_it_is_sped_up():
    rows = re.findall(r"^\| (.*?) \|.*\| (?:Sped up|Passed on)", PAGES["api.md"], re.MULTILINE)
    assert sorted(re.findall(r"`cuinv\.(\w+)`", "".join(rows))) == sorted(FUNCTIONS)


def test_the_manual_shows_every_example():
    shown = re.findall(r"\{literalinclude\} examples/(.*)", PAGES["examples.md"])
    assert sorted(shown) == sorted(path.name for path in ROOT.glob("docs/examples/*.py"))
