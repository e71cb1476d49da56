"""All that is known of one request, and what its campaigns' ads are due because of it.

What is due depends on the set of events alone, so their order and their repeats do not matter.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Self

import msgspec

from adbandit.campaigns.days import DAY, HOUR
from adbandit.campaigns.tokens import Win
from adbandit.core.config import Settings

_MOST_ANSWERS, _MOST_FEEDBACK = 256, 10_000  # under one request id; more are taken for repeats
_RECEIVED, _UNIT = attrgetter("received"), attrgetter("bid_per")


class Windows(NamedTuple):
    click: float
    conversion: float
    chargeable: float
    """How long after an auction an event of it is still billed, however late the log got it."""
    confirming: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        click, conversion = settings.trainer.click_window, settings.trainer.conversion_window
        chargeable = max(click + conversion, settings.storage.retention) + DAY
        return cls(click, conversion, chargeable, settings.impressions == "confirmed")

    @property
    def kept(self) -> float:
        """For a request with a win or with feedback. It outlasts any event that could be billed."""
        return self.chargeable + self.click + DAY

    @property
    def kept_briefly(self) -> float:
        """For all others, and for feedback whose decision has not come."""
        return self.click + 6 * HOUR


class Answer(msgspec.Struct, array_like=True, gc=False):
    """One slate. Answers with the same digest are tries of one request."""

    time: float
    digest: int | None
    attempt: str | None
    ads: list[str]
    wins: list[Win]
    user: bytes = b""
    """As in `Win`."""
    confirming: bool = False


class Report(NamedTuple):
    received: float
    happened: float
    user: bytes
    """Who clicked, if the click itself says so."""


class Heard(msgspec.Struct, array_like=True, gc=False):
    """One event of feedback, with the `win` of its token if it had one."""

    event: str
    ad_id: str | None
    attempt: str | None
    purchase: str | float | None
    """What tells one conversion from another: its order's id, or else its value."""
    win: Win | None
    happened: float
    received: float
    value: float | None
    first: Report = Report(0.0, 0.0, b"")
    """Of its reports, the one that came first. That decides for orders, as in the trainer."""

    def repeats(self, other: "Heard") -> bool:
        return msgspec.structs.astuple(self)[:5] == msgspec.structs.astuple(other)[:5]


class Due(msgspec.Struct, gc=False):
    """What stands of one impression. A time is when the feedback came in, or None if none did."""

    win: Win
    shown: float | None
    clicked: float | None
    converted: float | None
    sales: float
    click_time: float
    """When the click happened."""
    clicker: bytes = b""


class Billed(msgspec.Struct, array_like=True, gc=False):
    """What the ledger has of one impression."""

    win: Win
    day: str
    advertiser: str
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0
    sales: float = 0.0
    cost: int = 0
    """Its price in millionths, once what it bid for has happened."""
    charged: int = 0
    """The part of the cost that was billed. The rest was given away."""
    repeat: bool | None = None
    """Its click followed the same user's on the same ad. None until there is a click."""
    click_time: float = 0.0
    clicker: bytes = b""


class Lead(NamedTuple):
    """A reported click of a known user, to which that user's orders may go."""

    user: bytes
    happened: float


class Sale(NamedTuple):
    received: float
    value: float


class History(msgspec.Struct, array_like=True, gc=False):
    start: float | None = None
    """The time of its first auction, once a decision or a token has told that."""
    answers: list[Answer] = []
    heard: list[Heard] = []
    billed: dict[str, Billed] = {}
    counted: bool = False
    """Its first answer's impressions cost nothing, and are in the ledger without being `billed`."""
    leads: dict[str, Lead] = {}
    """By ad: those that their users' `Shopper`s have."""
    orders: dict[str, dict[str, Sale]] = {}
    """By ad and order: the items that go to its clicks."""

    def add_answer(self, answer: Answer) -> None:
        if len(self.answers) < _MOST_ANSWERS and answer not in self.answers:
            self.answers.append(answer)

    def add_feedback(self, heard: Heard) -> None:
        for i, known in enumerate(self.heard):
            if known.event == heard.event and known.repeats(heard):
                first = min(known.first, heard.first, key=_RECEIVED)
                self.heard[i] = min(known, heard, key=lambda one: one.happened)
                self.heard[i].first = first
                return
        if len(self.heard) < _MOST_FEEDBACK:
            self.heard.append(heard)

    def set_order(self, ad: str, order_id: str, sale: Sale | None) -> None:
        if sale:
            self.orders.setdefault(ad, {})[order_id] = sale
        else:
            self.orders.get(ad, {}).pop(order_id, None)

    def expires(self, windows: Windows) -> float:
        if self.start is None:
            return max(one.received for one in self.heard) + windows.kept_briefly
        matters = self.heard or any(one.wins for one in self.answers)
        return self.start + (windows.kept if matters else windows.kept_briefly)

    def unmatched(self) -> int:
        """Events that name an ad by its id, and whose decision never came."""
        if self.answers:
            return 0
        with_token = {one.ad_id for one in self.heard if one.win}
        billable = (one for one in self.heard if one.event not in ("retract", "dismiss"))
        return sum(one.ad_id not in with_token for one in billable)

    def is_new_and_free(self, windows: Windows) -> bool:
        """As most are. Only its impressions are due, and until more is heard it needs no bills."""
        if self.heard or self.billed or self.counted or windows.confirming or len(self.answers) > 1:
            return False
        only = self.answers[0]
        return not only.confirming and "impression" not in map(_UNIT, only.wins)

    def due(self, windows: Windows) -> dict[str, Due]:
        """By ad."""
        answers, feedback, retracted = self._standing()
        wins = {win.ad_id: win for one in answers for win in one.wins}
        asked = windows.confirming or any(one.confirming for one in answers)
        shown = set() if asked else set(wins)
        # A token says which try the user saw, and holds even if that try's decision was lost.
        wins |= {
            one.win.ad_id: one.win for own in feedback.values() for one in own[::-1] if one.win
        }
        return {
            ad: _due(win, ad in shown, feedback.get(ad, []), self.orders.get(ad, {}), windows)
            for ad, win in wins.items()
            if ad not in retracted
        }

    def present_leads(self, windows: Windows) -> dict[str, Lead]:
        """By ad, also for those of no campaign: a later click on one of them takes an order."""
        if not any(one.event == "click" for one in self.heard):
            return {}
        (answers, feedback, retracted), leads = self._standing(), {}
        auctions: dict[str, Answer | Win] = {ad: one for one in answers for ad in one.ads}
        for ad, heard in feedback.items():
            auction = next((one.win for one in heard if one.win), auctions.get(ad))
            if auction and ad not in retracted:
                click = _first_click(_prompt(heard, auction.time, windows))
                if click and (user := click.user or auction.user):
                    leads[ad] = Lead(user, click.happened)
        return leads

    def _standing(self) -> tuple[list[Answer], dict[str, list[Heard]], set[str]]:
        """The answers that stand, the feedback by ad, and the ads that are retracted."""
        feedback, given_up = defaultdict[str, list[Heard]](list), set[str | None]()
        for one in self.heard:
            if one.ad_id is None:
                given_up.add(one.attempt)
            else:
                feedback[one.ad_id].append(one)
        if None in given_up:  # the whole request was taken back
            return [], {}, set()
        answers = [one for one in self.answers if one.attempt not in given_up]
        retracted = {one.ad_id for one in self.heard if one.ad_id and one.event == "retract"}
        return _standing(answers, feedback), feedback, retracted


HISTORIES = msgspec.msgpack.Decoder(list[History])


def history_at(histories: list[History], auction: float, windows: Windows) -> History:
    """An id that comes again after the click window is another request, with its own history."""
    for one in histories:
        if one.start is None or abs(one.start - auction) <= windows.click:
            break
    else:
        histories.append(one := History())
    one.start = auction if one.start is None else one.start
    return one


def history_of(histories: list[History], heard: Heard) -> History:
    """For feedback with no token: of the requests before it, the last that had its ad."""

    def likelihood(one: History) -> tuple[bool, bool, float]:
        has_ad = heard.ad_id in one.billed or any(heard.ad_id in slate.ads for slate in one.answers)
        return (one.start or 0) <= heard.received + 60, has_ad, one.start or 0

    if not histories:
        histories.append(History())
    return max(histories, key=likelihood)


def _standing(answers: list[Answer], feedback: dict[str, list[Heard]]) -> list[Answer]:
    """Of each request's tries, the latest, unless feedback shows that others were seen."""
    if len(answers) < 2:
        return answers
    tries = defaultdict[object, list[Answer]](list)
    for i, one in enumerate(answers):
        tries[(i,) if one.digest is None else one.digest].append(one)
    standing = [one for own in tries.values() for one in _seen_or_latest(own, feedback)]
    return sorted(standing, key=lambda one: -one.time)  # so that an ad's first win is the one kept


def _seen_or_latest(tries: list[Answer], feedback: dict[str, list[Heard]]) -> list[Answer]:
    """As few as have all the ads that got feedback."""
    chosen, left = list[Answer](), {ad for one in tries for ad in one.ads if ad in feedback}

    def likelihood(answer: Answer) -> tuple[int, int, bool, float]:
        heard = [one for ad in answer.ads for one in feedback.get(ad, ())]
        tokens = sum(one.win in answer.wins for one in heard)
        in_time = all(answer.time <= one.received for one in heard)
        return len(left.intersection(answer.ads)), tokens, in_time, answer.time

    while left or not chosen:
        chosen.append(best := max(tries, key=likelihood))
        left.difference_update(best.ads)
    return chosen


def _due(
    win: Win, assumed: bool, feedback: list[Heard], orders: dict[str, Sale], windows: Windows
) -> Due:
    """If its impression is `assumed`, no feedback needs to confirm it."""
    shown = win.time if assumed else None
    if not feedback:
        return Due(win, shown, None, None, 0.0, win.time)
    prompt = _prompt(feedback, win.time, windows)
    clicks = [one for one in prompt if one.event == "click"]
    sales = [one for one in _since(feedback, win.time, windows) if one.event == "conversion"]
    # Within the click window a sale needs no click. It then shows that there was one, though
    # only a reported click is charged.
    proofs = [one.happened for one in prompt if one.event in ("click", "conversion")]
    click_time = max(min(proofs, default=win.time), win.time)
    sales = [one for one in sales if proofs and one.happened <= click_time + windows.conversion]
    values: dict[object, float] = {order_id: sale.value for order_id, sale in orders.items()}
    values |= {one.purchase: win.value if one.value is None else one.value for one in sales[::-1]}
    if shown is None:
        shown = _first([one for one in prompt if one.event != "dismiss"])
    converted, click = _first([*sales, *orders.values()]), _first_click(clicks)
    clicker = (click.user or win.user) if click else b""
    return Due(win, shown, _first(clicks), converted, sum(values.values()), click_time, clicker)


def _since(feedback: list[Heard], auction: float, windows: Windows) -> list[Heard]:
    """Feedback from long before the auction is of an earlier use of the request's id."""
    return [one for one in feedback if one.received >= auction - windows.click]


def _prompt(feedback: list[Heard], auction: float, windows: Windows) -> list[Heard]:
    recent = _since(feedback, auction, windows)
    return [one for one in recent if one.happened <= auction + windows.click]


def _first_click(feedback: list[Heard]) -> Report | None:
    return min((one.first for one in feedback if one.event == "click"), key=_RECEIVED, default=None)


def _first(feedback: Sequence[Heard | Sale]) -> float | None:
    return min((one.received for one in feedback), default=None)
