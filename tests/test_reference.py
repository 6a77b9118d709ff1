"""The generated pages are current, and the JSON Schema agrees with what is loaded and saved."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from ruamel.yaml import YAML

import geostreamz as gs
from tests.steps.examples import EXAMPLES as STEPS
from tests.steps.test_every_step import LISTED, attached, records_for

DOCS = Path(__file__).parent.parent / "docs"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((DOCS / "service.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(DOCS / "generate.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text]
    assert stale == [], "run: python docs/generate.py"
    assert set(DOCS.glob("reference/*")) < set(pages)


def test_every_public_name_is_in_the_manual():
    pages = [DOCS.parent / "README.md", *DOCS.rglob("*.md"), *DOCS.parent.glob("notebooks/*.ipynb")]
    manual = "\n".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    # A name counts where it is written as code, or heads a section of the reference.
    names = [*gs.__all__, *gs.catalog.__all__]
    assert [name for name in names if not re.search(rf"(gs\.|catalog\.|`|## ){name}\b", manual)] == []


def test_every_option_is_described():
    models = [
        gs.catalog.model_for(kind, name) for kind in ("input", "step", "output") for name in gs.catalog.type_names(kind)
    ]
    assert [
        (model, option.name) for model in models for option in gs.catalog.options_of(model) if not option.description
    ] == []


@pytest.mark.slow
def test_saved_steps_and_the_sample_fit_the_schema(validator, service, folder):
    pd.DataFrame(records_for(STEPS[0])).to_parquet("events.parquet")
    for step in STEPS:
        one = gs.Service(service.name)
        attached(step, one.input(gs.inputs.File("events.parquet"), LISTED)).output(gs.outputs.File("out.jsonl"))
        one.save("service.yaml")
        validator.validate(YAML(typ="safe").load(Path("service.yaml")))
    validator.validate(YAML(typ="safe").load(gs.sample.SERVICE))


def test_the_service_files_in_the_manual_fit_the_schema(validator):
    pages = [page for page in DOCS.rglob("*.md") if page.name != "simulate.md"]  # whose YAML is a generator alone
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)]
    assert len(blocks) > 10
    for block in blocks:
        if "unconverted:" not in block:  # which is meant to fail
            validator.validate({"inputs": {}, **YAML(typ="safe").load(block)})


@pytest.mark.parametrize(
    ("section", "entry", "words"),
    [
        ("inputs", {"type": "pigeon"}, "'pigeon' is not one of"),
        ("inputs", {"type": "http"}, "'port' is a required property"),
        ("steps", {"type": "filter", "where": "n > 1"}, "'from' is a required property"),
        ("outputs", {"type": "file", "from": "a", "path": "a.csv", "pth": 1}, "'pth' was unexpected"),
        ("definitions", {"fields": {"n": "number"}}, "'number' is not"),
    ],
)
def test_the_schema_finds_mistakes(validator, section, entry, words):
    with pytest.raises(jsonschema.ValidationError, match=words):
        validator.validate({"inputs": {}, section: {"a": entry}})
