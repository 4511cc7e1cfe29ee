"""Which cases are the turns of one conversation, and what a turn knows of those before it."""

from collections import Counter
from collections.abc import Sequence

from agentlens_otel.datasets import Example
from agentlens_otel.model import Conversation, Run
from agentlens_otel.offline.traced import in_memory


def group_turns(examples: Sequence[Example]) -> list[list[int]]:
    """For each conversation, the places of its turns among `examples`, in the order in which they happened.

    Where a case was run several times, each time belongs to another run of the conversation.
    """
    groups: dict[object, list[int]] = {}
    seen = Counter[object]()
    for place, example in enumerate(examples):
        run = example.run
        key: object = place
        if run.session_id:
            # A run from a trace file has no id, and its repetitions are the same object.
            turn = run.service, run.session_id, example.case.id or id(run)
            seen[turn] += 1
            key = run.service, run.session_id, seen[turn]
        groups.setdefault(key, []).append(place)
    for places in groups.values():
        if all(examples[place].run.start_ns is not None for place in places):
            places.sort(key=lambda place: examples[place].run.start_ns or 0)
    return list(groups.values())


def conversation_of(turns: Sequence[Example], limit: int) -> Conversation:
    """Of more turns than the limit, the latest."""
    return Conversation.of([in_memory(turn.run) for turn in turns[-limit:]], partial=len(turns) > limit)


def follows(earlier: Run, later: Run) -> bool:
    """False where the later turn's own history shows that there were other turns between the two."""
    return not earlier.input or _requests(later) <= _requests(earlier) + 1


def _requests(run: Run) -> int:
    return sum(message.role == "user" for message in run.history)
