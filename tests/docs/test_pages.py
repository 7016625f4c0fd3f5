"""What holds for every page: its links lead somewhere, and its configurations load."""

import re

import pytest
import yaml

from relay import config
from tests.kit.manual import FENCED, PAGES, ROOT, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@each_page
def test_configurations_load(page, tmp_path, monkeypatch):
    for block in blocks(page, "yaml"):
        for variable in re.findall(r"\$\{(\w+)\}", block):
            monkeypatch.setenv(variable, f"value-of-{variable}")
        block = re.sub(r"sha256:\w*\.\.\.", f"sha256:{'ab' * 32}", block)  # shortened for the page
        settings = {"upstreams": {"main": {"base_url": "http://127.0.0.1:1/v1"}}} | yaml.safe_load(block)
        (file := tmp_path / "relay.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        assert config.load(file).upstreams.keys() == settings["upstreams"].keys()


def test_the_files_on_a_requests_way_exist():
    text = (ROOT / "docs/development.md").read_text()
    named = re.findall(r"(?<![\w/])(?:\w+/)+\w+\.(?:py|toml)", text)
    assert named
    assert [name for name in named if not ((ROOT / "relay" / name).exists() or (ROOT / name).exists())] == []
