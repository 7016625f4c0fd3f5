"""What an install compiles, and what runs when it has not."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys

import pytest

import relay
from relay import compiled
from tests.conftest import require

LISTED = {f"relay.{package}.{name}" for package, names in compiled.SOURCES.items() for name in names.split()}
LISTED = {name.replace("/", ".") for name in LISTED}


def test_no_module_outside_the_list_subclasses_a_compiled_class():
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(relay.__path__, "relay.")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    heirs = {each for each in classes if any(base.__module__ in LISTED for base in each.__bases__)}
    assert heirs and not {each for each in heirs if each.__module__ not in LISTED}


@pytest.mark.skipif(not compiled.IS_WANTED, reason="RELAY_COMPILED is 0")
def test_a_build_is_used_until_a_source_changes(tmp_path):
    require(compiled.folder().exists(), "a build of these sources")
    shutil.copytree(compiled.PACKAGE, tmp_path / "relay")

    def loader(**variables):
        command = [sys.executable, "-c", "from relay.core import tracker; print(type(tracker.__loader__).__name__)"]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables, text=True).strip()

    assert (loader(), loader(RELAY_COMPILED="0")) == ("ExtensionFileLoader", "SourceFileLoader")
    with (tmp_path / "relay/core/limits.py").open("a") as source:
        source.write("# edited\n")
    assert loader() == "SourceFileLoader"
