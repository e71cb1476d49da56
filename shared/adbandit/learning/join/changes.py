"""What the join reports. The index and checkpoints hold these as arrays, so fields keep order."""

import msgspec

from adbandit.events import ServedAd


class Impression(msgspec.Struct, array_like=True, gc=False):
    time: float
    request_id: str
    user_id: str | None
    arm: str
    model_version: int
    randomized: bool
    context: msgspec.Raw
    ad: ServedAd
    split: str = ""
    assigned: bool = False

    def detached(self) -> "Impression":
        """One to keep. Raw features are views, which hold the whole event with its candidates."""
        ad = msgspec.structs.replace(self.ad, features=self.ad.features.copy())
        return msgspec.structs.replace(self, context=self.context.copy(), ad=ad)


class Change(msgspec.Struct, array_like=True, gc=False):
    """What has just become true of an impression. Each flag is raised at most once for it."""

    impression: Impression
    position: int
    learnt: bool
    """It is traffic that this arm learns from."""
    shown: bool = False
    clicked: bool = False
    dismissed: bool = False
    released: bool = False
    """It now counts as an exposure, by the schedule for late clicks."""
    priced: bool = False
    """It is clicked, and the caller has said what it charged."""
    revenue: float = 0.0
    """The change in what it has earned."""
