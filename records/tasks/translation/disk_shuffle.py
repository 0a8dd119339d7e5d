"""Shuffles training pairs on disk, drops duplicates and leaks, and holds some out."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import xxhash

from tpuline.records.images.splits import is_held_out, tuning_digest
from tpuline.records.row_findings import quoted
from tpuline.records.tasks.translation.corpus_files import Writer
from tpuline.records.tasks.translation.pairs import Pair
from tpuline.specs.dataset import Split
from tpuline.specs.progress import ProgressEvent
from tpuline.storage.digests import digest_bytes

_BUCKETS = 64
_VALIDATION_SHARE, _MAX_HELD_OUT = 0.1, 3000
_PROGRESS_EVERY = 20_000


class DiskShuffler:
    """Spreads pairs over files by a seeded hash, so that only one file at a time is in memory."""

    def __init__(self, folder: Path, writer: Writer) -> None:
        self._buckets = [folder / str(n) for n in range(_BUCKETS)]
        self._writer = writer
        self._paths: dict[str, int] = {}
        self.count = 0

    @property
    def size(self) -> int:
        return sum(bucket.stat().st_size for bucket in self._buckets)

    def fill(self, pairs: Iterable[Pair]) -> None:
        with ExitStack() as stack:
            files = [stack.enter_context(bucket.open("wb")) for bucket in self._buckets]
            for self.count, pair in enumerate(pairs, 1):
                files[self._hash(pair) % _BUCKETS].write(self._encode(pair))
                if self.count % _PROGRESS_EVERY == 0:
                    self._writer.progress(ProgressEvent("reading", self.count, 0, "pairs"))

    def filter_and_split(self, held_out: dict[Split, list[Pair]]) -> None:
        """Drop duplicates and leaks. If `held_out` has no validation split, add one to it."""
        findings, share = self._writer.findings, 0.0
        if "validation" not in held_out:
            configured = self._writer.data.validation
            default = min(_VALIDATION_SHARE, _MAX_HELD_OUT / max(1, self.count))
            share = configured if isinstance(configured, float) else default
            held_out["validation"] = []
        evaluated = {_split_key(pair): pair for pairs in held_out.values() for pair in pairs}
        done, total, self.count = 0, self.count, 0
        for bucket in self._buckets:
            first_copies: dict[tuple[str, str], Pair] = {}
            kept = []
            for pair in sorted(self._read(bucket), key=self._hash):
                done += 1
                if (first := first_copies.setdefault((pair.source, pair.target), pair)) is not pair:
                    findings.exclude(pair.place, "duplicate_pair", f"it repeats {first.place}")
                elif leaked := evaluated.get(key := _split_key(pair)):
                    detail = f"{quoted(pair.source)} is also evaluated on, in {leaked.place}"
                    findings.exclude(pair.place, "leaked_pair", detail)
                elif is_held_out(key, share):
                    held_out["validation"].append(pair)
                else:
                    kept.append(self._encode(pair))
            bucket.write_bytes(b"".join(kept))
            self.count += len(kept)
            self._writer.progress(ProgressEvent("sorting", done, total, "pairs"))

    def hold_out_for_tuning(self) -> list[Pair]:
        """Take a share of the pairs out of training, and return them."""
        share, held_out = min(_VALIDATION_SHARE, _MAX_HELD_OUT / max(1, self.count)), []
        for bucket in self._buckets:
            kept = []
            for pair in self._read(bucket):
                if is_held_out(tuning_digest(_split_key(pair)), share):
                    held_out.append(pair)
                else:
                    kept.append(self._encode(pair))
            bucket.write_bytes(b"".join(kept))
        self.count -= len(held_out)
        return held_out

    def __iter__(self) -> Iterator[Pair]:
        for bucket in self._buckets:
            yield from self._read(bucket)

    def _hash(self, pair: Pair) -> int:
        text = f"{pair.source}\t{pair.target}"
        return xxhash.xxh3_64_intdigest(text.encode(), self._writer.data.seed)

    def _encode(self, pair: Pair) -> bytes:
        path = self._paths.setdefault(pair.path, len(self._paths))
        return f"{path}\t{pair.line}\t{pair.source}\t{pair.target}\n".encode()

    def _read(self, bucket: Path) -> Iterator[Pair]:
        paths = list(self._paths)
        with bucket.open("rb") as file:
            for line in file:
                path, number, source, target = line[:-1].decode().split("\t")
                yield Pair(paths[int(path)], int(number), source, target)


def _split_key(pair: Pair) -> str:
    """A hash of the source only, so that all its translations go to the same split."""
    return digest_bytes(pair.source.casefold().encode())
