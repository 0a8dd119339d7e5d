"""Turns a table of interactions into each user's history, with the last item held out."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tpuline.records.index.table import SPLIT_NUMBERS, ExampleIndex, text_keys
from tpuline.records.prepared_shards import PreparedTaskData, WrittenDataset
from tpuline.records.shard_writer import ShardWriter
from tpuline.records.sources.listing import Listing, OtherTaskError
from tpuline.records.sources.path_resolver import PathResolver, unwrap_archive
from tpuline.records.sources.tree import File, Folder, walk
from tpuline.records.tasks import ScanContext, Starter
from tpuline.records.tasks.recommendation.histories import (
    DISLIKES_FILE,
    ITEMS_FILE,
    USERS_FILE,
    Histories,
    read_histories,
    read_ids,
)
from tpuline.records.tasks.recommendation.interactions import (
    Interactions,
    find_dislikes,
    read_interactions,
)
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError, join_some
from tpuline.specs.manifests import Records
from tpuline.specs.tasks.recommendation import (
    DEFAULT_EVAL_NEGATIVES,
    InteractionStats,
    RecommendationData,
)
from tpuline.storage.stores import Store

_USUAL_NAME = re.compile(
    r"((ratings?|interactions)\.(csv|tsv|dat|txt|jsonl|parquet)|u\.data)(\.gz)?", re.I
)
_TABLE = re.compile(r".*\.(csv|tsv|dat|jsonl|ndjson|parquet|pq)(\.gz)?", re.IGNORECASE)
# The names of one table's parts differ only in this.
_PART_NUMBER = r"[0-9a-f]{8}[0-9a-f-]*|\d+"
_FEW_ITEMS = 100
_STARTER_SETTINGS = """\
  eval_negatives: 99  # the unseen items that each user's last one is ranked among
model:
  name: ncf
"""
_Writer = ShardWriter[RecommendationData]


class RecommendationRecords(PreparedTaskData[RecommendationData]):
    """Evaluation needs the same records as training: each user's history and last item."""

    init_order, warm_start_assets, can_tune = 3, (USERS_FILE, ITEMS_FILE), True

    def find_files(self, data: RecommendationData, context: ScanContext) -> Listing:
        listing = Listing()
        source = unwrap_archive(
            PathResolver(context.cache, listing).require(data.source, "data.source")
        )
        listing.documents = [source] if isinstance(source, File) else _find_tables(source, listing)
        return listing

    def write(self, listing: Listing, writer: _Writer) -> WrittenDataset:
        # In a function of its own, so that its large arrays are freed before indexing.
        examples, stats = _write_shards(listing.documents, writer)
        records = Records(task=writer.task, key="", examples=examples, shards=tuple(writer.shards))
        return WrittenDataset(examples, _build_index(writer.folder, records), stats)

    def index_records(self, folder: Path, records: Records, store: Store) -> ExampleIndex:
        store.download(folder, [shard.name for shard in records.shards if shard.split != "train"])
        return _build_index(folder, records)

    def recognise(self, data: RecommendationData, context: ScanContext) -> Starter:
        starter = super().recognise(data, context)
        return starter._replace(settings=_STARTER_SETTINGS, gate_min="0.6  # the lowest hit rate")


def _find_tables(folder: Folder, listing: Listing) -> list[File]:
    """The file with a usual name, or else the numbered parts of a table, or the only table."""
    nested = [file for sub in walk(folder) for file in sub.files() if _TABLE.fullmatch(file.name)]
    usual = [file for file in folder.files() if _USUAL_NAME.fullmatch(file.name)]
    direct = [file for file in folder.files() if _TABLE.fullmatch(file.name)]
    parts = nested if len({re.sub(_PART_NUMBER, "", file.name) for file in nested}) == 1 else []
    parts = parts if all(re.search(r"\d", file.name) for file in parts) else []
    tables = usual or parts or direct
    if len(tables) == 1 or (tables and tables is parts):
        for file in (file for file in nested if file not in tables):
            listing.ignore(file.path, "unused_table", f"only {tables[0].name} is read")
        return tables
    has = f"several tables: {join_some(file.name for file in tables)}" if tables else "no table"
    raise OtherTaskError(
        f"data.source: {folder.path} has {has}. Name the one table of interactions."
    )


def _write_shards(
    files: Sequence[File], writer: _Writer
) -> tuple[dict[Split, int], InteractionStats]:
    data, rows = writer.data, read_interactions(files, writer)
    order = _in_time_order(rows, writer)
    is_dislike = find_dislikes(rows.ratings[order], writer)
    order, dislikes = _without_inactive_users(rows, order[~is_dislike], writer), order[is_dislike]
    if writer.tuning:
        order = _without_last_items(rows.users[order], order, data.source)
    users, user_ids = _renumbered(rows.users[order], rows.user_ids)
    items, item_ids = _renumbered(rows.items[order], rows.item_ids)
    ends = np.cumsum(np.bincount(users)) - 1
    _add_warnings(rows.times[order[ends]] == rows.times[order[ends - 1]], len(item_ids), writer)

    keys = np.delete(users.astype(np.int64) * len(item_ids) + items, ends)
    keys.sort()
    starts = np.concatenate([[0], ends - np.arange(len(ends))])
    histories = Histories(np.arange(len(ends)), starts, keys % len(item_ids), items[ends])
    writer.write("train", histories.records("train"), 4 * len(keys))
    writer.write("validation", histories.records("validation"), 4 * len(keys))
    for name, ids in ((USERS_FILE, user_ids), (ITEMS_FILE, item_ids)):
        writer.add_asset(name, "".join(f"{id_}\n" for id_ in ids).encode())
    if len(dislikes):
        numbers = _positions(rows.user_ids, user_ids), _positions(rows.item_ids, item_ids)
        pairs = np.stack([numbers[0][rows.users[dislikes]], numbers[1][rows.items[dislikes]]], 1)
        writer.add_asset(DISLIKES_FILE, pairs[(pairs >= 0).all(axis=1)].astype("<i4").tobytes())
    stats = InteractionStats(
        users=len(user_ids),
        items=len(item_ids),
        eval_negatives=data.eval_negatives or DEFAULT_EVAL_NEGATIVES,
        seed=data.seed,
    )
    return {"train": len(keys), "validation": len(user_ids)}, stats


def _in_time_order(rows: Interactions, writer: _Writer) -> np.ndarray:
    """Row numbers by user, time and file order. Of a repeated user and item, only the last row."""
    order = np.lexsort((rows.times, rows.users))
    pairs = rows.users[order].astype(np.int64) * len(rows.item_ids) + rows.items[order]
    by_pair = np.argsort(pairs, kind="stable")
    pairs = pairs[by_pair]
    earlier = by_pair[:-1][pairs[:-1] == pairs[1:]]
    if len(earlier):
        user, item = rows.users[order[earlier[0]]], rows.items[order[earlier[0]]]
        detail = (
            f"{len(earlier):,} rows repeat a pair, such as user {rows.user_ids[user]} with item "
            f"{rows.item_ids[item]}; each pair counts once, at its latest time"
        )
        writer.findings.warn(writer.data.source, "repeated_interactions", detail)
    return np.delete(order, earlier)


def _without_inactive_users(rows: Interactions, order: np.ndarray, writer: _Writer) -> np.ndarray:
    minimum, users = writer.data.min_interactions or 2, rows.users[order]
    counts = np.bincount(users)
    if counts.max() < minimum:
        raise InvalidInputError(
            f"data.min_interactions: no user of {writer.data.source} has {minimum:,} different "
            f"items; the most is {counts.max():,}. Lower it to 2 or more, or check "
            "data.columns.user.",
            writer.findings.as_list(),
        )
    for user in np.flatnonzero((counts > 0) & (counts < minimum)):
        detail = f"user {rows.user_ids[user]} has {counts[user]:,} of the {minimum:,} items needed"
        writer.findings.exclude(writer.data.source, "few_interactions", detail)
    kept: np.ndarray = order[(counts >= minimum)[users]]
    return kept


def _without_last_items(users: np.ndarray, order: np.ndarray, source: str) -> np.ndarray:
    """For a search: drop the items that the gate is evaluated on, so that the ones before are."""
    counts = np.bincount(users)
    kept = (counts > 2)[users] & np.r_[users[1:] == users[:-1], False]
    if not kept.any():
        raise InvalidInputError(
            f"data.source: no user of {source} has 3 items, and a search needs that many: it holds "
            "out the last but one. Add interactions."
        )
    remaining: np.ndarray = order[kept]
    return remaining


def _renumbered(numbers: np.ndarray, ids: list[str]) -> tuple[np.ndarray, list[str]]:
    """Drop the `ids` that no row uses, and close the gaps in the numbers."""
    used = np.bincount(numbers) > 0
    return (np.cumsum(used, dtype=np.int32) - 1)[numbers], [ids[n] for n in np.flatnonzero(used)]


def _positions(ids: list[str], kept: list[str]) -> np.ndarray:
    """The position of each of `ids` in `kept`, or -1."""
    positions = {name: n for n, name in enumerate(kept)}
    return np.array([positions.get(name, -1) for name in ids], np.int32)


def _add_warnings(tied: np.ndarray, items: int, writer: _Writer) -> None:
    source = writer.data.source
    if tied.any():
        detail = (
            f"for {tied.sum():,} of {len(tied):,} users the latest time is shared by several items"
            "; the one further down in the file is held out"
        )
        writer.findings.warn(source, "tied_times", detail)
    if items < _FEW_ITEMS:
        detail = f"with {items:,} items, even a random ranking often has a hit in its top ten"
        writer.findings.warn(source, "few_items", detail)


TASK = RecommendationRecords()


def _build_index(folder: Path, records: Records) -> ExampleIndex:
    """Build the index from the validation records, which hold the training items too."""
    histories = read_histories(folder, records, "validation")
    user_ids, item_ids = read_ids(folder / USERS_FILE), read_ids(folder / ITEMS_FILE)
    names = [f"user {user}" for user in user_ids]
    users = np.concatenate([histories.users[histories.user_indices()], histories.users])
    keys = text_keys(names)[users]
    keys ^= text_keys(f"item {item}" for item in item_ids)[np.r_[histories.items, histories.last]]
    splits = np.full(len(keys), SPLIT_NUMBERS["train"], np.uint8)
    splits[len(histories.items) :] = SPLIT_NUMBERS["validation"]
    columns = {"key": keys, "split": splits, "name": pa.DictionaryArray.from_arrays(users, names)}
    totals = {"users": len(user_ids), "items": len(item_ids)}
    return ExampleIndex.build("recommendation", [pa.table(columns)], totals=totals)
