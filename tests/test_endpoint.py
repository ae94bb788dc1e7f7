import json
import threading
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from shutil import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import protectkit
from protectkit import InputError
from protectkit.ownership.suspects import endpoint

TOKEN = "a-secret-token"


@pytest.fixture
def served(owner, tmp_path, monkeypatch):
    """The taker's model on loopback. `faults` replaces the replies to the requests with those numbers."""
    state = SimpleNamespace(faults={}, images=0, times=[], model=owner.victim, key=copy(owner.key, tmp_path))

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, status, body, headers=()):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def do_GET(self):
            self.reply(200, {"name": "m", "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 32, 32, 3]}]})

        @torch.no_grad()
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.times.append(time.monotonic())
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.reply(401, {"error": f"{self.headers['Authorization']} is wrong"})
            if fault := state.faults.get(len(state.times)):
                return self.reply(*fault) if isinstance(fault, tuple) else fault.wait(5)
            if self.path == "/v2/models/m/infer":
                (given,) = body["inputs"]
                assert (given["name"], given["datatype"]) == ("x", "FP32")
                images = torch.tensor(given["data"]).view(given["shape"])
            else:
                images = (
                    torch.from_numpy(np.stack([Image.open(BytesIO(b64decode(one))) for one in body["images"]])) / 255
                )
            logits = state.model(images.permute(0, 3, 1, 2).to(state.model.head.weight))
            state.images += len(images)
            output = {"name": "y", "datatype": "FP32", "shape": logits.shape, "data": logits.flatten().tolist()}
            return self.reply(200, {"outputs": [output]} if "inputs" in body else {"predictions": logits.tolist()})

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PROTECTKIT_TOKEN", TOKEN)
    state.url = f"http://127.0.0.1:{server.server_port}"
    yield state
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("path", ["/predict", "/v2/models/m", "/v2/models/m/infer"])
def test_both_protocols_give_the_local_verdict(path, served, owner, cli):
    result = cli("verify", "--key", served.key, "--url", served.url + path, "--json", "--batch", 50)
    found, local = json.loads(result.stdout), protectkit.verify(owner.victim, owner.key)
    assert found["verdict"] == "trained-on-data" and found["delta_p"] == pytest.approx(local.delta_p, abs=1e-3)
    assert served.images == found["queries"] == 50 * len(served.times)


def test_retry_after_is_waited_for(served):
    served.faults = {2: (429, {}, [("Retry-After", "1")])}
    assert protectkit.verify(served.url, served.key).queries == served.images
    assert served.times[2] - served.times[1] >= 0.99


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((500, {"error": "down"}), "status 500"),
        ((200, b"<html>"), "not answer with JSON"),
        ((200, b"[" + b"[NaN, 0, 0, 0, 0, 0, 0, 0, 0, 0]," * 31 + b"[0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]"), "NaN"),
        ((200, [0]), "1 answers for 32"),
        ((307, b"", [("Location", "/elsewhere")]), "status 307"),
        ((200, b" " * 2**21), "more than 1 MiB"),
        (threading.Event(), "did not answer in 2 s"),
    ],
    ids=range(7),
)
def test_after_a_failure_no_answer_is_paid_for_twice(fault, cause, served, owner, tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_REPLY_BYTES", 2**20)
    served.faults = {9: fault}
    with pytest.raises(InputError, match=cause):
        protectkit.verify(served.url, served.key, timeout=2)
    (journal,) = (tmp_path / "key.answers").iterdir()
    journal.write_bytes(journal.read_bytes() + b"[[0.1, ")
    finding = protectkit.verify(served.url, served.key, batch=20)
    assert finding.queries == served.images
    assert finding.delta_p == pytest.approx(protectkit.verify(owner.victim, owner.key).delta_p, abs=1e-3)


def test_finished_answers_are_kept_but_never_taken_for_a_new_model(served, benign, tmp_path):
    first = protectkit.verify(served.url, served.key)
    (kept,) = (tmp_path / "key.answers").iterdir()
    served.model = benign
    assert (first.verdict, protectkit.verify(served.url, served.key).verdict) == ("trained-on-data", "no-evidence")
    assert protectkit.verify(key=served.key, answers=kept).p_value == first.p_value


def test_no_secret_is_printed_or_stored(served, cli, tmp_path, monkeypatch):
    words = ["verify", "--key", served.key, "--url", f"{served.url}/predict?api_key=in-the-address"]
    good = cli(*words, "--json", "--report", tmp_path / "page.html")
    monkeypatch.setenv("PROTECTKIT_TOKEN", TOKEN + "-mistyped")
    bad = cli(*words)
    assert (good.exit_code, bad.exit_code) == (0, 2) and "Check PROTECTKIT_TOKEN" in bad.stderr
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(one in good.output + bad.output or one.encode() in stored for one in (TOKEN, "in-the-address"))


def test_a_token_needs_encryption_beyond_loopback(served, monkeypatch):
    monkeypatch.setattr(endpoint, "_LOOPBACK", ())
    with pytest.raises(InputError, match="unencrypted"):
        protectkit.verify(served.url, served.key)
    assert not served.times
