from langgraph.checkpoint.conformance import checkpointer_test, validate

from toolweave.state import SqlSaver


async def test_every_capability_conforms(db):
    @checkpointer_test(name="SqlSaver")
    async def saver():
        yield SqlSaver(db)

    report = await validate(saver)
    assert len(report.results) >= 8
    for name, result in report.results.items():
        assert result.detected and result.passed, (name, result.failures)
