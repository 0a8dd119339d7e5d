"""Decides whether TensorFlow uses oneDNN and bfloat16 on this CPU. It imports no TensorFlow."""

import os
import platform
from pathlib import Path

from tpuline.specs.image_task import PHOTO_SIZE
from tpuline.specs.sections import ModelSpec, TrainSpec

_CPU_INFO = Path("/proc/cpuinfo")
_SETTING = "TF_ENABLE_ONEDNN_OPTS"


def choose_cpu_kernels(*, large_batches: bool = False) -> None:
    """Call it before TensorFlow is imported. The first call, or the user's own setting, wins."""
    if (wanted := wants_onednn(large_batches)) is not None:
        os.environ.setdefault(_SETTING, str(int(wanted)))


def wants_onednn(large_batches: bool) -> bool | None:
    """True if oneDNN is the faster choice. None leaves the choice to TensorFlow.

    With AVX-512, oneDNN is faster. Without it, oneDNN has only its reference kernel for a
    batch of one image, which is 500 times slower, and it is slow on tiny images too. It is then
    used only for `large_batches`: training on several photos at a time.
    """
    flags = _cpu_flags()
    return (large_batches or "avx512f" in flags) if flags else None


def has_fast_bfloat16() -> bool:
    """True if the CPU multiplies in bfloat16, which only oneDNN's kernels make use of."""
    return os.environ.get(_SETTING) != "0" and bool({"amx_bf16", "avx512_bf16"} & _cpu_flags())


def _cpu_flags() -> set[str]:
    """Empty except on Linux on x86."""
    known = platform.machine() == "x86_64" and _CPU_INFO.exists()
    return set(_CPU_INFO.read_text().split()) if known else set()


def has_large_batches(model: ModelSpec, training: TrainSpec) -> bool:
    """True unless the images are tiny, or a device may get them one at a time."""
    sizes = (size for size in (training.batch_size, training.eval_batch_size) if size)
    several = all(size > (training.devices or 1) for size in sizes)
    return several and (model.image_size or PHOTO_SIZE) >= PHOTO_SIZE
