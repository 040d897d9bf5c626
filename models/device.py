"""Where a model trains, and in what precision."""

import os

import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that its threads can be limited)
import torch
from threadpoolctl import threadpool_limits

from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import InputError
from seqrank.core.machine import cores, keep_freed_memory


def pick_device(config: TrainConfig) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "train.device is cuda, but PyTorch finds no GPU here. Use auto or cpu to train without."
        )
    if config.device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if (own := int(os.environ.get("LOCAL_RANK", 0))) >= (found := torch.cuda.device_count()):
        raise InputError(f"Each process needs a GPU of its own, and this machine has {found}.")
    return torch.device("cuda", own)


def claim(config: TrainConfig, beside: int = 1) -> torch.device:
    """Sets this process up to train, as one of `beside` models on this machine."""
    keep_freed_memory()
    threadpool_limits(1, "blas")  # the compiled loops' products are too small to share
    torch.set_num_threads(
        config.threads or max(cores() // beside // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    )
    if (device := pick_device(config)).type == "cuda":
        torch.cuda.set_device(device)
        # cuDNN would round a recurrent layer's fp32 to TF32, and its scores would not be the served ones.
        torch.backends.cudnn.allow_tf32 = False
    return device


def uses_bf16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bf16"
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
