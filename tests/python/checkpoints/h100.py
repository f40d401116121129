"""Lets vLLM build and load its models with no GPU. Import this before vLLM.

Only its compiled kernels and its platform are replaced. The platform answers as an H100 does, so
vLLM picks the schemes and the kernels that it would there, and checks their limits.
"""

import os
import sys
from typing import Any
from unittest.mock import MagicMock

import torch

os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"

COMPILED = """_C_stable_libtorch _moe_C_stable_libtorch vllm_flash_attn
    vllm_flash_attn.flash_attn_interface"""
# Layers look these up as they are built.
KERNELS = """activation_lut_bf16 fatrelu_and_mul gelu_and_mul gelu_fast gelu_new gelu_quick
    gelu_tanh gelu_tanh_and_mul mul_and_silu relu2_no_mul relu_squared silu_and_mul
    silu_and_mul_with_clamp situ_and_mul swigluoai_and_mul"""
FEATURES = {
    "cutlass_group_gemm_supported": True,
    "cutlass_scaled_mm_supports_block_fp8": True,
    "cutlass_scaled_mm_supports_fp8": True,
    "cutlass_scaled_mm_supports_fp4": False,
    "mxfp4_experts_quant_supported": False,
}

for name in COMPILED.split():
    sys.modules[f"vllm.{name}"] = MagicMock()
for name in KERNELS.split():
    setattr(torch.ops._C, name, MagicMock())
for name, answer in FEATURES.items():
    setattr(torch.ops._C, name, MagicMock(return_value=answer))
# Some models make a second stream as they are built.
torch.cuda.Stream = torch.cuda.Event = MagicMock()


def install() -> None:
    import vllm.platforms
    from vllm.platforms.cuda import CudaPlatformBase
    from vllm.platforms.interface import DeviceCapability

    class H100(CudaPlatformBase):  # type: ignore[misc]
        device_type = "cpu"
        dist_backend = "gloo"

        @classmethod
        def get_device_capability(cls, device_id: int = 0) -> Any:
            return DeviceCapability(9, 0)

        @classmethod
        def get_device_name(cls, device_id: int = 0) -> str:
            return "NVIDIA H100 80GB HBM3"

        @classmethod
        def get_device_total_memory(cls, device_id: int = 0) -> int:
            return 80 << 30

        @classmethod
        def num_compute_units(cls, device_id: int = 0) -> int:
            return 132

    vllm.platforms._current_platform = H100()

    from vllm.model_executor.models import registry

    # It inspects each model in a new process, which would lack this platform.
    registry._run_in_subprocess = lambda inspect: inspect()
