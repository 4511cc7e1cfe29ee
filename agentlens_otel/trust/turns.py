"""How much one turn of a conversation counts as evidence, given that its turns tend to fail together."""

from collections import OrderedDict

# A longer conversation counts as several, so that one id on all runs cannot make an alarm deaf.
_LONGEST = 20
_REMEMBERED = 50_000
# The usual length is that of about this many recent turns.
_MEMORY = 2000


class TurnShares:
    """Gives each turn a share, so that a conversation of the usual length counts as about one run.

    That is right even if all its turns pass or fail together. The usual length is that of the conversation
    which a turn picked at random is in, and equals the mean of 2k - 1 over turns, where k is a turn's place.
    """

    def __init__(self) -> None:
        self._places: OrderedDict[int, int] = OrderedDict()
        self._lengths: dict[object, tuple[int, float]] = {}

    def next(self, stream: object, conversation: str | None, processes: int = 1) -> float:
        """A `stream` is the runs that one alarm sees. A run with no conversation is one by itself.

        For each earlier turn that this process has seen, every other is taken to have seen one too.
        """
        place = 1
        if conversation:
            key = hash((stream, conversation))
            place = self._places[key] = self._places.pop(key, 0) % _LONGEST + 1
            if len(self._places) > _REMEMBERED:
                self._places.popitem(last=False)
        elif stream not in self._lengths:
            return 1.0
        if len(self._lengths) > _REMEMBERED:
            self._lengths.clear()
        turns, usual = self._lengths.get(stream, (0, 1.0))
        turns = min(turns + 1, _MEMORY)
        usual += (2 * place - 1 - usual) / turns
        self._lengths[stream] = turns, usual
        # The later turns of an unusually long one count for less still.
        return 1 / (1 + processes * (max(usual, 2 * place - 1) - 1))
