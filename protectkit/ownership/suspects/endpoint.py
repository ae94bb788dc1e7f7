"""A suspect behind HTTP: plain JSON, or KServe's v2 inference protocol."""

import json
import os
import re
from base64 import b64encode
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import requests
from requests.adapters import HTTPAdapter
from torch import Tensor
from urllib3.util import Retry

from protectkit.data.containers import plain_png
from protectkit.interfaces.errors import InputError
from protectkit.interfaces.images import to_pixels
from protectkit.ownership.suspects.respondent import Feed, Respondent, SuspectOptions

TOKEN_VARIABLE, MAX_REPLY_BYTES = "PROTECTKIT_TOKEN", 64 * 2**20
_BATCH, _LOOPBACK = 32, ("localhost", "127.0.0.1", "::1")
# A request that may have been answered is not sent again, since it may have been paid for.
_RETRY = Retry(
    total=None,
    connect=2,
    read=False,
    other=0,
    status=8,
    status_forcelist=(429, 502, 503),
    allowed_methods=None,
    backoff_factor=0.5,
    retry_after_max=600,
    raise_on_status=False,
)


class _Client:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            self.parts = parts = urlsplit(url.strip())
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise InputError("--url needs an address that starts with http:// or https://.") from None
        token, self.timeout = os.environ.get(TOKEN_VARIABLE, "").strip(), timeout
        if token and parts.scheme == "http" and parts.hostname not in _LOOPBACK:
            raise InputError(f"{TOKEN_VARIABLE} is set, and http:// would send it unencrypted. Use https://.")
        if not re.fullmatch(r"[ -~]*", token):
            raise InputError(f"{TOKEN_VARIABLE} holds characters that a header cannot.")
        values = [pair.partition("=")[2] for pair in parts.query.split("&")]
        self._secrets = [one for one in (token.rpartition(" ")[2], parts.password, *values) if one and len(one) > 3]
        self.session = requests.Session()
        self.session.mount(f"{parts.scheme}://", HTTPAdapter(max_retries=_RETRY))
        if token:
            self.session.headers["Authorization"] = token if " " in token else f"Bearer {token}"
            self.session.auth = lambda request: request  # Or .netrc would replace the header.

    def hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def _failure(self, problem: str) -> InputError:
        shown = "".join(filter(str.isprintable, " ".join(self.hidden(problem).split())))[:300]
        return InputError(f"{self.name} {shown}")

    def call(self, path: str, body: Any = None) -> Any:
        url, content = self.parts._replace(path=path).geturl(), bytearray()
        # A redirect could carry the queries to another host.
        settings: dict[str, Any] = {"json": body, "timeout": self.timeout, "stream": True, "allow_redirects": False}
        try:
            with self.session.request("POST" if body else "GET", url, **settings) as reply:
                for piece in reply.iter_content(2**16):
                    content += piece
                    if len(content) > MAX_REPLY_BYTES:
                        raise self._failure(f"sent more than {MAX_REPLY_BYTES >> 20} MiB at once. Lower --batch.")
        except requests.Timeout:
            raise self._failure(f"did not answer in {self.timeout:g} s. Raise --timeout, or lower --batch.") from None
        except requests.RequestException as error:
            raise self._failure(f"cannot be reached ({type(error).__name__}).") from None
        text = content.decode(errors="replace")
        if reply.status_code != 200:
            hint = f" Check {TOKEN_VARIABLE}." * (reply.status_code in (401, 403))
            raise self._failure(f"answered with status {reply.status_code}.{hint} {text}")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self._failure(f"did not answer with JSON: {text}") from None


def _encoded(pixels: Tensor, feed: Feed) -> list[str]:
    return [b64encode(plain_png(image)).decode() for image in to_pixels(feed.resized(pixels))]


def _plain(client: _Client, options: SuspectOptions) -> tuple[Any, int]:
    feed = Feed().under(options)
    if feed.normalize:
        raise InputError("Plain JSON sends PNG files, which the server normalises. Leave out --normalize.")
    return lambda pixels, _: client.call(client.parts.path, {"images": _encoded(pixels, feed)}), options.batch or _BATCH


def _kserve(client: _Client, options: SuspectOptions) -> tuple[Any, int]:
    path = client.parts.path.rstrip("/").removesuffix("/infer")

    @cache
    def declared() -> tuple[str, str, Feed]:
        metadata = client.call(path)
        try:
            # MLServer declares no inputs unless it is configured to.
            (found,) = metadata.get("inputs") or [{"name": "input", "datatype": "FP32", "shape": []}]
            feed = Feed.declared(found["shape"], "uint8" if found["datatype"] == "UINT8" else "float32")
            return found["name"], found["datatype"], feed.under(options)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"{client.name} does not describe a model with one input, as KServe v2 does.") from None

    def answer(pixels: Tensor, _: int) -> Any:
        name, datatype, feed = declared()
        if datatype == "BYTES":
            shape, data = [len(pixels)], _encoded(pixels, feed)
        else:
            images = feed(pixels)
            # Four decimals hold every grey level, in a third of the characters.
            values = images if feed.dtype == "uint8" else images.double().round(decimals=4)
            shape, data = list(images.shape), values.flatten().tolist()
        body = {"inputs": [{"name": name, "shape": shape, "datatype": datatype, "data": data}]}
        reply = client.call(f"{path}/infer", body)
        try:
            output = max(reply["outputs"], key=lambda output: str(output["datatype"]).startswith("FP"))
            found = np.array(output["data"], float if output["datatype"].startswith("FP") else None)
            return found.reshape(shape[0], -1)[: len(pixels)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"{client.name} did not give KServe v2 outputs for {shape[0]} images.") from None

    return answer, declared()[2].batch or options.batch or _BATCH


def from_url(url: str, options: SuspectOptions) -> Respondent:
    client = _Client(url, options.timeout)
    protocol = options.protocol or ("kserve" if "/v2/models/" in client.parts.path else "json")
    answer, batch = (_kserve if protocol == "kserve" else _plain)(client, options)
    address = json.dumps([url.strip(), protocol, options.size, options.normalize])
    return Respondent(client.name, answer, batch, address=address)
