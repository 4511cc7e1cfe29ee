"""How well a model names and sorts problems, on 100 reasons of five known kinds.

    python benchmarks/problem_sorting.py FOLDER

It writes the next prompts to FOLDER as NAME.txt. Put a model's reply to each in NAME.json, and run it again.
"""

import random
import sys
from collections import Counter
from pathlib import Path

from scipy.optimize import linear_sum_assignment

from agentlens_otel.evaluators.problem_questions import naming_question, sorting_question

# As the live pipeline asks.
SAMPLE, AT_ONCE = 60, 20


def planted():
    reasons, kind = [], None
    for line in Path(__file__).with_name("problem_reasons.txt").read_text().splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif line and kind:
            reasons.append((line, kind))
    random.Random(0).shuffle(reasons)
    return zip(*reasons, strict=True)


def answers(folder, questions):
    for name, question in questions.items():
        (folder / f"{name}.txt").write_text(question.render(100_000)[0].content)
    if waiting := [name for name in questions if not (folder / f"{name}.json").exists()]:
        sys.exit(f"Waiting for replies to: {', '.join(waiting)}")
    return [each.form.read((folder / f"{name}.json").read_text()).value for name, each in questions.items()]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    reasons, kinds = planted()
    [problems] = answers(folder, {"name": naming_question([], reasons[:SAMPLE], [])})
    batches = {
        f"sort-{start}": sorting_question(problems, reasons[start : start + AT_ONCE], [])
        for start in range(0, len(reasons), AT_ONCE)
    }
    places = [place for batch in answers(folder, batches) for place in batch]

    # Each kind gets one problem, so both splitting a kind and merging two count as mistakes.
    counts, names = Counter(zip(kinds, places, strict=True)), sorted(set(kinds))
    table = [[counts[kind, place] for place in range(len(problems))] for kind in names]
    pairs = list(zip(*linear_sum_assignment(table, maximize=True), strict=True))
    for row, place in pairs:
        print(f"{names[row]}: {table[row][place]} of {kinds.count(names[row])} in {problems[place].name!r}")
    right = sum(table[row][place] for row, place in pairs)
    print(f"{right} of {len(reasons)} in the right one of {len(problems)} problems")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
