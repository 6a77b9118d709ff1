"""The rules of the source's layout and naming that a program can check. `lint-imports` checks the imports."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import geostreamz as gs

ROOT = Path(__file__).parent.parent
PACKAGES = [ROOT / "geostreamz", ROOT / "widgets/geostreamz_widgets"]
OF_LIBRARIES = {"_replace", "_fields", "_emit", "_RESOLVE", "_ALL_BROKERS_DOWN"}  # of tuples, streamz and librdkafka


def trees(*folders):
    paths = (path for folder in folders for path in folder.rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in paths}


@pytest.fixture(scope="module")
def source():
    return [(file, node) for file, tree in trees(*PACKAGES).items() for node in ast.walk(tree)]


def test_no_folder_has_more_than_fifteen_files():
    paths = (path for package in PACKAGES for path in package.rglob("*"))
    files = (path for path in paths if path.is_file() and path.parent.name != "__pycache__")
    assert {folder: count for folder, count in Counter(path.parent for path in files).items() if count > 15} == {}


def test_every_class_first_says_what_it_is(source):
    classes = [(file, node) for file, node in source if isinstance(node, ast.ClassDef)]
    unsaid = [
        (file, node.name) for file, node in classes if not re.match(r"(An?|The|One) ", ast.get_docstring(node) or "")
    ]
    assert (bool(classes), unsaid) == (True, [])


def test_no_two_classes_have_one_name_but_those_of_the_manual(source):
    files = defaultdict(list)
    for file, node in source:
        if isinstance(node, ast.ClassDef):
            files[node.name.lstrip("_")].append(file)
    public = Counter(name for module in (gs, gs.inputs, gs.outputs, gs.steps, gs.formats) for name in module.__all__)
    assert {name: found for name, found in files.items() if len(found) > max(public[name], 1)} == {}


def test_a_loop_variable_is_named_for_what_it_holds(source):
    assert [(file, node.lineno) for file, node in source if isinstance(node, ast.Name) and node.id == "each"] == []


def test_tests_use_no_private_name_of_the_product(source):
    def names(node):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                return []
            case ast.Attribute(attr=name) | ast.alias(name=name):
                return [name]
            case ast.Call(func=ast.Attribute(attr="setattr") | ast.Name(id="getattr" | "setattr"), args=given):
                return [
                    name for text in given[:2] if isinstance(text, ast.Constant) for name in str(text.value).split(".")
                ]
        return []

    defined = {getattr(node, key, None) for _, node in source for key in ("name", "id", "attr")}
    private = {name for name in defined if name and re.fullmatch(r"_[A-Za-z]\w*[^_]", name)} - OF_LIBRARIES
    tests = trees(ROOT / "tests").items()
    used = {(file, name) for file, tree in tests for node in ast.walk(tree) for name in names(node) if name in private}
    assert used == set()
