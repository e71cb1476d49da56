"""Getting and renewing the token for Kafka's SASL mechanism OAUTHBEARER."""

import time

import httpx
from kafka.net.sasl.oauth import AbstractTokenProvider

from adbandit.core.config.service import KafkaSettings
from adbandit.core.errors import Unavailable

_ANSWER_SECONDS = 3.0
_RENEW_AT = 0.8  # of a token's lifetime


class OAuthTokens(AbstractTokenProvider):  # type: ignore[misc]
    """From a file, or by OAuth's client credentials grant (RFC 6749, 4.4)."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._token, self._until = settings, "", 0.0

    def token(self) -> str:
        kafka = self._settings
        if kafka.token_file:
            return kafka.token_file.read_text().strip()
        if time.monotonic() >= self._until:
            assert kafka.token_url and kafka.username and kafka.password
            form = {"grant_type": "client_credentials"}
            form |= {"scope": kafka.token_scope} if kafka.token_scope else {}
            login = kafka.username, kafka.password.get_secret_value()
            try:
                answer = httpx.post(kafka.token_url, data=form, auth=login, timeout=_ANSWER_SECONDS)
                granted = answer.raise_for_status().json()
                self._token, life = granted["access_token"], float(granted.get("expires_in", 60))
            except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
                cause = str(error).partition("\n")[0]
                raise Unavailable(f"kafka.token_url gives no access_token: {cause}") from None
            self._until = time.monotonic() + _RENEW_AT * life
        return self._token
