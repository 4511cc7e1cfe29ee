from agentlens_otel.config import parse_config
from agentlens_otel.reading import StoreReader
from agentlens_otel.serving.access import Address, Token
from agentlens_otel.serving.http import listening
from agentlens_otel.serving.pages import pages_application
from agentlens_otel.web.actions import Actions
from agentlens_otel.web.exchange import Site
from tests.support.judged_store import MIDNIGHT
from tests.support.pages import Browsing


def test_each_request_goes_by_the_configuration_of_that_moment(store):
    trace_id, _ = store.judge(False)[0].key
    configs, address, browser = [parse_config({})], Address.parse("0"), Browsing()
    site = Site(StoreReader(store.db), Actions(store.db), lambda: configs[-1])

    def observe():
        browser.feedback(trace_id, "up", comment="Write to ann@example.com")
        page = browser.get(f"/runs/{trace_id}")
        through_proxy = browser.request("GET", "/", headers={"Host": "lens.example"})
        return "ann@example.com" in page, f"https://traces.example/{trace_id}" in page, through_proxy.status

    app = pages_application(site, address, Token(), lambda: MIDNIGHT)
    with listening(app, address, configs[0].tls) as browser.url:
        before = observe()
        ui = {"hosts": "lens.example", "trace_url": "https://traces.example/{trace_id}"}
        configs.append(parse_config({"ui": ui, "redact": {"presets": ["email"]}}))
        after = observe()

    assert (before, after) == ((True, False, 403), (False, True, 200))
