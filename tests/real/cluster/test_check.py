from gateway.config import Config
from gateway.offline.check.deployment import check_deployment


async def test_real_engines_pass_the_check(engine_pair, tokenizers):
    config = Config(workers=[server.url for server in engine_pair])
    reports = {subject: found async for subject, found in check_deployment(config, tokenizers)}
    for server in engine_pair:
        # The engines need not publish events.
        others = [finding for finding in reports[server.url] if "KV events" not in finding.text]
        assert [finding.level for finding in others] == ["ok"] * 6, others
        assert others[1].text.startswith("runs vLLM 0.32.0")
