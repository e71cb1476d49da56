"""The report as Prometheus series. Every ranker reads the same registry, so take their `max`."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from adbandit.evaluation.report import ArmReport, Report

_STANDINGS = {"better": 1, "undecided": 0, "worse": -1}
_OF_AN_ARM: dict[str, tuple[str, Callable[[ArmReport], float | None]]] = {
    "arm_users": ("Users since the split last changed.", lambda arm: arm.users),
    "arm_requests": ("Requests since then.", lambda arm: arm.requests),
    "arm_impressions": ("Impressions since then.", lambda arm: arm.impressions),
    "arm_clicks": ("Clicks on those impressions.", lambda arm: arm.clicks),
    "arm_ctr_ratio": ("Clicks over impressions.", lambda arm: arm.ctr),
    "arm_revenue_per_thousand_requests": (
        "In the unit of the bids.",
        lambda arm: arm.revenue_per_thousand,
    ),
    "arm_conversions": ("Conversions of those clicks.", lambda arm: arm.conversions),
    "arm_value_per_thousand_requests": ("Their value.", lambda arm: arm.value_per_thousand),
    "arm_dismissal_ratio": ("Dismissals over impressions.", lambda arm: arm.dismissal_rate),
    "arm_new_ad_ratio": ("The share of ranked ads that were new.", lambda arm: arm.new_ad_share),
    "arm_verdict": (
        "Against the control: 1 better, -1 worse, 0 undecided.",
        lambda arm: _STANDINGS.get(arm.standing),
    ),
    "model_rce_ratio": (
        "RCE on random traffic; 0.1 is an RCE of 10.",
        lambda arm: None if arm.quality.rce is None else arm.quality.rce / 100,
    ),
    "model_roc_auc": ("ROC-AUC on random traffic.", lambda arm: arm.quality.auc),
    "model_pr_auc": ("PR-AUC on random traffic.", lambda arm: arm.quality.pr_auc),
    "model_calibration_ratio": (
        "Predicted over observed clicks on random traffic.",
        lambda arm: arm.quality.calibration,
    ),
    "model_calibration_low_ratio": (
        "The lower end of its 95% interval.",
        lambda arm: arm.quality.calibration_low,
    ),
    "model_calibration_high_ratio": ("The upper end.", lambda arm: arm.quality.calibration_high),
    "model_pinned": ("1 while a version is pinned.", lambda arm: arm.pinned),
    "model_held_versions": (
        "The kept versions that are held back or rolled back.",
        lambda arm: sum(bool(version.held) for version in arm.versions),
    ),
    "model_missing_features": (
        "Features that the model knows, and that requests lack or misspell.",
        lambda arm: len(arm.missing_features),
    ),
    "model_set_aside_impressions": ("Unlearnt for want of feedback.", lambda arm: arm.set_aside),
    "model_rolled_back_impressions": ("Undone by rollbacks.", lambda arm: arm.rolled_back),
}


class ArmMetrics(Collector):
    """A figure that is undefined has no sample."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, (meaning, read) in _OF_AN_ARM.items():
            family = GaugeMetricFamily(f"adbandit_{name}", meaning, labels=["arm"])
            for arm, figures in self._report.arms.items():
                if (value := read(figures)) is not None:
                    family.add_metric([arm], value)
            yield family
        yield self._lifts()
        if (p_value := self._report.sample_ratio.p_value) is not None:
            meaning = "Under 0.001, users are not split as the shares say."
            yield GaugeMetricFamily("adbandit_sample_ratio_p_value", meaning, p_value)

    def _lifts(self) -> GaugeMetricFamily:
        meaning = "Change relative to the control, with its always-valid interval."
        labels = ["arm", "metric", "bound"]
        family = GaugeMetricFamily("adbandit_arm_lift_ratio", meaning, labels=labels)
        for arm, figures in self._report.arms.items():
            for metric, lift in figures.lift.items():
                for bound, value in lift.model_dump(exclude_none=True).items():
                    family.add_metric([arm, metric, bound], value)
        return family
