"""Usage: python -m checkpoints RESTRIDE [CHECK...]"""

import sys
import tempfile
from pathlib import Path

from . import architectures, costs, models
from .common import Tool

CHECKS = {
    "compressed-tensors": models.compressed_tensors,
    "fp8-block": models.block_fp8,
    "architectures": architectures.check,
    "memory": costs.memory,
    "speed": costs.speed,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or CHECKS:
            CHECKS[name](Tool(Path(sys.argv[1]), Path(folder)))
