"""Changes to boxes, sentences and interactions."""

import json

import corpora
import numpy as np
import pytest
import scenes
from indexes import counts, index_of

from tpuline.records.index.diff import diff_indexes


def each_object(change):
    def apply(document):
        for entry in document["annotations"]:
            del entry["segmentation"]
            change(entry)
        document["annotations"] = [entry for entry in document["annotations"] if entry]

    return apply


def nudge(entry):
    entry["bbox"][0] += 1


def shrink(entry):
    entry["bbox"][2:] = 9, 9


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        (nudge, (0, 0, 0), None),
        (shrink, (0, 0, 60), "20 of 23 objects of 'red' were relabelled, most drawn elsewhere"),
        (lambda e: e["category_id"] == 3 and e.clear(), (0, 20, 0), "the class 'green' had 23"),
        (lambda e: e["image_id"] % 2 and e.clear(), (0, 30, 0), "shrank from 70 to 40 objects"),
        (
            lambda e: e["category_id"] == 3 and e["image_id"] > 8 and e.update(category_id=17),
            (0, 0, 14),
            "14 of 23 objects of 'green' were relabelled, most as 'blue'",
        ),
    ],
)
def test_boxes(tmp_path, change, expected, words):
    splits = {"train": range(30), "val": range(31, 36)}
    before = index_of(scenes.write_coco(tmp_path, None, splits), "detection")
    after = index_of(scenes.write_coco(tmp_path, each_object(change), splits), "detection")
    changes = diff_indexes(before, after, 1).changes
    assert counts(changes) == expected
    assert words in changes.alarms[0] if words else changes.alarms == ()


def test_a_renamed_category_is_the_same_class(tmp_path):
    before = index_of(scenes.write_coco(tmp_path), "detection")
    for path in tmp_path.glob("annotations/*"):
        path.write_text(json.dumps(json.loads(path.read_text())).replace('"red"', '"rot"'))
    changes = diff_indexes(before, index_of(tmp_path, "detection"), 1).changes
    assert (changes.renamed, counts(changes), changes.alarms) == ({"red": "rot"}, (0, 0, 0), ())


def test_sentences(tmp_path):
    def diff(pairs, **settings):
        after = index_of(corpora.write_pairs(tmp_path / "train", pairs), "translation", **settings)
        return diff_indexes(before, after, 1)

    pairs = corpora.pairs()
    before = index_of(corpora.write_pairs(tmp_path / "train", pairs), "translation")
    grown = diff(corpora.pairs(300)).changes
    assert (counts(grown), grown.alarms) == ((60, 0, 0), ())
    assert "shrank from 240 to 120 sentences" in diff(pairs[::2]).changes.alarms[0]
    slipped = [(source, pairs[n - (n >= 100)][1]) for n, (source, _) in enumerate(pairs)]
    [alarm] = diff(slipped).changes.alarms
    assert alarm.startswith("140 of 240 sentences have another translation (such as train.en:")
    trained_on = diff(pairs, validation=0.5).trained_on
    assert (~trained_on).sum() == before.in_split("validation").sum() < len(trained_on) / 2


def test_interactions(tmp_path):
    def diff(rows):
        after = index_of(corpora.write_interactions(tmp_path / "a.csv", rows), "recommendation")
        return after, *diff_indexes(before, after, 1)

    rows = corpora.interactions()
    before = index_of(corpora.write_interactions(tmp_path / "a.csv", rows), "recommendation")
    again = [(user, item, 2_000_000_000) for user, item, _ in rows[:80:8]]
    after, changes, trained_on, _ = diff([*rows, *again, ("u20", "i0", 2_000_000_000)][::-1])
    names = after.names(np.flatnonzero(after.in_split("validation"))[trained_on])
    assert (sorted(names), counts(changes)) == ([f"user u{n}" for n in range(10)], (1, 0, 0))
    assert "shrank from 384 to 192 interactions" in diff(rows[:192])[1].alarms[0]
    few_users = [(f"u{int(user[1:]) % 24 // 12 * 100}", *rest) for user, *rest in rows]
    assert "shrank from" in diff(few_users)[1].alarms[0]
