"""Writes timm_logits.json: what timm itself, on PyTorch, answers for `reference_image`.

Run it in an environment of its own, with torch, torchvision and timm installed.
"""

import json
import sys
from pathlib import Path

import timm
import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))
from pictures import reference_image

logits = {}
for name in ("resnet18", "resnet50"):
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = (torch.tensor(reference_image()).float() / 255 - mean) / std
    with torch.no_grad():
        logits[name] = [round(x, 4) for x in model(pixels.permute(2, 0, 1)[None])[0].tolist()]

versions = {"timm": timm.__version__, "torch": torch.__version__}
Path(__file__).with_name("timm_logits.json").write_text(json.dumps(versions | logits) + "\n")
