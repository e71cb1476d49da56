"""From a decision to the response of `/rank`, as an object or as JSON."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from adbandit.core.events import DecisionEvent, Message
from adbandit.core.wire.schema import Part, RankResponse

_JSON = msgspec.json.Encoder(enc_hook=Part.model_dump)


class Decided(NamedTuple):
    event: DecisionEvent
    message: Message | None
    """The event to log; none for a shadow call or an empty slate."""
    tokens: Sequence[str | None]
    """One for each ad, if the request names a campaign."""
    explanations: Sequence[list[Part]]
    """Likewise, if it asks for them."""

    def response(self) -> RankResponse:
        return RankResponse.model_validate(self._document())

    def response_json(self) -> bytes:
        """Without pydantic, which would take three times as long."""
        return _JSON.encode(self._document())

    def _document(self) -> dict[str, Any]:
        event, ads = self.event, []
        for position, ad in enumerate(event.ads):
            fields: dict[str, Any] = {
                "id": ad.id,
                "position": position,
                "ctr": ad.ctr,
                "uncertainty": ad.uncertainty,
                "score": ad.score,
                "propensity": ad.propensity,
                "price": ad.price,
                "cvr": ad.cvr,
            }
            if ad.campaign is not None:
                fields |= {"campaign": ad.campaign, "token": self.tokens[position]}
            if self.explanations:
                fields["explanation"] = self.explanations[position]
            ads.append(fields)
        return {
            "request_id": event.request_id,
            "arm": event.arm,
            "model_version": event.model_version,
            "randomized": event.randomized,
            "ads": ads,
        }
