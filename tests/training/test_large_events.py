import tracemalloc
from contextlib import closing

from adbandit.training.pipeline import Pipeline
from tests.support.loop import Log, arm_settings, click, trained


def test_a_large_context_on_many_slots_is_learnt_without_its_largest_features():
    settings = arm_settings(model="blr", hash_bits=12)
    log, context = Log(settings), {f"text{i}": str(i) * 1000 for i in range(100)} | {"os": "ios"}
    candidates = [{"id": f"ad{i}"} for i in range(2000)]
    log.rank({"request_id": "r", "k": 2000, "context": context, "candidates": candidates})
    log.feedback(click("r", "ad7"))
    with closing(Pipeline("default", settings)) as pipeline:
        trained(settings, 50)  # or compiling would count
        tracemalloc.start()
        pipeline.feed.consume(log.batch())
        snapshot = pipeline.learner.snapshot(1, 0.0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (snapshot.trained.impressions, snapshot.trained.clicks) == (2000, 1)
    assert "os" in snapshot.encoder.context.names
    assert peak < 2000 * 190_000 / 4  # a copy of the context for each slot
