import io
import multiprocessing
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton, as building a torch optimiser does

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data files that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not in ../shared/data")
    return folder


@pytest.fixture
def pmoired():
    """Its import would set a start method for all, and leave a pipe open that fails a later test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(multiprocessing, "set_start_method", lambda *_, **__: None)
        patch.setattr(os, "popen", lambda *_: io.StringIO())
        return pytest.importorskip("pmoired")
