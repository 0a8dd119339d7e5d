"""Vertex AI's prices in US dollars, in us-central1, as of October 2026.

`cloud.prices` replaces any of them.
"""

from tpuline.specs.machines import FAMILIES

PRICED_REGION = "us-central1"
# Vertex AI's price list lacks v5e, v6e and spot. Most of its other rates are Compute Engine's
# plus this fee, so those are worked out the same way, from SkyPilot's catalogue.
_FEE = 0.15
# A chip-hour on Compute Engine: on demand, and spot.
_COMPUTE_ENGINE = {"v2": (1.125, 0.3375), "v3": (2, 0.51), "v5e": (1.2, 0.21), "v6e": (2.7, 0.65)}

PRICES = {
    # A chip-hour. The list gives v2-8, v2-32 and v3-8, which have 4, 16 and 4 chips.
    **{"v2": 5.175 / 4, "v2-pod": 27.6 / 16, "v3": 9.2 / 4, "7x": 13.8},
    **{family: _COMPUTE_ENGINE[family][0] * (1 + _FEE) for family in ("v5e", "v6e")},
    **{f"{family}-spot": spot + _FEE * full for family, (full, spot) in _COMPUTE_ENGINE.items()},
    # An hour of a core, or of a GPU with its share of the machine.
    **{"cpu": 0.437 / 8, "t4": 0.4025 + 0.437, "v100": 2.852 + 0.437, "l4": 1 + _FEE},
    **{"a100": 4.425, "h100": 101.01 / 8},
    # An hour of e2-standard-4, which is four cores of another step; and the fee for a run.
    **{"step": 0.154, "pipeline": 0.03},
    # An hour of a core that predicts. It is taken to be n1-standard's rate for training.
    "serving": 0.437 / 8,
    # A GB-month of standard Cloud Storage, and of SSD persistent disk.
    **{"storage": 0.02, "disk": 0.196},
}
PRICE_NAMES = tuple(dict.fromkeys((*PRICES, *FAMILIES, *(f"{name}-spot" for name in FAMILIES))))
