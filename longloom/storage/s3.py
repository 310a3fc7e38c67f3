"""S3, with each request retried by itself, so that one failed part does not restart a whole upload."""

from contextlib import suppress
from typing import Any

from s3fs import S3FileSystem

from longloom.storage.retries import status_and_code, with_retries, without_waiting


class RetryingS3(S3FileSystem):
    """botocore's and s3fs's retries are off, as they count attempts and cannot wait for a given time."""

    retries = 1
    connect_timeout = 10
    read_timeout = 30

    def __init__(self, **options: Any) -> None:
        config = options.pop("config_kwargs", {}) | {"retries": {"total_max_attempts": 1}}
        # Other machines change a folder, so no listing is remembered.
        super().__init__(**options | {"config_kwargs": config, "use_listings_cache": False})

    async def _call_s3(self, method: str, *defaults: dict[str, Any], **fields: Any) -> Any:
        """Every request of s3fs goes through this."""
        send = super()._call_s3
        store = f"s3://{fields['Bucket']}"

        async def attempt() -> Any:
            try:
                return await send(method, *defaults, **fields)
            except OSError as error:
                if method == "head_object" and status_and_code(error)[0] in (400, 403):
                    # The answer to a HEAD has no body, and only the body says why it was refused.
                    (await send("get_object", *defaults, Range="bytes=0-0", **fields))["Body"].close()
                raise

        request = with_retries(attempt, store, f"{store}/{fields.get('Key') or fields.get('Prefix', '')}")
        if method == "abort_multipart_upload":  # It follows a failure, which must be the one to be reported.
            with without_waiting(), suppress(Exception):
                await request()
            return None
        try:
            return await request()
        except FileNotFoundError:
            if "UploadId" in fields:
                raise ConnectionError("The store has lost the upload") from None  # So it starts again.
            raise
