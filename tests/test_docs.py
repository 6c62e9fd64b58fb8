"""The manual's examples run, its links lead somewhere, and it leaves nothing public out."""

import ast
import doctest
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import gramian as gm
from gramian._bench import cli
from tests import cities
from tests.engine_fixtures import require_compiler, require_imports

ROOT = Path(__file__).parents[1]
DOCS, SOURCE = ROOT / "docs", ROOT / "src"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def module_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def public_names(path):
    """Read from the source, since a module may need a library that is not installed."""
    for node in ast.parse(text_of(path)).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    raise AssertionError(f"{path} has no __all__")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """As one script, up to the first example whose library is missing."""
    if page.stem == "scaling":
        require_compiler()  # or its tolerance would run exactly
    cities.stand_in(monkeypatch)
    monkeypatch.chdir(tmp_path)
    blocks = [f"require_imports({code!r})\n{code}" for code in EXAMPLE.findall(text_of(page))]
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks), encoding="utf-8")
    runpy.run_path(str(script), {"require_imports": require_imports}, "example")


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SOURCE.rglob("*.py")) if ">>> " in text_of(path)],
    ids=module_of,
)
def test_examples_in_docstrings_run(path):
    # doctest's own search would miss the public functions, whose `__module__` is the package.
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    nodes = [node for node in ast.walk(ast.parse(text_of(path))) if isinstance(node, kinds)]
    runner, parser = doctest.DocTestRunner(verbose=False), doctest.DocTestParser()
    for text in filter(None, map(ast.get_docstring, nodes)):
        runner.run(parser.get_doctest(text, {"np": np, "gm": gm}, path.name, str(path), 0))
    assert (runner.tries, runner.failures) == (text_of(path).count(">>> "), 0)


def test_the_commands_shown_are_valid():
    text = "\n".join(map(text_of, PAGES))
    commands = re.findall(r"(?:^|bin/)gramian ((?:bench|report|compare|info)\b.*)", text, re.M)
    assert commands
    for command in commands:
        cli._parser().parse_args(shlex.split(command, comments=True))
    scripts = re.findall(r"\b(?:benchmarks|examples)/\w+\.py", text)
    assert [script for script in scripts if not (ROOT / script).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_every_page_is_in_the_site_and_in_the_readme():
    pages = {page.stem for page in DOCS.iterdir() if page.suffix in (".md", ".rst")} - {"index"}
    assert set(re.findall(r"^[\w-]+$", text_of(DOCS / "index.md"), re.M)) == pages
    assert set(re.findall(r"^\| \[.*?\]\(docs/([\w-]+)\.", text_of(PAGES[0]), re.M)) == pages


def test_every_public_name_is_in_the_reference():
    reference = text_of(DOCS / "reference.rst")
    listed = re.findall(r"^\.\. auto(?:class|function|exception):: (\w+)", reference, re.M)
    assert sorted(listed) == sorted(gm.__all__)
    whole = re.findall(r"^\.\. automodule:: (\S+)\n +:members:$", reference, re.M)
    modules = {module_of(path): path for path in (SOURCE / "gramian").glob("[!_]*.py")}
    assert sorted(whole) == sorted(modules)
    for path in modules.values():
        described = {
            node.name
            for node in ast.parse(text_of(path)).body
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node)
        }
        assert set(public_names(path)) <= described


@pytest.mark.parametrize("name", gm.__all__)
def test_public_names_and_their_members_have_docstrings(name):
    """The reference leaves out whatever has none."""
    public = getattr(gm, name)
    assert public.__doc__
    if isinstance(public, type) and not issubclass(public, gm.Kernel):
        members = {key: member for key, member in vars(public).items() if key[0] != "_"}
        assert [key for key, member in members.items() if not member.__doc__] == []


@pytest.mark.parametrize(
    ("message", "error", "call"),
    [
        ("result takes … but … is available", MemoryError, lambda k, K: k(np.ones((10**6, 1)))),
        ("a KernelMatrix is not stored", TypeError, lambda k, K: np.linalg.inv(K)),
        ("does not support ufuncs", TypeError, lambda k, K: K + np.eye(2)),
        ("unsupported operand type", TypeError, lambda k, K: 2 * K),
        ("cannot assign to field", AttributeError, lambda k, K: setattr(k, "gamma", 2)),
        ("kernels are immutable", TypeError, lambda k, K: k.set_params(gamma=2)),
        ("needs a positive kernel", ValueError, lambda k, K: gm.Linear().lazy([[1]]).logsumexp()),
    ],
)
def test_troubleshooting_quotes_real_messages(message, error, call):
    assert f"| `{message}` |" in text_of(DOCS / "troubleshooting.md")
    k = gm.RBF(gamma=1)
    with pytest.raises(error, match=message.replace("…", ".*")):
        call(k, k.lazy(np.eye(2)))


def test_the_version_is_the_changelogs_latest():
    assert re.search(r"^## (\S+)", text_of(ROOT / "CHANGELOG.md"), re.M)[1] == gm.__version__
