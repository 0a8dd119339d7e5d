"""What a cleaning of the output is told to keep, and what it reports."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from tpuline.specs.automation import KeepSpec
from tpuline.specs.data import DATA_KEYS
from tpuline.specs.fields import FrozenModel
from tpuline.specs.run import RunSpec

# By the kind of item: the word for one, and that for several.
_NAMES = {
    "records": ("folder of records", "folders of records"),
    "cache": ("cache entry", "cache entries"),
    "search": ("search", "searches"),
}


class Retention(FrozenModel):
    keep: KeepSpec
    max_side: int | None = None
    inputs: tuple[str, ...] = ()
    """The files and folders that the spec reads. They stay even if they lie in the output."""

    @classmethod
    def of(cls, spec: RunSpec) -> Self:
        values = [*(getattr(spec.data, key) for key in DATA_KEYS), spec.model.weights]
        inputs = tuple(value for value in values if isinstance(value, str))
        return cls(keep=spec.keep or KeepSpec(), max_side=spec.data.max_side, inputs=inputs)


class Cleaning(FrozenModel):
    """What `tpuline clean --json` prints."""

    dry_run: bool
    """True if `removed` only lists what would be removed."""
    bytes: int
    removed: tuple[str, ...]
    sizes: tuple[int, ...]
    """The bytes that each of `removed` frees."""
    summary: str

    @classmethod
    def of(cls, items: Sequence[tuple[str, str, int]], dry_run: bool) -> Self:
        """`items` has the kind, the address and the size of each."""
        kinds, addresses, sizes = zip(*items, strict=True) if items else ((), (), ())
        counts = ", ".join(
            f"{count:,} {_NAMES.get(kind, (kind, f'{kind}s'))[count > 1]}"
            for kind, count in Counter(kinds).items()
        )
        verb = "Would remove" if dry_run else "Removed"
        summary = f"{verb} {counts}: {sum(sizes) / 1e6:,.1f} MB." if items else "Nothing to remove."
        return cls(
            dry_run=dry_run, bytes=sum(sizes), removed=addresses, sizes=sizes, summary=summary
        )
