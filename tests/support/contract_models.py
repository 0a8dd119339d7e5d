"""A small model of each family, with data that it can learn."""

import corpora
import scenes
from pictures import write_colours, write_stripes
from projects import make_spec, own
from serving_client import image

from tpuline.specs import RunSpec

DETECTOR = {"backbone": "resnet18", "image_size": 64, "max_objects": 4}
TRANSLATOR = {"channels": 32, "dropout": 0}
TEXT = {"steps": 200, "batch_size": 12, "learning_rate": 0.015}
MODELS = {
    "classifier": (own("steady"), {"steps": 60, "learning_rate": 0.05}),
    "multilabel": (own("steady"), {"steps": 100, "learning_rate": 0.05}),
    "ssd": ({"name": "ssd", **DETECTOR}, {"steps": 60}),
    "mask-rcnn": (
        {"name": "mask-rcnn", **DETECTOR, "channels": 32, "samples": 16, "proposals": 32},
        {"steps": 120, "learning_rate": 0.003},
    ),
    "transformer": ({"name": "transformer-small", **TRANSLATOR, "layers": 1}, TEXT),
    "gnmt": ({"name": "gnmt-small", **TRANSLATOR, "layers": 2}, TEXT),
    "ncf": (
        {"name": "ncf", "channels": 8},
        {"steps": 150, "batch_size": 384, "learning_rate": 0.02},
    ),
}


def spec_of(name, root, weights, **train):
    model, settings = MODELS[name]
    if name in ("transformer", "gnmt", "ncf"):
        task, data = "recommendation", {"source": str(root / "data")}
        corpora.write_interactions(root / "data/ratings.csv")
        if name != "ncf":
            task = "translation"
            data |= {"languages": ["en", "de"], "vocabulary_size": 400, "max_length": 10}
            corpora.write_pairs(root / "data/train")
        values = {"name": name, "task": task, "data": data, "model": model}
        return RunSpec(**values, train={**settings, **train}, output=str(root / "output"))
    settings = {**settings, "batch_size": 3, "min_crop_area": 1.0, **train}
    if name == "classifier":
        return make_spec(write_colours(root / "data"), root / "output", model=model, train=settings)
    if name == "multilabel":
        settings["batch_size"] = 12
        source = write_stripes(root / "data")
        sections = {"data": {"duplicates": "exact"}, "model": model, "train": settings}
        return make_spec(source, root / "output", task=name, **sections)
    source = scenes.write_coco(root / "data")
    return make_spec(
        source, root / "output", weights, task="detection", model=model, train=settings
    )


def some_inputs(ran):
    """As `predict` takes them, and as instances of a request."""
    if ran.spec.task == "translation":
        sentences = [source for source, _ in corpora.pairs()[:3]]
        return sentences, [{"text": text} for text in sentences]
    if ran.spec.task == "recommendation":
        return ["u5", " u6", "nobody"], [{"user": "u5"}, " u6", "nobody"]
    paths = sorted(ran.root.glob("data/train*/**/*.jpg"))[:3]
    return paths, [image(path.read_bytes()) for path in paths]
