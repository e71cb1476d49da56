from itertools import pairwise

import pytest

from adbandit_services.trainer.schedule import Schedule

PAGE_SECONDS = 0.5


def publishes(behind, cost, longest=600, until=10_000):
    """When each began. `behind(now, times so far)` says whether the log has more waiting."""
    schedule, times, now = Schedule(longest, now=0), [], 0
    while now < until:
        now += PAGE_SECONDS
        schedule.worked(PAGE_SECONDS, behind(now, times))
        if schedule.due(now):
            times.append(now)
            now += cost
            schedule.done(times[-1], now)
    return times


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def test_publishing_starts_early_and_slows_down_to_the_setting():
    times = publishes(lambda *_: False, cost=0)
    assert times[0] == 1
    assert gaps(times) == sorted(gaps(times))
    assert gaps(times)[-1] == 600


def test_behind_the_log_the_first_model_is_early_and_the_rest_take_little_time():
    times = publishes(lambda *_: True, cost=2, until=300)
    assert times[0] == 1
    assert 2 / min(gaps(times)) < 0.05


def test_a_cheap_first_version_does_not_put_another_into_a_short_backlog():
    assert publishes(lambda now, _: now < 8, cost=0.1, until=9)[:2] == pytest.approx([1, 8.1])


def test_the_setting_is_the_longest_gap_also_behind_the_log():
    assert set(gaps(publishes(lambda *_: True, cost=2, longest=10, until=300))) == {10}


@pytest.mark.parametrize(("start", "end"), [(0, 10), (0, 5000), (5000, 5100)])
def test_a_version_follows_catching_up(start, end):
    assert end in publishes(lambda now, _: start <= now < end, cost=2)


def test_the_backlog_that_a_publish_leaves_earns_no_further_one():
    times = publishes(lambda now, times: bool(times) and now < times[-1] + 10, cost=2)
    assert gaps(times)[-1] == 600
