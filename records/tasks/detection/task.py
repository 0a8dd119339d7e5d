"""Reads annotated images, and writes the records of `create_coco_tf_record.py`."""

from collections.abc import Iterator, Mapping, Sequence

from tpuline.records.class_balance import Counts, why_disjoint
from tpuline.records.images.task_data import ImageTaskData, StarterSettings
from tpuline.records.index.images import ParsedRecord
from tpuline.records.scan import ScanResult
from tpuline.records.tasks.detection import box_cleanup, formats, index, schema
from tpuline.records.tasks.detection.annotations import Annotations, Instance, annotations_from_json
from tpuline.specs.errors import Finding, InvalidInputError, warning
from tpuline.specs.image_sections import ImageDataSpec
from tpuline.specs.tasks.detection import DetectionRecipe

_FLIP_SETTING = """\
train:
  flip: true  # false if a mirrored object is another class, as with text or arrows
"""
_BOX_SETTINGS = f"""\
preset: ssd-small  # SSD on a pretrained ResNet-18; `ssd` is the full one, for a TPU
model:
  image_size: 300  # more finds smaller objects
{_FLIP_SETTING}"""
_MASK_SETTINGS = f"""\
preset: mask-rcnn-small  # on a pretrained ResNet-18; `ssd-small` is quicker, and finds only boxes
model:
  image_size: 320  # more finds smaller objects
{_FLIP_SETTING}"""


class DetectionRecords(ImageTaskData):
    init_order, labelled_unit = 1, "object"
    list_files = staticmethod(formats.list_annotated_images)
    annotate = staticmethod(box_cleanup.clean_annotations)
    annotations_from_json = staticmethod(annotations_from_json)
    features = staticmethod(schema.features)
    label_columns = staticmethod(index.object_columns)
    pair_labels = staticmethod(index.pair_objects)

    def why_untrainable(
        self, source: str, classes: Sequence[str], counts: Counts, own_split: bool
    ) -> str | None:
        train, validation = sum(counts["train"]), sum(counts["validation"])
        if train and validation:
            return why_disjoint(classes, counts)
        advice = "Annotate more." if own_split else "Annotate more, or change data.validation."
        return (
            f"data.source: {source} gives {train:,} training objects and {validation:,} validation "
            f"objects, not counting crowds. A run needs one of each. {advice}"
        )

    def check_recipe(
        self, scan: ScanResult, data: ImageDataSpec, recipe: DetectionRecipe
    ) -> Iterator[Finding]:
        images = [(e, Annotations.of(e.annotations).without_crowds) for e in scan.examples]
        limit = recipe.detector.max_objects
        if crowded := [(e, len(objects) - limit) for e, objects in images if len(objects) > limit]:
            lost = sum(excess for example, excess in crowded if example.split == "train")
            missed = sum(excess for _, excess in crowded) - lost
            fullest, excess = max(crowded, key=lambda pair: pair[1])
            detail = (
                f"{len(crowded):,} images have more objects than model.max_objects, {limit:,}, so "
                f"training loses {lost:,} objects and evaluation misses {missed:,}; this image has "
                f"{limit + excess:,}"
            )
            yield warning("too_many_objects", fullest.path, detail)
        for split in ("train", "validation") if recipe.info.masks else ():
            masks = [i.segmentation for e, objects in images if e.split == split for i in objects]
            missing = masks.count(None)
            if masks and missing == len(masks):
                raise InvalidInputError(
                    f"model.name: {recipe.architecture} learns masks, and the {split} objects of "
                    f"{data.source} have only boxes. Use ssd, or annotations with a segmentation."
                )
            if missing:
                detail = f"{missing:,} {split} objects have no mask, so only their boxes count"
                yield warning("missing_masks", data.source, detail)

    def parse_record(self, record: bytes, class_names: Mapping[int, str]) -> ParsedRecord:
        stored = schema.parse(record)
        rows = zip(stored.labels, stored.boxes, stored.crowds, strict=True)
        objects = tuple(Instance(class_names[n], box) for n, box, crowd in rows if not crowd)
        return stored, "", Annotations(objects, stored.source_id, "", (1, 1), 1, altered=False)

    def starter_settings(self, scan: ScanResult, short_side: int) -> StarterSettings:
        settings = _MASK_SETTINGS if scan.inventory.masks else _BOX_SETTINGS
        return StarterSettings(settings, "0.3  # the lowest box AP")


TASK = DetectionRecords()
