"""Finding the judge that a command is about, in the store or in the configuration."""

from __future__ import annotations

from collections.abc import Collection

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.review.verdicts import USUAL_PASS_SHARE, Scale
from agentlens_otel.settings import unknown_name
from agentlens_otel.store.cache import JudgeCache
from agentlens_otel.store.database import Database
from agentlens_otel.store.rates import Version, latest_verdict_time, versions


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


def stored_judge(db: Database, name: str | None, version: str | None = None) -> Version:
    """Without `version`, the one that judged the latest live run, or else the newest."""
    judges = [each for each in versions(db) if each.is_judge]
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


def configured_judges(config: Config, db: Database, name: str | None) -> list[Judge]:
    """The one that is named, or all."""
    judges = judges_by_name(config, db)
    return list(judges.values()) if judges and name is None else [configured_judge(config, db, name)]


def configured_judge(config: Config, db: Database, name: str | None) -> Judge:
    judges = judges_by_name(config, db)
    return judges[choose(name, judges, "the configuration")]


def scale_of_judge(judge: Judge) -> Scale | None:
    from agentlens_otel.evaluators.judges.itemised import LLMCriteria
    from agentlens_otel.evaluators.judges.overall import LLMRubric
    from agentlens_otel.evaluators.judges.panel import LLMPanel

    if isinstance(judge, LLMPanel):
        return None if judge.aggregate == "majority" else scale_of_judge(judge.judge)
    if isinstance(judge, LLMCriteria):
        return Scale(judge.scale, judge.min_score or USUAL_PASS_SHARE * judge.scale)
    return Scale(5, judge.min_score) if isinstance(judge, LLMRubric) else None
