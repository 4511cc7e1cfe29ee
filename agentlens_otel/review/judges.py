"""Finding the judge that a command is about, in the store or in the configuration."""

from __future__ import annotations

from collections.abc import Collection

from agentlens_otel.config import Config
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.review.rubrics import record_rubrics
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.categories import classifiers
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version, latest_verdict_time, rating_judges
from agentlens_otel.store.results import StoredRun


def choose(name: str | None, judges: Collection[str], source: str) -> str:
    """The name may be left out where there is only one judge."""
    if not judges:
        raise InputError(f"{source} has no judge yet")
    if name is None:
        if len(judges) > 1:
            raise InputError(f"choose a judge with --evaluator: {', '.join(sorted(judges))}")
        return next(iter(judges))
    if name not in judges:
        raise InputError(f"{source}: {unknown_name('judge', name, judges)}")
    return name


def _no_verdicts(name: str | None) -> InputError:
    return InputError(f"{name} gives categories, and has no pass or fail to label or measure")


def stored_judge(db: Database, name: str | None, version: str | None = None) -> Version:
    """Without `version`, the one that judged the latest live run, or else the newest."""
    judges = rating_judges(db)
    if name not in {each.evaluator for each in judges} and any(name == key[0] for key in classifiers(db)):
        raise _no_verdicts(name)
    name = choose(name, {each.evaluator for each in judges}, "the store")
    known = {each.version: each for each in judges if each.evaluator == name}
    if version is None:
        return max(known.values(), key=lambda each: latest_verdict_time(db, each))
    if version not in known:
        raise InputError(f"{name}: {unknown_name('version', version, known)}")
    return known[version]


def judges_by_name(config: Config, db: Database) -> dict[str, Judge]:
    from agentlens_otel.evaluators import build_evaluators

    return {each.name: each for each in build_evaluators(config, JudgeCache(db)) if isinstance(each, Judge)}


def recorded_judges(config: Config, db: Database) -> dict[str, Judge]:
    """The configuration's judges, once the store has their rubrics and so knows which labels are theirs."""
    judges = judges_by_name(config, db)
    record_rubrics(db, judges.values(), look_again=True)
    return judges


def configured_judges(config: Config, db: Database, name: str | None) -> list[Judge]:
    """The one that is named, or all."""
    judges = recorded_judges(config, db)
    return (
        list(judges.values())
        if judges and name is None
        else [judges[choose(name, judges, "the configuration")]]
    )


def configured_judge(config: Config, db: Database, name: str | None) -> Judge:
    """One that passes or fails runs."""
    judges = recorded_judges(config, db)
    if name in judges and not judges[name].gives_verdicts:
        raise _no_verdicts(name)
    rating = [each.name for each in judges.values() if each.gives_verdicts]
    return judges[choose(name, rating, "the configuration")]


def applies_to_stored(judge: Judge, stored: StoredRun, *, judged_before: bool = False) -> bool:
    """`judged_before` stands in for the attributes of a run that was stored without them."""
    if stored.attributes is None and judged_before and judge.when:
        when = judge.when.model_copy(update={"attributes": {}})
        return when.matches(stored.run, check_failed=stored.kept.check_failed)
    run = stored.run.replace(attributes={**stored.resource, **(stored.attributes or {})})
    try:
        return judge.applies_to(run, check_failed=stored.kept.check_failed)
    except Exception:
        # A user's own condition that raises must not stop the other runs.
        return False


def attributes_caveat(judge: Judge) -> str:
    """A sentence to add where `applies_to_stored` has turned runs down."""
    if judge.when and judge.when.attributes:
        return (
            " `when: attributes` sees only short values, and of a run from before the upgrade only the "
            "resource's."
        )
    return ""
