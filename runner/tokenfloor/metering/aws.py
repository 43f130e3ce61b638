"""Signs requests with AWS credentials (Signature Version 4), which botocore finds as the AWS CLI does."""

from collections.abc import Mapping
from typing import Any

from tokenfloor.ratelimit.ticket import KeyUnusable

_ADVICE = "or name a variable that holds a Bedrock API key with `env`"


class AwsSigner:
    """Signs for one service in one region."""

    def __init__(self, service: str, region: str) -> None:
        self._service, self._region = service, region
        self._source: Any = None
        self._current: Any = None

    def refresh(self) -> list[str]:
        """Read the credentials, renewing temporary ones, and return their secrets. It may block. Raises KeyUnusable."""
        try:
            from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
            from botocore.session import Session  # type: ignore[import-untyped]
        except ImportError:
            raise KeyUnusable(f"AWS credentials need `pip install 'tokenfloor[bedrock]'`; do that, {_ADVICE}") from None
        try:
            self._source = self._source or Session().get_credentials()
            if self._source is None:
                raise KeyUnusable(f"no AWS credentials were found; set AWS_PROFILE, {_ADVICE}")
            self._current = current = self._source.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:  # the last is for credentials that have expired
            raise KeyUnusable(f"the AWS credentials cannot be read: {error}") from None
        return [secret for secret in (current.secret_key, current.token) if secret]

    def sign(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

        request = AWSRequest(method, url, dict(headers), body)
        SigV4Auth(self._current, self._service, self._region).add_auth(request)
        return dict(request.headers.items())
