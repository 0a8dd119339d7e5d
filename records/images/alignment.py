"""Tells whether one image is a crop or a mirror image of another, by aligning their pixels."""

import io
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import irfft2, rfft2
from scipy.optimize import minimize

from tpuline.records.images import decoder

_KEPT_SIDE, _SEARCH_SIDE, _COMPARED_SIDE = 128, 48, 32
# The middle of one image is looked for in the other, so two crops need only overlap.
_MARGIN = 0.1
_SCALES = np.geomspace(0.3, 1, 21)
# Distances between centred, normalised grey levels: 0 is identical, and 1.4 is unrelated.
_MAX_ALIGNED_DISTANCE, _MIN_UNALIGNED_DISTANCE = 0.15, 0.3
# No pixel may differ by more than this share of the contrast, as it would for an added object.
_MAX_LOCAL_DIFFERENCE = 0.8
_MIN_CONTRAST, _MIN_CORRELATION = 2.0, 0.8
_SAME_SCALE, _MIN_SLOPE, _MAX_MIRROR_DISTANCE = 0.1, 0.03, 0.05


class _Match(NamedTuple):
    correlation: float
    mirrored: bool
    part: Image.Image
    whole: Image.Image
    box: np.ndarray
    """The left, top and width of `part` within `whole`."""


def small_grey(content: bytes) -> np.ndarray:
    """An image file's grey levels, at the size that `find_alignment` needs."""
    with Image.open(io.BytesIO(decoder.to_jpeg(content, 2 * _KEPT_SIDE))) as image:
        return np.asarray(_scaled(image.convert("L"), _KEPT_SIDE / max(image.size)))


def find_alignment(a: np.ndarray, b: np.ndarray) -> Literal["cropped", "mirrored"] | None:
    """None if the images differ, or are alike without aligning, as a fixed camera's frames are."""
    first, second = (Image.fromarray(grey.astype(np.float32)) for grey in (a, b))
    if min(a.std(), b.std()) < _MIN_CONTRAST or min(*a.shape, *b.shape) < _COMPARED_SIDE:
        return None
    if np.linalg.norm(_pattern(first) - _pattern(second)) < _MIN_UNALIGNED_DISTANCE:
        return None
    matches = [
        _search(_middle(part), whole, mirrored)
        for part, whole in ((first, second), (second, first))
        for mirrored in (False, True)
    ]
    best = max(matches, key=lambda match: match.correlation)
    if best.correlation < _MIN_CORRELATION:
        return None
    same_scale = a.shape == b.shape and abs(best.box[2] / best.part.width - 1) < _SAME_SCALE
    if same_scale and _is_mostly_plain(first):
        # A fixed camera that sees one object at two places would align too.
        exact = np.linalg.norm(_pattern(first)[:, ::-1] - _pattern(second)) <= _MAX_MIRROR_DISTANCE
        return "mirrored" if exact else None
    difference = _refined_difference(best)
    alike = (
        np.linalg.norm(difference) <= _MAX_ALIGNED_DISTANCE
        and np.abs(difference).max() * _COMPARED_SIDE <= _MAX_LOCAL_DIFFERENCE
    )
    return ("mirrored" if best.mirrored else "cropped") if alike else None


def _is_mostly_plain(image: Image.Image) -> bool:
    """True if most of its 16 parts would look the same when shifted sideways, or up and down."""
    slopes = np.abs(np.gradient(_pattern(image) * _COMPARED_SIDE))
    by_part = slopes.reshape(2, 4, _COMPARED_SIDE // 4, 4, -1).mean(axis=(2, 4)).min(axis=0)
    return bool(np.median(by_part) < _MIN_SLOPE)


def _search(part: Image.Image, whole: Image.Image, mirrored: bool) -> _Match:
    """The place and size at which `part` has the highest normalised cross-correlation."""
    part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else part
    shrink = _SEARCH_SIDE / max(whole.size)
    scene = np.asarray(_scaled(whole, shrink), np.float64)
    fit = min(scene.shape[1] / part.width, scene.shape[0] / part.height)
    totals = [np.pad(power, (1, 0)).cumsum(0).cumsum(1) for power in (scene, scene**2)]
    spectrum, best, box = rfft2(scene), -np.inf, np.zeros(3)
    for scale in _SCALES:
        template = np.asarray(_scaled(part, fit * scale), np.float64)
        (h, w), template = template.shape, template - template.mean()
        sums, squares = (t[h:, w:] - t[:-h, w:] - t[h:, :-w] + t[:-h, :-w] for t in totals)
        spread = np.sqrt(np.maximum(1, squares - sums**2 / (h * w)) * (1 + (template**2).sum()))
        products = irfft2(spectrum * rfft2(template, scene.shape).conj(), scene.shape)
        correlations = products[: len(spread), : spread.shape[1]] / spread
        if correlations.max() > best:
            top, left = np.unravel_index(correlations.argmax(), correlations.shape)
            best, box = correlations.max(), np.array([left, top, w]) / shrink
    return _Match(best, mirrored, part, whole, box)


def _refined_difference(match: _Match) -> np.ndarray:
    """The difference of the two patterns, once the box is placed to a fraction of a pixel."""
    wanted, (width, height) = _pattern(match.part), match.whole.size
    aspect = match.part.height / match.part.width

    def difference(box: np.ndarray) -> np.ndarray:
        left, top = np.clip(box[:2], 0, (width - 2, height - 2))
        side = max(2, box[2])
        edges = left, top, min(width, left + side), min(height, top + side * aspect)
        result: np.ndarray = _pattern(match.whole, edges) - wanted
        return result

    options = {"initial_simplex": match.box + np.r_[[np.zeros(3)], 2 * np.eye(3)], "xatol": 0.05}
    refined = minimize(
        lambda box: np.linalg.norm(difference(box)),
        match.box,
        method="Nelder-Mead",
        options=options,
    )
    return difference(refined.x)


def _pattern(
    image: Image.Image, box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    size = _COMPARED_SIDE, _COMPARED_SIDE
    grey = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box), np.float64)
    grey -= grey.mean()
    return grey / max(1.0, float(np.linalg.norm(grey)))


def _middle(image: Image.Image) -> Image.Image:
    x, y = round(_MARGIN * image.width), round(_MARGIN * image.height)
    return image.crop((x, y, image.width - x, image.height - y))


def _scaled(image: Image.Image, factor: float) -> Image.Image:
    width, height = (max(1, round(side * factor)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)
