from itertools import pairwise

from adbandit_services.trainer.schedule import Schedule


def test_publishing_starts_early_and_slows_down_to_the_setting():
    schedule, times = Schedule(600, now=0), []
    for now in range(10_000):
        if schedule.due(now):
            schedule.done(now)
            times.append(now)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert times[0] == 1
    assert gaps == sorted(gaps)
    assert gaps[-1] == 600
