"""Usage: python -m checkpoints RESTRIDE [CHECK...]"""

import sys
import tempfile
import warnings
from pathlib import Path

import transformers
from loguru import logger

from . import models
from .common import Tool

CHECKS = {
    "compressed-tensors": models.compressed_tensors,
    "fp8-block": models.block_fp8,
}

warnings.filterwarnings("ignore")
logger.remove()
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
with tempfile.TemporaryDirectory() as folder:
    for name in sys.argv[2:] or CHECKS:
        CHECKS[name](Tool(Path(sys.argv[1]), Path(folder)))
