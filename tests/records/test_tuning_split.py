"""A search sees nothing but the training split."""

import corpora
import pytest
from pictures import with_comment, write_classes

from tpuline.records.index.builder import index_scan
from tpuline.records.scan import scan_dataset
from tpuline.specs import DataSpec, InvalidInputError


def keys(task, data, **options):
    index = index_scan(scan_dataset(data, task=task, **options), data)
    return [
        set(index.column("key")[index.in_split(split)].tolist())
        for split in ("train", "validation")
    ]


@pytest.mark.parametrize("task", ["classification", "translation", "recommendation"])
def test_trials_train_and_are_judged_on_parts_of_the_training_split(tmp_path, task):
    if task == "classification":
        photos = write_classes(tmp_path / "photos", {"red": 30, "blue": 30})
        for path in list(photos.glob("red/*")):
            path.with_stem(f"copy-{path.stem}").write_bytes(with_comment(path.read_bytes()))
        data = DataSpec(source=str(photos))
    elif task == "translation":
        source = corpora.write_pairs(tmp_path / "train").parent
        data = DataSpec(source=str(source), languages=["en", "de"], vocabulary_size=400)
    else:
        data = DataSpec(source=str(corpora.write_interactions(tmp_path / "ratings.csv")))
    (train, validation), (fitted, judged) = keys(task, data), keys(task, data, tuning=True)
    assert (fitted | judged <= train, fitted & judged, judged & validation) == (True, set(), set())
    assert 0.03 * len(train) < len(judged) < 0.3 * len(train)


def test_a_group_stays_on_one_side(tmp_path):
    photos = write_classes(tmp_path, {"red": 60, "blue": 60})
    data = DataSpec(source=str(photos), group=r"(\w+/\d)\d?\.jpg")
    examples = scan_dataset(data, task="classification", tuning=True).examples
    groups = [{e.group for e in examples if e.split == split} for split in ("train", "validation")]
    assert all(groups)
    assert not groups[0] & groups[1]


def test_users_with_two_items_leave_nothing_to_judge_on(tmp_path):
    rows = [row for n, row in enumerate(corpora.interactions()) if n % 8 < 2]
    data = DataSpec(source=str(corpora.write_interactions(tmp_path / "ratings.csv", rows)))
    with pytest.raises(InvalidInputError, match="has 3 items, and a search needs that many"):
        scan_dataset(data, task="recommendation", tuning=True)
