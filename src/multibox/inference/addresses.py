"""Network addresses: naming one without its secrets, and fetching the picture behind one."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from multibox.data.pictures import SUFFIXES
from multibox.errors import PictureError

PATIENCE_SECONDS = 10  # for a server that says nothing
_DOWNLOAD_SECONDS = 60
_DOWNLOAD_MEGABYTES = 100
# Up to the host; or up to the last @, where a slash in the password leaves no valid host before it.
_CREDENTIALS = re.compile(r"://(?:[^/]*@|(?![^/:]+(?::\d+)?/).*@)")


def public_name(source: object) -> str:
    """An address without the password or the token that it may hold."""
    return _CREDENTIALS.sub("://", str(source), count=1).partition("?")[0]


def is_web_address(source: object) -> bool:
    return isinstance(source, str) and source[:8].lower().startswith(("http://", "https://"))


class WebPicture:
    """A picture's http address. It is fetched once, so that a drawing shows what was detected."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._content: bytes | None = None
        self.name = public_name(address)

    def __str__(self) -> str:
        return self.name

    def content(self) -> bytes:
        if self._content is None:
            with _response(self._address) as response:
                if response.headers.get_content_maintype() in ("video", "multipart"):
                    raise PictureError(f"{self} is a video. Loop over detector.stream(...) to get its frames.")
                self._content = self._body(response)
        return self._content

    def _body(self, response: Any) -> bytes:
        body, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
        while chunk := response.read1(1 << 20):
            body += chunk
            if len(body) + (response.length or 0) > _DOWNLOAD_MEGABYTES * 1e6:
                raise PictureError(f"{self} is over {_DOWNLOAD_MEGABYTES} MB. Download it, and name the file.")
            if time.monotonic() > deadline:
                raise PictureError(f"{self} takes over {_DOWNLOAD_SECONDS} s. Download it, and name the file.")
        if response.length:
            raise PictureError(f"{self} cannot be fetched: the server hung up.")
        return bytes(body)


def serves_picture(address: str) -> bool:
    """Going by the address's suffix or, as for a camera's snapshot.cgi, by what the server says that it sends."""
    if PurePosixPath(public_name(address).partition("#")[0]).suffix.lower() in SUFFIXES:
        return True
    try:
        with _response(address) as response:
            return response.headers.get("Content-Type", "").lower().startswith(("image/", "text/html"))
    except _RefusedError:
        return True  # fetching it will report that
    except PictureError:
        return False  # FFmpeg speaks more dialects


class _RefusedError(PictureError):
    """The server answered with an error status."""


@contextmanager
def _response(address: str) -> Iterator[Any]:
    from http.client import HTTPException  # these would slow every start
    from urllib import request
    from urllib.error import HTTPError

    name = public_name(address)
    try:
        parts = urlsplit(address)
        host = parts.netloc.rpartition("@")[2]
        passwords = request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username:
            passwords.add_password(None, host, unquote(parts.username), unquote(parts.password or ""))
        opener = request.build_opener(request.HTTPDigestAuthHandler(passwords), request.HTTPBasicAuthHandler(passwords))
        opener.addheaders = [("User-Agent", "multibox")]  # many sites refuse Python's
        rest = quote(parts._replace(scheme="", netloc="").geturl(), safe="%/:?#[]@!$&'()*+,;=")
        with opener.open(f"{parts.scheme}://{host}{rest}", timeout=PATIENCE_SECONDS) as response:
            yield response
    except HTTPError as error:
        raise _RefusedError(f"{name} cannot be fetched: the server says {error.code} {error.reason}.") from None
    except OSError as error:
        raise PictureError(f"{name} cannot be fetched: {getattr(error, 'reason', error)}.") from None
    except (HTTPException, ValueError):  # their texts may hold the password
        raise PictureError(f"{name} cannot be fetched: the address or the server's answer is malformed.") from None
