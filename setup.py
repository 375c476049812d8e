"""Builds the compiled core, whole or not at all. The rest of the build is in pyproject.toml."""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

SOURCES = Path("node/peermr/core/compiled")
# The core calls into Python several times for each pair, and -fno-plt spares each call a jump.
FLAGS = ["-g0", "-fno-plt"] if sys.platform == "linux" else ["-g0"]


class BuildCore(build_ext):
    def run(self):
        from Cython.Build import cythonize

        # Only here, and into the build folder, so that no generated C gets into an sdist.
        translated = cythonize(self.extensions, build_dir=self.build_temp, include_path=["node"])
        for extension, in_c in zip(self.extensions, translated, strict=True):
            extension.sources = in_c.sources
        self.parallel = self.parallel or True
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            for built in Path(self.build_lib).glob("peermr/core/compiled/*.so"):
                built.unlink()
            self.extensions = []
            print(f"peermr will use its slower core in plain Python: {error}", file=sys.stderr)


def extensions():
    if os.environ.get("PEERMR_CORE") == "plain":
        return []
    return [
        Extension(f"peermr.core.compiled.{path.stem}", [str(path)], extra_compile_args=FLAGS)
        for path in sorted(SOURCES.glob("*.pyx"))
    ]


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildCore})
