"""Chooses the device, the threads and the precision for training."""

import os
import warnings
from pathlib import Path

import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that its threads can be limited)
import torch
from threadpoolctl import threadpool_limits

from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.resources import cores

DEVICES = Path("/dev")


def pick_device(config: TrainConfig) -> torch.device:
    """Returns the device that `train.device` asks for. `auto` warns if there is a GPU that it cannot use."""
    if config.device == "cpu":
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if (problem := _gpu_problem(local_rank)) is None:
        return torch.device("cuda", local_rank)
    if config.device == "cuda":
        raise InputError(f"train.device is cuda, but {problem} To train without, set train.device to cpu.")
    if _has_gpu():
        log.warning("Training on the CPU, since %s", problem)
    return torch.device("cpu")


def _has_gpu() -> bool:
    return torch.cuda.is_available() or any(DEVICES.glob("nvidia[0-9]*"))


def _gpu_problem(index: int) -> str | None:
    """Returns why PyTorch cannot train on that GPU, with the remedy, or None if it can."""
    # With a driver that is too old, `is_available` is simply false, and only a warning tells why.
    with warnings.catch_warnings(record=True, action="always") as caught:
        available = torch.cuda.is_available()
    build = f"PyTorch {torch.__version__}"
    if not available:
        if not _has_gpu():
            return "PyTorch finds no GPU here."
        if torch.version.cuda is None:
            return f"{build} was built without CUDA. Install its CUDA build, or use the CUDA image."
        return (
            f"{build} cannot use this machine's GPU. Install an NVIDIA driver for CUDA {torch.version.cuda}, "
            "or a build of PyTorch for the CUDA version that `nvidia-smi` shows, and check "
            f"CUDA_VISIBLE_DEVICES.{''.join(f' It said: {each.message}' for each in caught)}"
        )
    if index >= (found := torch.cuda.device_count()):
        raise InputError(f"Each process needs a GPU of its own, and this machine has {found}.")
    major, minor = torch.cuda.get_device_capability(index)
    if (built := torch.cuda.get_arch_list()) and not any(
        _is_compatible(each, 10 * major + minor) for each in built
    ):
        return (
            f"{build} has no code for the {torch.cuda.get_device_name(index)} (sm_{major}{minor}), only for "
            f"{', '.join(built)}. Use such a card, or install a build of PyTorch that lists this one."
        )
    return None


def _is_compatible(architecture: str, capability: int) -> bool:
    """Returns whether code built for an architecture runs on a card of this compute capability.

    Machine code (sm_80) runs on later cards of its generation, and PTX (compute_80) on all later cards.
    """
    kind, _, number = architecture.partition("_")
    if kind not in ("sm", "compute"):  # an AMD card's, which has no such rule
        return True
    built = int(number.rstrip("af"))
    return built <= capability and (kind == "compute" or built // 10 == capability // 10)


def set_up_device(config: TrainConfig, parallel_models: int = 1) -> torch.device:
    """Sets this process's threads and device, and returns the device.

    `parallel_models` is how many models train on this machine at once and share its cores.
    """
    threadpool_limits(1, "blas")  # the compiled loops' products are too small to share
    torch.set_num_threads(
        config.threads or max(cores() // parallel_models // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    )
    if (device := pick_device(config)).type == "cuda":
        torch.cuda.set_device(device)
        # cuDNN would round a recurrent layer's fp32 to TF32, and its scores would not be the served ones.
        torch.backends.cudnn.rnn.fp32_precision = "ieee"  # type: ignore[attr-defined]
    return device


def uses_bf16(config: TrainConfig, device: torch.device) -> bool:
    """Returns whether to train in bf16. `auto` needs hardware support: emulated bf16 is slower than fp32."""
    if config.precision != "auto":
        return config.precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def seed_generator(device: torch.device, seed: int) -> None:
    """Seeds the device's random generator, which dropout and sampled negatives draw from."""
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
