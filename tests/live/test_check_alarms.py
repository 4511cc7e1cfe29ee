"""Checks have alarms, with no model, and the turns of one conversation do not count as many runs."""

from tests.support.judged_store import cli, cli_json
from tests.support.live import BAD, GOOD, judge, runs, turn, write_config
from tests.support.serve import Serve

DAY = 86400
CHECK = {"evaluators": ["no_error"], "alarm": {"floor": {"no_error": 0.9}}}


def take(serve, spans):
    serve.send(spans)
    serve.settle()
    serve.upkeep()
    return {each["evaluator"]: each for each in cli_json("alarm")}


def test_a_check_raises_its_alarm_below_its_floor(backend):
    with Serve(CHECK | {"export": {"endpoint": backend.url}}) as serve:
        assert take(serve, runs(40, GOOD) + runs(1, BAD, error="x"))["no_error"]["state"] == "watching"
        assert take(serve, runs(15, BAD, error="x"))["no_error"]["state"] == "raised"
        serve.finish()

    assert len([each for each in backend.events() if "agentlens.alarm.floor" in each.attributes]) == 1
    assert "no_error: Alarm for shop: RAISED" in cli("report").stdout
    assert len(cli_json("alarm", "ack", "--evaluator", "no_error")) == 1


def test_a_single_number_is_not_a_checks_floor_so_it_learns_one():
    with Serve(CHECK | {"alarm": {"floor": 0.5}}) as serve:
        assert take(serve, runs(120, GOOD))["no_error"]["state"] == "warming_up"
        serve.clock.advance(7 * DAY + 3600)
        alarm = take(serve, runs(10, BAD, error="x"))["no_error"]

    assert (alarm["state"], round(alarm["floor"], 2)) == ("raised", 0.94)


def test_the_alarms_of_checks_can_be_turned_off():
    with Serve(CHECK | {"alarm": {"checks": False}}) as serve:
        assert take(serve, runs(3, BAD, error="x")) == {}


def test_a_floor_for_a_mistyped_name_is_pointed_out(caplog):
    with Serve(CHECK | {"alarm": {"floor": {"no_eror": 0.9}}}) as serve:
        serve.upkeep()

    assert "alarm.floor: unknown evaluator 'no_eror'; did you mean 'no_error'?" in caplog.text


def test_one_bad_conversation_raises_nothing_but_many_do(settings):
    floors = {"evaluators": ["no_error", judge()], "alarm": {"floor": {"no_error": 0.9, "helpful": 0.9}}}
    with Serve(settings | floors | {"blame": False, "problems": False}) as serve:
        one = take(serve, [span for n in range(15) for span in turn("stuck", n, BAD, error="x")])
        assert {each["state"] for each in one.values()} == {"watching"}

        many = take(serve, [span for n in range(60) for span in turn(f"user{n}", 0, BAD, error="x")])
        assert {each["state"] for each in many.values()} == {"raised"}


def test_rejudge_gives_a_new_version_its_evidence_and_raises_nothing(settings):
    settings |= {"evaluators": [judge()], "alarm": {"floor": 0.9}, "blame": False, "problems": False}
    with Serve({"evaluators": []}) as serve:
        take(serve, runs(15, BAD))
    write_config(settings)
    cli("rejudge")

    [alarm] = cli_json("alarm")
    assert (alarm["state"], alarm["evidence"] >= 20) == ("watching", True)
    assert "past runs were below 90.0%" in cli("alarm").stdout
    with Serve(settings) as serve:
        assert take(serve, runs(1, BAD))["helpful"]["state"] == "raised"
