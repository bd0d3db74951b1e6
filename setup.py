"""Builds csrc/ once for each instruction set. Every build is optional, so the package installs without a compiler."""

import platform
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext

COMMON = ["-O3", "-fno-math-errno", "-ffp-contract=fast", "-pthread"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"]
FLAGS = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    FLAGS |= {"avx2": AVX2, "avx512": AVX512, "avx512bf16": [*AVX512, "-mavx512bf16"]}


class ClangForWindows(build_ext):
    """Microsoft's compiler lacks the vector extensions that the kernels are written in. clang-cl stands in for it."""

    def build_extensions(self) -> None:
        self.compiler.initialize()
        self.compiler.cc = "clang-cl"
        for extension in self.extensions:
            flags = (flag for flag in extension.extra_compile_args if flag != "-pthread")
            extension.extra_compile_args = [f"/clang:{flag}" if flag.startswith("-") else flag for flag in flags]
            extension.extra_link_args = []
        super().build_extensions()


setup(
    cmdclass={"build_ext": ClangForWindows if platform.system() == "Windows" else build_ext},
    ext_modules=[
        Pybind11Extension(
            f"organic_fast.backends.cpu._{name}",
            [f"csrc/{name}.cpp"],
            depends=sorted(path.as_posix() for path in Path("csrc").glob("*.h")),
            cxx_std=17,
            extra_compile_args=COMMON + flags,
            extra_link_args=["-pthread"],
            optional=True,
        )
        for name, flags in FLAGS.items()
    ],
    options={"build_ext": {"parallel": 2}},
)
