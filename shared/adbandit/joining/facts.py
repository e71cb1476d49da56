"""What an impression's feedback makes of it."""

from dataclasses import replace

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.config import Settings
from adbandit.joining.clock import SPARE_WINDOWS
from adbandit.joining.parsing import CLICK, CONFIRMATION, DISMISSAL, FEEDBACK, KIND_KEYS, LEAST_SKEW
from adbandit.joining.window import Window
from adbandit.outcomes import Outcomes


class Facts:
    """The first feedback of each kind for some impressions. Arrays are (kinds, impressions)."""

    def __init__(
        self, rows: Outcomes, logged: Floats, window: Window, batch: int, settings: Settings
    ) -> None:
        """`logged` is when the log took each row, and `batch` is the present batch's address."""
        self._rows, self._confirming = rows, settings.impressions == "confirmed"
        addresses = window.find((KIND_KEYS[:, None] ^ rows.key).ravel()).reshape(3, -1)
        self.known, self.earlier = addresses > 0, (addresses > 0) & (addresses < batch)
        self.feedback = np.full(addresses.shape, np.nan, FEEDBACK)
        payloads = [window.read(address)[0] for address in addresses[self.known].tolist()]
        self.feedback[self.known] = np.frombuffer(b"".join(payloads), FEEDBACK)
        happened, longest = self.feedback["happened"], settings.trainer.click_window
        # Feedback that follows its decision's logging is on time, whatever the ranker's clock said.
        follows = (happened - logged >= -LEAST_SKEW) & (happened - logged <= longest)
        self._behind = np.where(logged - rows.time > longest * SPARE_WINDOWS, logged - rows.time, 0)
        self._rescued = follows & (self._behind > LEAST_SKEW) & (happened - rows.time > longest)
        self.on_time = (happened - rows.time <= longest) | self._rescued
        began = np.where(self._rescued[CLICK], logged, rows.time)
        self.delays = self.feedback["received"][CLICK] - began

    def lags(self, fresh: Array) -> dict[str, float]:
        """The clocks that this feedback shows to be behind, with their skews."""
        stamped = fresh & (self.feedback["happened"] < self.feedback["received"])
        lags = {
            "feedback": (self.feedback["happened"] - self._rows.time)[stamped].min(initial=0),
            "ranker": -(self._behind * (self._rescued & fresh)).max(initial=0),
        }
        return {name: float(lag) for name, lag in lags.items() if lag < -LEAST_SKEW}

    def changes(self, new: Array, was_due: Array, due: Array) -> Outcomes:
        """The counts now, less those before this batch. `new` impressions had none."""
        before, after = self._counts(self.earlier, was_due), self._counts(self.known, due)
        counts: dict[str, Array] = {name: after[name] - before[name] * ~new for name in after}
        # A click must land on the position under which its impression was exposed.
        heard = np.where((before["exposure"] > 0) & ~new, self.earlier, self.known)
        position = self._rows.slot
        for kind in (DISMISSAL, CLICK, CONFIRMATION):  # the last has the final word
            given = self.feedback["position"][kind]
            position = np.where(heard[kind] & ~np.isnan(given), given, position)
        return replace(self._rows, position=position.astype(int), ranked=new * 1.0, **counts)

    def _counts(self, heard: Array, due: Array) -> dict[str, Floats]:
        valid, prices = heard & self.on_time, self.feedback["price"]
        clicked = valid[CLICK]
        shown = clicked | valid[CONFIRMATION] | (not self._confirming)
        # A caller that charged for the impression did not charge our price for its click as well.
        charged = valid & ~np.isnan(prices)
        priced, total = charged.any(axis=0), np.where(charged, prices, 0).sum(axis=0)
        return {
            "shown": shown * 1.0,
            "exposure": (shown & self._rows.learnt & (due | clicked)) * 1.0,
            "clicks": clicked * 1.0,
            "dismissals": valid[DISMISSAL] * 1.0,
            "priced": (clicked & priced) * 1.0,
            "revenue": np.where(priced, total, clicked * self._rows.price),
        }
