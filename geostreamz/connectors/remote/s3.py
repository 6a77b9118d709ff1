"""Files in an S3 bucket."""

import os
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from geostreamz.connectors.remote.store import ListedFile, MissingFileError, Store, size_limit
from geostreamz.contracts.link_errors import LinkError
from geostreamz.extras import needed
from geostreamz.messages import Error

_MARK = "geostreamz"
_ATTEMPTS = 2
_CLIENT = {"connect_timeout": 10, "read_timeout": 60, "retries": {"total_max_attempts": 1}}
_Result = TypeVar("_Result")


@lru_cache(maxsize=2)
def _file_system(settings: tuple[str, ...], *, anonymous: bool) -> Any:
    """A client is slow to make, so one is kept for as long as the `settings` that it has read stay the same."""
    files = needed("s3fs", "remote").S3FileSystem(
        skip_instance_cache=True, use_listings_cache=False, config_kwargs=_CLIENT, **{"anon": True} if anonymous else {}
    )
    files.retries = _ATTEMPTS
    return files


class S3Store(Store):
    """An object or a prefix at an s3 URL. The login and the endpoint are those that AWS's own tools would use."""

    def __init__(self, url: str) -> None:
        self._path = url.partition("://")[2].rstrip("/")
        self._bucket, self.name = self._path.partition("/")[0], self._path.rpartition("/")[2]
        if not self._bucket or {"@", ":"} & set(self._bucket):
            raise Error("it should be a URL such as s3://bucket/name.csv, with no login or port in it.")

    def download(self, target: Path, known: str | None) -> str | None:
        def get(files: Any) -> str | None:
            if (found := files.info(self._path))["type"] != "file":
                raise MissingFileError("it is a folder, not a file.")
            if not known or found.get("ETag") != known:
                files.get_file(self._path, str(target), callback=size_limit(target))
                if files.info(self._path).get("ETag") != found.get("ETag"):  # a large one comes in several requests
                    raise LinkError("it changed while it was being read.")
            return str(found.get("ETag") or "") or None

        return self._call(get)

    def beside(self, name: str) -> "S3Store":
        return S3Store(f"s3://{self._path.rpartition('/')[0]}/{name}")

    def listing(self) -> list[ListedFile]:
        found = self._call(lambda files: files.find(self._path, detail=True))
        return [
            ListedFile(path[len(self._path) + 1 :], f"s3://{path}", entry["size"], entry.get("ETag"))
            for path, entry in found.items()
            if path.startswith(f"{self._path}/") and not path.endswith("/")
        ]

    def names_beside(self, prefix: str) -> dict[str, datetime]:
        """Return the names in the same folder that begin with `prefix`, each with the time of its upload."""
        folder = self._path.rpartition("/")[0]
        found = self._call(lambda files: files.find(folder, prefix=prefix, detail=True), writes=True)
        return {
            name: entry["LastModified"]
            for path, entry in found.items()
            if (name := path[len(folder) + 1 :]).startswith(prefix) and "/" not in name
        }

    def upload(self, source: Path, mark: str) -> None:
        """Store a file, whole or not at all, with a mark that says what wrote it."""
        self._call(lambda files: files.put_file(str(source), self._path, Metadata={_MARK: mark}), writes=True)

    def mark(self) -> str | None:
        """Return the mark that the file was uploaded with, if it has one."""
        mark: str | None = self._call(lambda files: files.metadata(self._path, refresh=True), writes=True).get(_MARK)
        return mark

    def remove(self) -> None:
        """Remove the file."""
        self._call(lambda files: files.rm_file(self._path), writes=True)

    def _call(self, work: Callable[[Any], _Result], *, writes: bool = False) -> _Result:
        """With no login at all, a bucket is read as a public one."""
        settings = tuple(f"{name}={value}" for name, value in os.environ.items() if name.startswith("AWS_"))
        files, errors = _file_system(settings, anonymous=False), needed("botocore.exceptions", "remote")
        try:
            try:
                return work(files)
            except errors.NoCredentialsError:
                if writes:
                    raise
                return work(_file_system(settings, anonymous=True))
        except (OSError, errors.BotoCoreError, errors.ClientError, needed("aiohttp", "remote").ClientError) as error:
            if not isinstance(error, FileNotFoundError):
                _file_system.cache_clear()  # so that a login which is then put in a file is read
            raise self._explained(error, errors) from None

    def _explained(self, error: Exception, errors: Any) -> LinkError:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"there is no such file, or no bucket {self._bucket!r}.")
        if isinstance(error, PermissionError):
            return MissingFileError(f"the bucket {self._bucket!r} refuses: {reason}. Check the login and its rights.")
        if isinstance(error, errors.NoCredentialsError):
            return LinkError(
                "there is no login for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.", passing=False
            )
        is_wrong = isinstance(error, errors.ParamValidationError | errors.ProfileNotFound | errors.SSLError)
        return LinkError(f"the bucket {self._bucket!r} cannot be reached: {reason}.", passing=not is_wrong)
