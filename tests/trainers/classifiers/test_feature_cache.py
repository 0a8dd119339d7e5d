import numpy as np
import pytest
from projects import flip_a_bit

from tpuline.trainers.classifiers import feature_cache
from tpuline.trainers.classifiers.feature_cache import cached_features


def look_up(folder, keys, stop_after=None):
    """The features of an image are its key, twice. Returns the keys that had to be computed."""
    keys, computed = np.array(keys), []

    def compute(positions):
        for key in keys[positions]:
            if len(computed) == stop_after:
                raise KeyboardInterrupt
            computed.append(key)
            yield np.full((1, 2), key)

    features = cached_features(folder and str(folder), keys, 2, compute)
    assert features.tolist() == [[key, key] for key in keys]
    return computed


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_each_image_is_computed_once(where, tmp_path, bucket):
    folder = tmp_path if where == "disk" else "gs://data/cache/features/key"
    assert look_up(folder, [5, -3, 5, 9]) == [5, -3, 9]
    assert look_up(folder, [9, 7, 5]) == [7]
    assert look_up(folder, [7, -3]) == []


def test_without_a_folder_nothing_is_kept():
    assert look_up(None, [1, 2]) == look_up(None, [1, 2]) == [1, 2]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_file_is_made_again(damage, tmp_path):
    look_up(tmp_path, range(500))
    damage(next(tmp_path.glob("*.npz")))
    assert len(look_up(tmp_path, range(500))) == 500
    assert look_up(tmp_path, range(500)) == []


def test_an_interrupted_pass_keeps_its_work(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "_SAVE_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        look_up(tmp_path, [4, 3, 2, 1], stop_after=3)
    assert look_up(tmp_path, [4, 3, 2, 1]) == [1]
