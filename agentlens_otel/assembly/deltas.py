"""Long texts kept as their differences from earlier ones. Nothing is lost: each is rebuilt on request."""

from __future__ import annotations

from dataclasses import dataclass

# New bytes, or the start and end of a stretch of the earlier text.
Piece = bytes | tuple[int, int]

_ANCHOR_BYTES = 96
# Each level doubles the number of separate changes that can be told apart.
_DEPTH = 3


@dataclass(slots=True, eq=False, repr=False)
class Delta:
    """A text, as pieces of its own and stretches of its `base`."""

    pieces: list[Piece]
    base: Delta | None = None

    def whole(self) -> bytes:
        size = sum(map(_length, self.pieces))
        text, wanted = bytearray(size), [(0, 0, size)]
        delta: Delta | None = self
        while wanted and delta:
            offset, inherited = 0, []
            for piece in delta.pieces:
                stop = offset + _length(piece)
                for target, start, end in wanted:
                    if start < stop and end > offset:
                        low, high = max(start, offset) - offset, min(end, stop) - offset
                        at = target + low + offset - start
                        if isinstance(piece, bytes):
                            text[at : at + high - low] = piece[low:high]
                        else:
                            inherited.append((at, piece[0] + low, piece[0] + high))
                offset = stop
            wanted, delta = inherited, delta.base
        if wanted:
            raise LookupError("the text that this one repeats is gone")
        return bytes(text)


def new_bytes(pieces: list[Piece]) -> int:
    return sum(len(piece) for piece in pieces if isinstance(piece, bytes))


def difference(old: bytes, new: bytes) -> list[Piece]:
    """The pieces of `new`. Quick, and small where `new` is `old` with a few changes; not the smallest."""
    return _Comparison(old, new).pieces(0, len(old), 0, len(new), _DEPTH)


def _length(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else piece[1] - piece[0]


class _Comparison:
    def __init__(self, old: bytes, new: bytes) -> None:
        self._old, self._new = memoryview(old), new

    def pieces(self, old_start: int, old_end: int, start: int, end: int, depth: int) -> list[Piece]:
        head = self._shared(old_start, start, min(old_end - old_start, end - start), 1)
        old_start, start = old_start + head, start + head
        tail = self._shared(old_end, end, min(old_end - old_start, end - start), -1)
        old_end, end = old_end - tail, end - tail
        middle = (old_start + old_end) // 2
        found = -1
        if depth and old_end - middle >= _ANCHOR_BYTES:
            # Look where it was before, first: messages that are much alike would match too early.
            anchor, before = self._old[middle : middle + _ANCHOR_BYTES], start + middle - old_start
            places = (
                self._new.find(anchor, before, end),
                self._new.rfind(anchor, start, min(end, before + _ANCHOR_BYTES)),
            )
            found = min(places, key=lambda place: (place < 0, abs(place - before)))
        if found < 0:
            between: list[Piece] = [self._new[start:end]]
        else:
            between = self.pieces(old_start, middle, start, found, depth - 1)
            between += self.pieces(middle, old_end, found, end, depth - 1)
        return _joined([(old_start - head, old_start), *between, (old_end, old_end + tail)])

    def _shared(self, old_at: int, at: int, most: int, direction: int) -> int:
        """How many bytes are the same, forwards or backwards from these places."""
        same = 0
        while same < most:
            trial = (same + most + 1) // 2
            low, high = (same, trial) if direction > 0 else (-trial, -same)
            if self._new.startswith(self._old[old_at + low : old_at + high], at + low):
                same = trial
            else:
                most = trial - 1
        return same


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for piece in filter(_length, pieces):
        last = joined[-1] if joined else None
        if isinstance(piece, tuple) and isinstance(last, tuple) and last[1] == piece[0]:
            joined[-1] = (last[0], piece[1])
        else:
            joined.append(piece)
    return joined
