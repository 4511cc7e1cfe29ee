"""A calibration in plain words: what it comes to, what to do next, and what each figure means."""

from agentlens_otel.trust.agreement import FEWEST_LABELS, FEWEST_OF_EACH, Agreement

FIGURE_NAMES = {
    "accuracy": "accuracy",
    "kappa": "Cohen's kappa",
    "false_pass_rate": "false passes",
    "false_fail_rate": "false fails",
    "consistency": "consistency",
    "spearman": "Spearman",
    "kendall": "Kendall's tau-b",
    "exact": "exact",
    "within_one": "within one",
    "mae": "mean absolute error",
    "bias": "bias",
}
FIGURE_MEANINGS = {
    "accuracy": "How often the judge and people gave the same answer.",
    "kappa": "Agreement beyond what guessing would give: 0 is guessing, 1 is perfect.",
    "false_pass_rate": "Of what people failed, the share that the judge passed.",
    "false_fail_rate": "Of what people passed, the share that the judge failed.",
    "consistency": "How often the judge chose the same answer when the two were swapped.",
    "spearman": "Whether higher grades from people go with higher grades from the judge: 1 is always.",
    "kendall": "Whether the judge puts any two in the same order as people do: 1 is always.",
    "exact": "How often the grade was the same.",
    "within_one": "How often the grade was at most one point off.",
    "mae": "How many points the grade was off, on average.",
    "bias": "How many points kinder than people the judge is, on average. Below 0 it is harsher.",
}
_SHARES = {"accuracy", "false_pass_rate", "false_fail_rate", "consistency", "exact", "within_one"}


def figure_text(name: str, value: float) -> str:
    return f"{value:.1%}" if name in _SHARES else f"{value:.3f}"


def requirement(name: str, agreement: Agreement) -> str:
    """What gating needs of a figure, if anything."""
    if name in agreement.bars:
        return figure_text(name, agreement.bars[name])
    if name not in agreement.limits:
        return ""
    limit = agreement.limits[name]
    return f"at most {limit:.0%}" if name in _SHARES else f"within {limit:g} of 0"


def what_happened(agreement: Agreement, unit: str) -> str:
    n, cells = agreement.n, agreement.details.get("confusion")
    accuracy, bias = agreement.figures.get("accuracy"), agreement.figures.get("bias")
    agreed = round(accuracy.estimate * n) if accuracy else 0
    sentence = f"The judge agreed with people on {agreed:,} of {n:,} {unit}{'s' if n != 1 else ''}"
    if cells and (bad := cells["fp"] + cells["tn"]):
        sentence += f", and let {cells['fp']:,} of {bad:,} bad one{'s' if bad != 1 else ''} through"
    sentence += "."
    if cells and cells["fn"] > cells["fp"]:
        sentence += f" It failed {cells['fn']:,} of {cells['fn'] + cells['tp']:,} good ones."
    if bias and "bias" in agreement.shortfalls:
        sentence += (
            f" Its grades are {abs(bias.estimate):.1f} points too {'kind' if bias.estimate > 0 else 'harsh'}."
        )
    return sentence


def next_step(agreement: Agreement) -> str:
    n, cells = agreement.n, agreement.details.get("confusion")
    if agreement.too_few and (n < FEWEST_LABELS or not cells):
        return f"Label at least {FEWEST_LABELS - n} more."
    if agreement.too_few and cells:
        rarer = "fail" if cells["fp"] + cells["tn"] < FEWEST_OF_EACH else "pass"
        return f"Label more, until at least {FEWEST_OF_EACH} of the labels are a {rarer}."
    if not agreement.ready:
        return "Read the disagreements, note why the judge was wrong, and tune it."
    if agreement.doubts:
        return f"Label about {max(FEWEST_LABELS, round(n / 2, -1)):,.0f} more to be sure."
    return "Label a few more each week, to see that it stays so."
