"""Choosing a device. No GPU is needed: what PyTorch would say of each kind of node is mocked."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode

from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.models.training import device
from seqrank.models.training.device import pick_device, seed_generator, uses_bf16
from seqrank.models.training.train_step import TrainStep
from tests.models.networks import NAMES, one_batch, random_network

CUDA_13 = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def node(monkeypatch, tmp_path):
    def having(card=None, capability=(9, 0), driver=True, cuda="13.2"):
        def is_available():
            if card and cuda and not driver:
                warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
            return bool(card and cuda and driver)

        if card:
            (tmp_path / "nvidia0").touch()
        monkeypatch.setattr(device, "DEVICES", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(log, "warning", said := mock.Mock())
        answers = {"device_count": 1, "current_device": 0, "get_arch_list": CUDA_13, "get_device_name": card}
        answers |= {"get_device_capability": capability}
        answers |= {"get_device_properties": SimpleNamespace(major=capability[0])}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        return said

    return having


def test_without_a_gpu_auto_is_quiet_and_cuda_fails(node):
    said = node()
    assert (pick_device(TrainConfig()).type, said.called) == ("cpu", False)
    with pytest.raises(InputError, match="no GPU"):
        pick_device(TrainConfig(device="cuda"))


@pytest.mark.filterwarnings("ignore:The NVIDIA driver")
@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        ({"capability": (7, 0)}, r"no code for the V100 (sm_70)"),
        ({"driver": False}, "driver for CUDA 13.2"),
        ({"cuda": None}, "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(node, kind, remedy):
    said = node("V100", **kind)
    assert pick_device(TrainConfig()).type == "cpu"
    assert remedy in said.call_args.args[1]
    with pytest.raises(InputError) as refusal:
        pick_device(TrainConfig(device="cuda"))
    assert remedy in str(refusal.value)


@pytest.mark.parametrize(
    ("capability", "bf16"), [((7, 5), False), ((8, 9), True), ((9, 0), True), ((13, 0), True)]
)
def test_bf16_is_used_only_where_the_card_has_it(node, monkeypatch, capability, bf16):
    node("a card", capability)
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)  # by emulation
    chosen = pick_device(TrainConfig())
    assert (chosen.type, uses_bf16(TrainConfig(), chosen)) == ("cuda", bf16)


def test_a_gpus_own_generator_is_seeded(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed", seeded := mock.Mock())
    seed_generator(torch.device("cuda"), 7)
    seeded.assert_called_once_with(7)


def test_no_kernel_needs_a_c_compiler():
    script = "import seqrank.models, torch._native.common_utils as u; assert u.check_native_jit_disabled()"
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TORCH")}
    assert subprocess.run([sys.executable, "-c", script], env=clean).returncode == 0


@pytest.mark.parametrize("name", NAMES)
def test_a_step_makes_no_tensor_from_host_data_which_a_cuda_graph_could_not_capture(name, shop_dataset):
    from_host = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            index = args[1] if function.__name__ in ("__getitem__", "__setitem__") else ()
            listed = any(isinstance(each, list) for each in (index if isinstance(index, tuple) else [index]))
            if listed or function.__name__ in ("tensor", "as_tensor", "new_tensor"):
                from_host.append(function)
            return function(*args, **kwargs or {})

    network = random_network(name, shop_dataset, signals=["counters", "affinity"]).to("meta").train()
    train_step, step = TrainStep(network, False), one_batch(shop_dataset).map(lambda each: each.to("meta"))
    with Watching():
        train_step.loss(step)
    assert from_host == []
