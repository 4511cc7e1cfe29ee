"""Putting each event in the outbox once for a destination, within its cap."""

from collections import Counter
from collections.abc import Callable, Sequence

from agentlens_otel.config.notify import EVENT_KINDS
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.notifications import AppriseSender, Message
from agentlens_otel.live.notifying.digest import digests
from agentlens_otel.live.notifying.events import Event, Events, News, event_key
from agentlens_otel.live.policy import Policy
from agentlens_otel.store.notifications import Notifications
from agentlens_otel.store.outbox import Outbox
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import HOUR

_FINDERS = {
    "alarm": Events.alarms,
    "stalled": Events.stalls,
    "budget": Events.budget,
    "digest": digests,
    "problem": Events.problems,
}
_NOUNS = {
    "alarm": "raised alarms",
    "stalled": "stalls of judging or export",
    "budget": "spent budgets",
    "digest": "digests",
    "problem": "new or returning problems",
}
_SUMMARY = "summary"


def message_of(news: News, pages_url: str | None, now: float) -> Message:
    pointer = f"{pages_url}{news.page}" if pages_url else f"See: agentlens-otel {news.command}"
    return Message(f"agentlens: {news.title}", f"{news.text}\n{pointer}", news.level, now)


class Teller:
    """Decides what one destination is told. Any number of processes may do so at once."""

    def __init__(
        self, sender: AppriseSender, store: Store, monitor: Monitor, clock: Callable[[], float]
    ) -> None:
        self.sender = sender
        # A destination's name says where it leads, so every process that has it may send.
        self.outbox = Outbox(store.db)
        self._store = store
        self._monitor = monitor
        self._clock = clock
        self._history = Notifications(store.db, sender.name)
        self._made = clock()
        self._started: float | None = None

    def tell(self, policy: Policy, pages_url: str | None) -> None:
        now, settings, history = self._clock(), self.sender.settings, self._history
        if self._started is None:
            self._started = history.started(self._made)
        self._end_stalls(now)
        events = Events(self._store, policy, self._monitor, self.sender.name, settings, self._started, now)
        found = [one for kind in EVENT_KINDS if kind in settings.events for one in _FINDERS[kind](events)]
        # Looking first, and wording the news first, keeps off the write lock.
        untold = [(one, one.news()) for one in self._untold(found)]
        if not (untold or self._held_to_sum_up(now)):
            return
        with self._store.db.transaction():
            history.lock()
            still = {one.key for one in self._untold([one for one, _ in untold])}
            sent, held = history.count("sent", now - HOUR).total(), 0
            if counts := self._held_to_sum_up(now):
                history.sum_up_held()
                self._put(event_key(_SUMMARY, now), _SUMMARY, self._summary(counts), pages_url, now)
                sent += 1
            for one, news in (each for each in untold if each[0].key in still):
                room = self._cap(one.kind) - sent
                if room == 1:
                    news = news._replace(text=f"{news.text} More like it are held back for up to an hour.")
                if room > 0:
                    self._put(one.key, one.kind, news, pages_url, now)
                else:
                    history.add(one.key, one.kind, now, "held")
                sent, held = sent + (room > 0), held + (room <= 0)
        if held:
            self._monitor.notice(
                f"{self.sender.name}.cap",
                f"messages for {self.sender.name} are held back by its `per_hour` ({settings.per_hour})",
            )

    def _untold(self, events: Sequence[Event]) -> list[Event]:
        told = self._history.times([one.key for one in events])
        return [one for one in events if one.key not in told]

    def _cap(self, kind: str) -> int:
        """A flood of problems must leave room for an alarm."""
        cap = self.sender.settings.per_hour
        return cap - (cap + 2) // 4 if kind in ("problem", _SUMMARY) else cap

    def _held_to_sum_up(self, now: float) -> Counter[str]:
        held = self._history.count("held")
        sent = self._history.count("sent", now - HOUR) if held else Counter()
        return held if not sent[_SUMMARY] and sent.total() < self._cap(_SUMMARY) else Counter()

    def _summary(self, counts: Counter[str]) -> News:
        kinds = ", ".join(f"{noun} ({counts[kind]:,})" for kind, noun in _NOUNS.items() if counts[kind])
        text = f"Held back to keep to {self.sender.settings.per_hour} messages an hour: {kinds}."
        page, command = ("/problems", "problems") if counts.keys() == {"problem"} else ("/", "report")
        return News("Messages were held back", text, page, command)

    def _put(self, key: str, kind: str, news: News, pages_url: str | None, now: float) -> None:
        self._history.add(key, kind, now, "sent")
        body = message_of(news, pages_url, now).to_bytes()
        # As acknowledged, it is not dropped to make room for telemetry.
        self.outbox.put(self.sender.name, [(news.trace_id, body)], now, acknowledged=True)

    def _end_stalls(self, now: float) -> None:
        """Work that has gone on can stall anew. Work that comes and goes is told of once an hour."""
        worked = {event_key(*work): at for work, at in self._monitor.last_successes().items()}
        for key, told_at in self._history.times([*worked]).items():
            if told_at < worked[key] and now - told_at > HOUR:
                self._history.remove(key, told_at)
