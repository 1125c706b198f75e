"""Where bfloat16 pays."""

import torch

_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and _CPU_HAS_BFLOAT16
    return torch.bfloat16 if native else torch.float32
