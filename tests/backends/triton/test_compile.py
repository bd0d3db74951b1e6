"""Real cubins for Ampere and Hopper, which need no card. The interpreter accepts much that the compiler does not."""

import json
import os
import subprocess
import sys
from pathlib import Path

SHARED_MEMORY = 99 * 1024  # bytes for one program on consumer cards
TENSOR_CORES = {80: "mma.sync", 90: "wgmma.mma"}
# The compiler makes many small allocations, and glibc's allocator is quicker with these settings.
ALLOCATOR = "glibc.malloc.tcache_count=4096:glibc.malloc.top_pad=268435456"
CONVOLUTIONS = {"conv_fwd", "conv_bwd_data", "conv_bwd_weights", "output_fwd", "output_bwd", "critic_conv_bwd"}


def compiled(folder, capabilities, *cases):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, "-m", "backends.triton.compile_kernels", capabilities, *cases],
        cwd=Path(__file__).parents[2],
        env=environment | {"TRITON_CACHE_DIR": str(folder), "GLIBC_TUNABLES": ALLOCATOR},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    kernels = json.loads(process.stdout)
    for kernel in kernels:
        assert kernel["spills"] == 0 and not kernel["warnings"], kernel
        assert not kernel["untried"], kernel
        assert kernel["shared"] <= SHARED_MEMORY, kernel
        assert kernel["scratch"] == 0, kernel  # Triton would allocate it at each launch, inside the graph
        assert not {".tf32", "atom.", "sin.approx"} & set(kernel["uses"]), kernel
    return kernels


def test_the_papers_and_the_shipped_networks(tmp_path):
    kernels = compiled(tmp_path, "80,90", "paper", "shipped", "default")
    for capability in TENSOR_CORES:
        for bf16, expected in ((True, CONVOLUTIONS), (False, {"conv_fwd", "output_fwd"})):
            assert {x["name"] for x in kernels if (x["capability"], x["bf16"]) == (capability, bf16)} >= expected
    for kernel in (kernel for kernel in kernels if kernel["bf16"]):
        if kernel["name"] in CONVOLUTIONS or (kernel["name"] == "critic_conv_fwd" and kernel["options"]["FINE"] > 1):
            # Hopper's own instruction takes 64 rows, which the weights of a 32-channel layer do not fill.
            narrow = kernel["name"] == "conv_bwd_weights" and kernel["options"]["COARSE"] < 64
            assert ("mma.sync" if narrow else TENSOR_CORES[kernel["capability"]]) in kernel["uses"], kernel
            assert "st.global.b16" not in kernel["uses"], kernel  # a store that was not vectorised


def test_fp32_in_a_chain_of_one_odd_network(tmp_path):
    """The compiler turns an integer argument of 1 into a constant, which the interpreter does not."""
    assert {kernel["name"] for kernel in compiled(tmp_path, "86", "odd")} >= CONVOLUTIONS
