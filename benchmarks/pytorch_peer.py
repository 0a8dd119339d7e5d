"""The PyTorch side of `backbone_speed.py`. It needs torch, transformers and Pillow, not tpuline.

    python benchmarks/pytorch_peer.py features|finetune PHOTOS SIZE

It prints the images a second of each setting, as JSON. Start-up and the first batches are left out.
"""

import itertools
import json
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

WARM_UP_BATCHES, SECONDS = 2, 8
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def load(path: Path, size: int, augment: bool) -> torch.Tensor:
    with Image.open(path) as image:
        side = min(image.size) * (random.uniform(0.7, 1) if augment else 0.875)
        left, top = ((n - side) * (random.random() if augment else 0.5) for n in image.size)
        method = Image.Resampling.BILINEAR if augment else Image.Resampling.BICUBIC
        crop = image.convert("RGB").resize(
            (size, size), method, (left, top, left + side, top + side)
        )
    return ((torch.from_numpy(np.array(crop)) / 255 - MEAN) / STD).permute(2, 0, 1)


def rate(step, paths: list[Path], size: int, augment: bool) -> float:
    stream = itertools.cycle(paths)
    for number in itertools.count(-WARM_UP_BATCHES):
        if number == 0:
            started = time.perf_counter()
        if number > 0 and (seconds := time.perf_counter() - started) > SECONDS:
            return 32 * number / seconds
        pixels = torch.stack([load(next(stream), size, augment) for _ in range(32)])
        step(pixels.contiguous(memory_format=torch.channels_last))
    raise AssertionError


def extraction(dtype: torch.dtype):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", dtype=dtype).eval()
    return torch.inference_mode()(lambda pixels: model(pixels.to(dtype)).pooler_output)


def fine_tuning(dtype: torch.dtype):
    resnet18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**resnet18, num_labels=5)
    )
    model = model.to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(pixels: torch.Tensor) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(pixels, labels=torch.arange(len(pixels)) % 5).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    job, photos, size = sys.argv[1], sorted(Path(sys.argv[2]).rglob("*.jpg")), int(sys.argv[3])
    make = fine_tuning if job == "finetune" else extraction
    rates, cores = {}, torch.get_num_threads()
    for name, threads in (("float32", cores), ("bfloat16", cores), ("bfloat16", 1)):
        torch.set_num_threads(threads)
        step = make(getattr(torch, name))
        rates[f"{name} on {threads} threads"] = rate(step, photos, size, job == "finetune")
    print(json.dumps(rates))
