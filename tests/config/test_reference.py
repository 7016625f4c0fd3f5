"""The reference and the example keep up with the configuration's model."""

import re
from pathlib import Path

import pytest
import yaml

from relay import config

ROOT = Path(__file__).parents[2]
SECTIONS = {
    "Top level": [("", config.Config)],
    "Upstreams": [("", config.Upstream)],
    "Routes": [("", config.Route), ("targets[].", config.Target)],
    "Policy": [("", config.Policy)],
    "Limits": [("", config.Limits)],
    "Prices": [("", config.Price)],
    "Clients": [("", config.Client), ("budget.", config.Budget)],
}


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_reference_has_every_key_with_its_default(heading):
    section = (ROOT / "docs/configuration.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    stated = dict(re.findall(r"^\| `([^`]+)` \| (.+?) \|", section, re.M))
    fields = {prefix + name: field for prefix, model in SECTIONS[heading] for name, field in model.model_fields.items()}
    assert stated.keys() == fields.keys()
    for name, field in fields.items():
        if field.is_required():
            assert stated[name] == "required", name
        elif field.default is None or isinstance(field.default, str | int | float):
            assert yaml.safe_load(stated[name].strip("`")) == field.default, name


def test_the_example_has_every_key_and_works_with_its_comments_switched_on(load, monkeypatch):
    text = re.sub(r"(?m)^( *)# (?= *[a-z_-]+:( |$))", r"\1", (ROOT / "config.example.yaml").read_text())
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, f"value-of-{variable}")
    assert load(text).clients["support-bot"].budget == config.Budget(usd=50, per="day")
    keys = {name for models in SECTIONS.values() for _, model in models for name in model.model_fields}
    assert keys <= set(re.findall(r"(\w+):", text))
