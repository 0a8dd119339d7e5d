"""Weights files in timm's layout, written without tpuline's own tables."""

import numpy as np
from safetensors.numpy import save_file


def write_random_weights(path, repeats=(2, 2, 2, 2), seed=0):
    random = np.random.default_rng(seed)
    tensors = {"fc.weight": np.zeros((10, 512), np.float32), "fc.bias": np.zeros(10, np.float32)}

    def add(conv, norm, inputs, outputs, kernel):
        shape = (outputs, inputs, kernel, kernel)
        scale = np.float32(np.sqrt(1 / (inputs * kernel * kernel)))
        tensors[f"{conv}.weight"] = random.standard_normal(shape, np.float32) * scale
        for part, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            tensors[f"{norm}.{part}"] = centre + random.uniform(-0.1, 0.1, outputs).astype("f4")
        tensors[f"{norm}.num_batches_tracked"] = np.array(1)

    add("conv1", "bn1", 3, 64, 7)
    inputs = 64
    for stage, width in enumerate((64, 128, 256, 512)):
        for index in range(repeats[stage]):
            at = f"layer{stage + 1}.{index}"
            add(f"{at}.conv1", f"{at}.bn1", inputs, width, 3)
            add(f"{at}.conv2", f"{at}.bn2", width, width, 3)
            if inputs != width:
                add(f"{at}.downsample.0", f"{at}.downsample.1", inputs, width, 1)
            inputs = width
    save_file(tensors, path)
    return path
