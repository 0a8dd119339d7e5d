"""Holds out validation examples by their content."""

DEFAULT_SHARE = 0.2


def is_held_out(digest: str, share: float) -> bool:
    """Whether the file with this digest is a validation example.

    Nothing but the file's bytes decides. New data therefore never moves an old example, copies
    stay together, and a champion is not re-scored on what it was trained on. Changing this rule
    would break that for every existing registry.
    """
    return int(digest[:16], 16) < share * 2**64
