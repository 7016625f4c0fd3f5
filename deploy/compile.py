"""A build hook that compiles the modules listed in `relay/compiled.py`. If that fails, the install is plain Python."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).absolute().parent.parent
compiled = SimpleNamespace(**runpy.run_path(str(ROOT / "relay/compiled.py")))


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if not compiled.IS_WANTED:
            return
        build = compiled.folder()
        if not build.exists() and subprocess.run([sys.executable, __file__], check=False).returncode:
            self.app.display_warning("relay could not be compiled. It works the same, on more CPU.")
        elif version == "standard":
            build_data.update(pure_python=False, infer_tag=True)
            build_data["force_include"][str(build)] = str(build.relative_to(ROOT))


class OnEveryCore(build_ext):
    """setuptools would compile one library's sources one after another."""

    def build_extension(self, library):
        def compile_one(source):
            options = {"include_dirs": library.include_dirs, "extra_postargs": library.extra_compile_args}
            return self.compiler.compile([source], self.build_temp, **options)[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            library.extra_objects = list(pool.map(compile_one, library.sources[1:]))
        library.sources = library.sources[:1]
        super().build_extension(library)


def main():
    from mypyc.build import mypycify

    build = compiled.folder()
    sources = [f"relay/{package}/{name}.py" for package, names in compiled.SOURCES.items() for name in names.split()]
    # A build has none of the dependencies, so it must not matter which are installed.
    checks = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(compiled.PACKAGE, Path(scratch, "relay"), ignore=shutil.ignore_patterns(compiled.BUILDS.name))
        os.chdir(scratch)
        libraries = mypycify(checks + sources, opt_level="1", debug_level="0", multi_file=True, group_name="_relay")
        setup(
            name="relay",
            packages=[],
            ext_modules=libraries,
            cmdclass={"build_ext": OnEveryCore},
            script_args=["-q", "build_ext", "--build-lib=built", f"--parallel={os.cpu_count()}"],
        )
        shutil.rmtree(compiled.BUILDS, ignore_errors=True)
        staged = shutil.move("built", compiled.BUILDS / "unfinished")
        os.rename(staged, build)


if __name__ == "__main__":
    main()
