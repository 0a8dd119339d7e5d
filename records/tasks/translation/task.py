"""Finds a corpus of sentence pairs, and writes its shards."""

import dataclasses
from pathlib import Path

from tpuline.records.index.table import ExampleIndex
from tpuline.records.prepared_shards import PreparedTaskData, WrittenDataset
from tpuline.records.shard_reader import shard_by_shard
from tpuline.records.shard_writer import ShardWriter
from tpuline.records.sources.listing import Listing
from tpuline.records.tasks import OWN_SPLIT_COMMENT, ScanContext, Starter, yaml_scalar
from tpuline.records.tasks.translation.corpus_files import Corpus, LanguagesUnsetError, find_corpora
from tpuline.records.tasks.translation.index import index_stored_pairs
from tpuline.records.tasks.translation.shards import (
    NoPairFitsError,
    write_for_evaluation,
    write_for_training,
)
from tpuline.records.tasks.translation.text import VOCABULARY_FILE
from tpuline.specs.dataset import Split
from tpuline.specs.manifests import Records
from tpuline.specs.tasks.translation import DEFAULT_LENGTH, CorpusStats, TranslationData
from tpuline.storage.stores import Store

_MODEL_SETTINGS = """\
model:
  name: transformer-small  # or gnmt-small; transformer-base, -big and gnmt are for a TPU
"""
_SPLIT_COMMENT = "  # validation: val  # else some pairs are held out\n"


@dataclasses.dataclass
class _CorpusListing(Listing):
    corpora: dict[Split, Corpus] = dataclasses.field(default_factory=dict)


class TranslationRecords(PreparedTaskData[TranslationData]):
    init_order, label_name = 4, "translation"  # Last, since any table of text could be sentences.
    warm_start_assets, reuses_assets, can_tune = (VOCABULARY_FILE,), True, True

    def find_files(self, data: TranslationData, context: ScanContext) -> Listing:
        listing, needs_training = _CorpusListing(), not context.evaluation_only
        listing.corpora = find_corpora(data, context.cache, listing, needs_training)
        return listing

    def write(self, listing: Listing, writer: ShardWriter[TranslationData]) -> WrittenDataset:
        assert isinstance(listing, _CorpusListing)
        write = write_for_evaluation if writer.evaluation_only else write_for_training
        return write(listing.corpora, writer)

    def index_records(self, folder: Path, records: Records, store: Store) -> ExampleIndex:
        store.download(folder, [shard.name for shard in records.shards if shard.split == "asset"])
        return index_stored_pairs(folder, shard_by_shard(folder, records, store))

    def recognise(self, data: TranslationData, context: ScanContext) -> Starter:
        """Guesses the languages, and doubles `max_length` until few pairs are too long."""
        length = data.max_length or DEFAULT_LENGTH
        longer = data.model_copy(update={"max_length": 2 * length})
        try:
            scan = self.scan(data, context)
        except LanguagesUnsetError as error:
            values = data.model_dump() | {"languages": error.guess}
            return self.recognise(type(data)(**values), context)
        except NoPairFitsError:
            if length >= DEFAULT_LENGTH:
                raise
            return self.recognise(longer, context)
        stats = scan.inventory.stats_as(CorpusStats)
        many_lost = any(finding.kind == "many_pairs_lost" for finding in scan.inventory.findings)
        if many_lost and length < DEFAULT_LENGTH:
            return self.recognise(longer, context)
        settings = OWN_SPLIT_COMMENT if scan.own_split else _SPLIT_COMMENT
        if stats.languages:
            names = ", ".join(map(yaml_scalar, stats.languages))
            settings = f"  languages: [{names}]  # source and target; swap to reverse\n{settings}"
        settings += f"  max_length: {stats.length}  # tokens; longer training pairs are left out\n"
        summary = scan.inventory.summary()
        return Starter(scan, summary, settings + _MODEL_SETTINGS, "20  # the lowest BLEU")


TASK = TranslationRecords()
