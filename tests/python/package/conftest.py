"""The tests of the installed package. `RESTRIDE_LIBRARIES` names the libraries that they use."""

import os
import signal

import numpy as np
import pytest
from libraries import LIBRARIES

NAMES = os.environ.get("RESTRIDE_LIBRARIES", "numpy").split(",")

# A shell has its background jobs ignore Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=NAMES)
def lib(request):
    return LIBRARIES[request.param]()


@pytest.fixture
def writable(lib):
    if not lib.is_writable:
        pytest.skip("its arrays cannot be written")
    return lib


@pytest.fixture(params=[name for name in NAMES if name.startswith("torch")])
def tensors(request):
    return LIBRARIES[request.param]()


@pytest.fixture(params=[name for name in NAMES if name in ("torch-cuda", "cupy")])
def streamed(request):
    return LIBRARIES[request.param]()


@pytest.fixture
def rng():
    return np.random.default_rng(7)
