"""Which cache a judge uses, and using it so that its failure costs nothing but the saving."""

import logging
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.store.cache import JudgeCache

CacheChoice = JudgeCache | str | os.PathLike[str] | bool | None
T = TypeVar("T")

_ON = ("", "true", "on", "yes", "1")
_OFF = ("off", "false", "none", "no", "0")

logger = logging.getLogger(__name__)
# Judges that name the same file share its connections.
_open: WeakValueDictionary[str, JudgeCache] = WeakValueDictionary()


class CacheAccess:
    """The first choice that is made, opened at first use."""

    def __init__(self, own: CacheChoice, fallback: JudgeCache | str) -> None:
        choices = (own, os.getenv("AGENTLENS_JUDGE_CACHE"), fallback)
        # YAML reads a bare `off` as false and `on` as true.
        choice = next(each for each in choices if each is not None and str(each).lower() not in _ON)
        self._source: JudgeCache | str
        if isinstance(choice, JudgeCache):
            self._source = choice
        else:
            word = str(choice).strip()
            if word.lower() in _OFF:
                self._source = ""
            elif word.lower() in ("memory", ":memory:"):
                self._source = JudgeCache()
            else:
                self._source = word if "://" in word else str(Path(word).expanduser().absolute())
        self._warned = False

    @property
    def identity(self) -> object:
        """Equal for two judges that use one cache, and None when the cache is off."""
        return None if self._source == "" else self._source

    @cached_property
    def _cache(self) -> JudgeCache:
        if isinstance(self._source, JudgeCache):
            return self._source
        cache = _open.get(self._source)
        return _open.setdefault(self._source, JudgeCache(self._source)) if cache is None else cache

    def use(self, action: Callable[[JudgeCache], T]) -> T | None:
        """None when the cache is off or fails."""
        if self.identity is None:
            return None
        try:
            return action(self._cache)
        except (StoreError, InputError) as error:
            if not self._warned:
                logger.warning("Judging without the verdict cache while it fails: %s", error)
            self._warned = True
            return None
