"""What the fuzzers share. JSON is parsed by native code, so they build its values and not its bytes."""

import ast
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import atheris

PACKAGE = Path(__file__).resolve().parents[1] / "agentlens_otel"
_ODD_VALUES = (None, True, 0, -1, 2**31, 2**63, -(2**63), 1.5, 1e308, "", " ", "0", "-1", "NaN", "1e999", "²")


def words_in(*paths: str) -> list[str]:
    """The short string constants of these files and folders, which are what their code looks for."""
    files = [file for path in paths for file in PACKAGE.glob(path)]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return sorted(text for text in texts if len(text) < 60 and " " not in text)


class Draw:
    def __init__(self, data: bytes, words: Sequence[str]) -> None:
        self._source = atheris.FuzzedDataProvider(data)
        self._words = words

    def below(self, limit: int) -> int:
        return int(self._source.ConsumeIntInRange(0, limit - 1))

    def one_of(self, options: Sequence[Any]) -> Any:
        return options[self.below(len(options))]

    def word(self) -> str:
        return str(self.one_of(self._words))

    def text(self) -> str:
        return str(self._source.ConsumeUnicodeNoSurrogates(self.below(24)))

    def value(self, depth: int = 4) -> Any:
        kind = self.below(6 if depth else 3)
        if kind < 3:
            return (self.word, self.text, lambda: self.one_of(_ODD_VALUES))[kind]()
        if kind == 3:
            return [self.value(depth - 1) for _ in range(self.below(4))]
        return {self.word(): self.value(depth - 1) for _ in range(self.below(4))}

    def spoilt(self, sound: Any) -> Any:
        """The same document, with a value replaced or a key added here and there."""
        chance = self.below(16)
        if chance == 15:
            return self.value()
        if isinstance(sound, list):
            return [self.spoilt(item) for item in sound]
        if isinstance(sound, dict):
            added = {self.word(): self.value()} if chance > 12 else {}
            return {key: self.spoilt(item) for key, item in sound.items()} | added
        return sound


def fuzz(check: Callable[[bytes], object]) -> None:
    atheris.Setup([sys.argv[0], "-timeout=10", "-len_control=0", "-max_len=1024", *sys.argv[1:]], check)
    atheris.Fuzz()
