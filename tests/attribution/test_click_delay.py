"""The measured delay of clicks."""

import numpy as np
import pytest

from adbandit.attribution.click_delay import ClickDelay

AGES = np.array([10.0, 30, 60, 120])


def shares_after(delay, times, arrivals):
    """It is told of them a minute at a time. Each tenth impression has the next of the arrivals."""
    for now in np.arange(times[0], times[-1], 60) + 60:
        new = (now - 60 <= arrivals) & (arrivals < now)
        delay.advance(now)
        shown = times[(now - 60 <= times) & (times < now)]
        delay.observe(shown, (arrivals - times[::10])[new], arrivals[new])
    return delay.arrived(AGES)


@pytest.mark.parametrize("pause", [0, 3000, 86400])
def test_a_pause_in_traffic_shortens_no_later_delay(pause):
    delay, times = ClickDelay(3600), pause + np.arange(0, 300, 0.002)
    delay.observe(np.zeros(30), np.zeros(0), np.zeros(0))
    arrivals = times[::10] + np.random.default_rng(0).exponential(30, len(times[::10]))
    assert shares_after(delay, times, arrivals) == pytest.approx(1 - np.exp(-AGES / 30), abs=0.06)


def test_waiting_for_an_upload_is_no_delay():
    times = np.arange(0, 3000, 0.02)
    arrivals = (times[::10] // 300 + 1) * 300 + np.random.default_rng(0).uniform(0, 5, 15_000)
    assert shares_after(ClickDelay(3600), times, arrivals).min() == 1


def test_a_night_hides_no_later_upload():
    delay, rng = ClickDelay(3600), np.random.default_rng(0)
    for day in range(3):
        times = day * 86400 + np.arange(0, 7200, 0.1)
        arrivals = (times[::10] // 300 + 1) * 300 + rng.uniform(0, 5, 7200)
        shares = shares_after(delay, times, arrivals)
    assert shares[1] > 0.9


def test_within_a_long_step_few_clicks_are_surely_in():
    delay, times = ClickDelay(7 * 86400), np.arange(0, 3000, 0.02)
    shares_after(delay, times, times[::10] + np.random.default_rng(0).exponential(60, 15_000))
    assert delay.surely_arrived(AGES) == pytest.approx(1 - np.exp(-AGES / 60), abs=0.05)
    assert delay.surely_arrived(np.array([600.0])) == 1


def test_quick_clicks_are_missed_at_once_however_long_a_step_is():
    delay, times = ClickDelay(7 * 86400), np.arange(0, 3000, 0.02)
    shares_after(delay, times, times[::10] + 0.01)
    assert delay.surely_arrived(np.array([0.0, 1.0])).tolist() == [1, 1]


def test_the_share_of_arrived_clicks_is_the_true_one_though_young_ones_are_cut_off():
    rng, delay = np.random.default_rng(0), ClickDelay(1000)
    times = rng.uniform(0, 1200, 200_000)
    delays = rng.uniform(0, 800, 20_000)
    came = (arrivals := times[:20_000] + delays) <= 1200
    delay.observe(times, delays[came], arrivals[came])
    delay.advance(1200)
    ages = np.array([0.0, 200, 400, 600, 900])
    assert delay.arrived(ages) == pytest.approx(np.minimum(ages / 800, 1), abs=0.03)
