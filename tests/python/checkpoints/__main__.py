"""Usage: python -m checkpoints RESTRIDE [CHECK...]"""

import sys
import tempfile
from pathlib import Path

from . import costs, libraries, models, quality, serving, sources, sweep
from .common import Tool, quietly
from .llama_cpp import architectures, token_ids
from .llama_cpp import costs as gguf_costs
from .llama_cpp import quality as gguf_quality

CHECKS = {
    "compressed-tensors": models.compressed_tensors,
    "fp8-block": models.block_fp8,
    "libraries": libraries.check,
    "loaders": serving.both_loaders,
    "experts": serving.experts,
    "sources": sources.check,
    "quality": quality.check,
    "sweep": sweep.check,
    "vllm-sweep": serving.sweep,
    "memory": costs.memory,
    "speed": costs.speed,
    "growth": costs.growth,
    "gguf-architectures": architectures.check,
    "gguf-tokenizers": token_ids.check,
    "gguf-bytes": gguf_quality.bytes_and_errors,
    "gguf-quality": gguf_quality.divergences,
    "gguf-shards": gguf_costs.shards,
    "gguf-speed": gguf_costs.speed,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, quietly():
        for name in sys.argv[2:] or CHECKS:
            CHECKS[name](Tool(Path(sys.argv[1]), Path(folder)))
