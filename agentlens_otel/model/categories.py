"""What may be a category. One becomes a row of sums and a metric's label, so both are bounded."""

from agentlens_otel.text import storable

# For one version of an evaluator. Any further ones are counted together, as `FURTHER_CATEGORIES`.
MOST_CATEGORIES = 100
FURTHER_CATEGORIES = "__other__"
_LONGEST_NAME = 100


def category_name(text: str) -> str:
    """Raises ValueError for a text that is no name."""
    name = storable(text.strip())
    if not 0 < len(name) <= _LONGEST_NAME or "\n" in name:
        raise ValueError(f"a category is a name of 1 to {_LONGEST_NAME} characters, on one line")
    return name
