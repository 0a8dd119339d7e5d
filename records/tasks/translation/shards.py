"""Turns sentence pairs into a vocabulary, packed training rows, and sentences to evaluate on."""

import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from tpuline.records import tfrecord
from tpuline.records.prepared_shards import WrittenDataset
from tpuline.records.row_findings import quoted
from tpuline.records.tasks.translation.corpus_files import Corpus, Writer
from tpuline.records.tasks.translation.disk_shuffle import DiskShuffler
from tpuline.records.tasks.translation.index import PairIndexer
from tpuline.records.tasks.translation.pair_tables import languages_in_header
from tpuline.records.tasks.translation.pairs import Pair, read_pairs
from tpuline.records.tasks.translation.text import EOS, PAD, UNKNOWN, VOCABULARY_FILE
from tpuline.specs.dataset import Split
from tpuline.specs.errors import InvalidInputError, first_line
from tpuline.specs.progress import ProgressEvent
from tpuline.specs.tasks.translation import (
    DEFAULT_LENGTH,
    DEFAULT_VOCABULARY,
    CorpusStats,
    TranslationData,
    max_source_length,
)

_MAX_OPEN_ROWS = 10

Row = tuple[list[int], list[int]]
_MAX_PAIRS_FOR_VOCABULARY = 500_000
_PAIRS_PER_BATCH = 10_000
# One side may have this many times the other's tokens, and a few more.
_MAX_LENGTH_RATIO, _LENGTH_SLACK = 3, 6
_MIN_VALIDATION_PAIRS, _MAX_LOST_SHARE = 100, 0.1


class NoPairFitsError(InvalidInputError):
    """Every training pair was left out because of its length."""


def _take_languages_from_header(corpus: Corpus, writer: Writer) -> None:
    if not writer.data.languages and corpus.kind == "table":
        languages = languages_in_header(writer, corpus.files[0])
        writer.data = writer.data.model_copy(update={"languages": languages})


def write_for_evaluation(corpora: dict[Split, Corpus], writer: Writer) -> WrittenDataset:
    """Write every pair as text to the validation split. An export has its own vocabulary."""
    _take_languages_from_header(next(iter(corpora.values())), writer)
    pairs = [pair for corpus in corpora.values() for pair in read_pairs(corpus, writer)]
    writer.findings.require_few_unreadable(len(pairs))
    if not pairs:
        problem = f"{writer.data.source} has no pair of sentences. The findings say why."
        raise InvalidInputError(problem, writer.findings.as_list())
    indexer = PairIndexer()
    for pair in pairs:
        indexer.add(pair, "validation")
    count = writer.write("validation", map(_as_text, pairs))
    sizes = dict.fromkeys(("vocabulary", "length", "rows", "scored_length"), 0)
    stats = CorpusStats(languages=writer.data.languages, bleu=writer.data.bleu, **sizes)
    return WrittenDataset({"validation": count}, indexer.index(), stats, own_split=True)


def _as_text(pair: Pair) -> tfrecord.Features:
    return {"source": pair.source.encode(), "reference": pair.target.encode()}


def write_for_training(corpora: dict[Split, Corpus], writer: Writer) -> WrittenDataset:
    _take_languages_from_header(corpora["train"], writer)  # The other splits follow it.
    data, own_split = writer.data, "validation" in corpora
    length = data.max_length or DEFAULT_LENGTH
    held_out: dict[Split, list[Pair]] = {
        s: list(read_pairs(corpus, writer)) for s, corpus in corpora.items() if s != "train"
    }
    with tempfile.TemporaryDirectory(dir=writer.folder) as scratch:
        shuffler = DiskShuffler(Path(scratch), writer)
        shuffler.fill(read_pairs(corpora["train"], writer))
        writer.findings.require_few_unreadable(shuffler.count + sum(map(len, held_out.values())))
        shuffler.filter_and_split(held_out)
        if writer.tuning:
            held_out = {"validation": shuffler.hold_out_for_tuning()}
        _require_pairs(shuffler.count, len(held_out["validation"]), own_split, writer)
        model = writer.assets.get(VOCABULARY_FILE) or _learn_vocabulary(shuffler, data)
        vocabulary = SentencePieceProcessor(model_proto=model)
        examples: dict[Split, int] = {"train": 0}
        indexer = PairIndexer()

        def packed() -> Iterator[tfrecord.Features]:
            encoded = _training_pairs(shuffler, vocabulary, length, writer, indexer)
            for inputs, targets in pack(encoded, length):
                examples["train"] += inputs.count(EOS)
                yield {"inputs": inputs, "targets": targets}

        rows = writer.write("train", packed(), shuffler.size // 2)
    if not examples["train"]:
        raise NoPairFitsError(
            f"data.max_length: every training pair of {data.source} has more than {length:,} "
            "tokens, or sides of very different lengths. Raise it, or check the alignment.",
            writer.findings.as_list(),
        )
    _add_warnings(writer, shuffler.count, examples["train"], len(held_out["validation"]), own_split)

    longest = {}
    for split in sorted(filter(held_out.get, held_out), reverse=True):
        records, longest[split] = _evaluation_records(held_out[split], vocabulary, length, writer)
        examples[split] = writer.write(split, records)
        for pair in held_out[split]:
            indexer.add(pair, split)
    writer.add_asset(VOCABULARY_FILE, model)
    stats = CorpusStats(
        languages=data.languages,
        vocabulary=vocabulary.vocab_size(),
        length=length,
        rows=rows,
        scored_length=longest["validation"] + -longest["validation"] % 8,
        bleu=data.bleu,
    )
    return WrittenDataset(examples, indexer.index(), stats, own_split)


def _learn_vocabulary(pairs: Iterable[Pair], data: TranslationData) -> bytes:
    """Learn BPE with byte fallback and no normalisation, so that an export can encode alike."""
    sentences = (
        side for pair in itertools.islice(pairs, _MAX_PAIRS_FOR_VOCABULARY) for side in pair[2:]
    )
    model, size = io.BytesIO(), data.vocabulary_size or DEFAULT_VOCABULARY
    try:
        SentencePieceTrainer.train(
            sentence_iterator=sentences,
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            character_coverage=0.9999,
            byte_fallback=True,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNKNOWN,
            bos_id=-1,
            num_threads=4,  # The file records it, and must be the same on every machine.
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = first_line(error).rpartition("] ")[2].partition(". Increase")[0]
        raise InvalidInputError(
            f"data.vocabulary_size: no vocabulary of {size:,} can be learnt from {data.source} "
            f"({cause or 'its lines are too long'}). It needs 259 entries and one for each letter, "
            "and a sentence on each line."
        ) from None
    return model.getvalue()


def _training_pairs(
    shuffler: DiskShuffler,
    vocabulary: SentencePieceProcessor,
    length: int,
    writer: Writer,
    indexer: PairIndexer,
) -> Iterator[Row]:
    stream, done = iter(shuffler), 0
    while pairs := list(itertools.islice(stream, _PAIRS_PER_BATCH)):
        sources = vocabulary.encode([pair.source for pair in pairs], add_eos=True)
        targets = vocabulary.encode([pair.target for pair in pairs], add_eos=True)
        for pair, source, target in zip(pairs, sources, targets, strict=True):
            shorter, longer = sorted((len(source), len(target)))
            if longer > length:
                detail = f"it has {longer:,} tokens, and data.max_length is {length:,}"
                writer.findings.exclude(pair.place, "long_pair", detail)
            elif longer > _MAX_LENGTH_RATIO * shorter + _LENGTH_SLACK or _differ_in_bytes(pair):
                detail = f"{quoted(pair.source)} and {quoted(pair.target)} differ greatly in length"
                writer.findings.exclude(pair.place, "lopsided_pair", detail)
            else:
                indexer.add(pair, "train")
                yield source, target
        done += len(pairs)
        writer.progress(ProgressEvent("packing", done, shuffler.count, "pairs"))


def pack(pairs: Iterable[Row], length: int) -> Iterator[Row]:
    """Fill rows with several pairs each, to cut padding. A pair joins the first row with room."""
    rows: list[Row] = []
    for source, target in pairs:
        for inputs, targets in rows:
            if len(inputs) + len(source) <= length and len(targets) + len(target) <= length:
                inputs += source
                targets += target
                break
        else:
            if len(rows) == _MAX_OPEN_ROWS:
                yield rows.pop(0)
            rows.append((list(source), list(target)))
    yield from rows


def _differ_in_bytes(pair: Pair) -> bool:
    """Compare the sides' bytes too, since a short piece of junk can have many tokens."""
    shorter, longer = sorted(len(side.encode()) for side in (pair.source, pair.target))
    return longer > _MAX_LENGTH_RATIO**2 * shorter + 2 * _LENGTH_SLACK


def _evaluation_records(
    pairs: list[Pair],
    vocabulary: SentencePieceProcessor,
    length: int,
    writer: Writer,
) -> tuple[list[tfrecord.Features], int]:
    """A record for every pair, however long, and the largest token count of a source."""
    records: list[tfrecord.Features] = []
    limit, longest = max_source_length(length), 0
    for pair, ids in zip(pairs, vocabulary.encode([p.source for p in pairs]), strict=True):
        if len(ids) >= limit:
            detail = f"evaluation translates only {limit - 1:,} of its {len(ids):,} tokens"
            writer.findings.warn(pair.place, "long_pair", detail)
        inputs = [*ids[: limit - 1], EOS]
        longest = max(longest, len(inputs))
        records.append({"inputs": inputs, **_as_text(pair)})
    return records, longest


def _require_pairs(train: int, validation: int, own_split: bool, writer: Writer) -> None:
    if not train:
        problem = (
            f"data.source: no pair of {writer.data.source} is left to train on. The findings say "
            "why. Each line needs a sentence that is not in the validation split."
        )
    elif not validation:
        advice = "Give it some" if own_split else "Add pairs, or raise data.validation"
        problem = (
            f"data.validation: with {train:,} pairs for training, there is no pair to evaluate on. "
            f"{advice}."
        )
    else:
        return
    raise InvalidInputError(problem, writer.findings.as_list())


def _add_warnings(
    writer: Writer, readable: int, kept: int, validation: int, own_split: bool
) -> None:
    data = writer.data
    if kept < (1 - _MAX_LOST_SHARE) * readable:
        detail = (
            f"{1 - kept / readable:.0%} of the training pairs are too long or uneven; check that "
            "the lines are aligned, or raise data.max_length"
        )
        writer.findings.warn(data.source, "many_pairs_lost", detail)
    if validation < _MIN_VALIDATION_PAIRS:
        detail = f"{validation:,} sentences are few to evaluate on, so BLEU will vary by chance"
        writer.findings.warn(data.source, "few_to_score", detail)
    if own_split and isinstance(data.validation, float):
        detail = f"has its own validation split, so data.validation ({data.validation}) is not used"
        writer.findings.warn(data.source, "unused_setting", detail)
