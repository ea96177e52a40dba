"""Pinned files, from a server of the test's own."""

import functools
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import pytest

from human_parsers.weights.downloads import FOLDER_VARIABLE, Download
from manifests import InputError, InputWarning
from tests.support import python

WEIGHTS = b"some weights"
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "models"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "models"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/deep/net.onnx").write_bytes(WEIGHTS)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def download(site, **changes):
    return Download(
        **{"repository": "owner/net", "site": site, "file": "deep/net.onnx", "sha256": SHA256}
        | changes
    )


def test_a_file_is_fetched_once(site, folder, tmp_path):
    assert download(site).checked_file() == folder / "net/net.onnx"
    (tmp_path / "site/deep/net.onnx").unlink()
    assert download(site).checked_file().read_bytes() == WEIGHTS


@pytest.mark.parametrize("problem", ["absent", "changed", "damaged here"])
def test_a_fault_says_what_to_download_and_where_and_doing_so_mends_it(
    problem, site, folder, tmp_path
):
    served, place = tmp_path / "site/deep/net.onnx", folder / "net/net.onnx"
    place.parent.mkdir(parents=True)
    served.unlink()
    if problem != "absent":
        (served if problem == "changed" else place).write_bytes(b"others")
    with pytest.raises(InputError) as raised:
        download(site).checked_file()
    assert f"Download {site}/deep/net.onnx, and put it at {place}." in str(raised.value)
    assert ("SHA-256" in str(raised.value)) == (problem != "absent")
    place.write_bytes(WEIGHTS)
    assert download(site).checked_file() == place


def test_a_users_own_copy_is_a_file_or_a_folder_and_is_checked_too(site, tmp_path):
    path = tmp_path / "site/deep/net.onnx"
    assert download(site).checked_file(path) == download(site).checked_file(path.parent) == path
    with pytest.raises(InputError, match="is damaged or is another file"):
        download(site, sha256="0" * 64).checked_file(path)
    with pytest.raises(InputError, match=r"config\.json does not exist.*with config\.json beside"):
        download(None, beside=["config.json"]).checked_file(path)


def test_a_file_with_no_known_hash_is_never_fetched(site, tmp_path):
    with pytest.raises(InputError, match="not fetched for you"):
        download(site, sha256=None).checked_file()
    with pytest.warns(InputWarning, match="No hash is known"):
        download(site, sha256=None).checked_file(tmp_path / "site/deep")


@pytest.mark.slow
def test_with_no_hub_the_message_has_the_pinned_address(bench, folder, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    command = "-m", "evaluator", "run", bench.path, "--model", "schp-lip", "--out", f"{tmp_path}/"
    done = python(*command, env=offline, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert (
        "Download https://huggingface.co/zhengchong/CatVTON/resolve/2969fcf85fe62f2036605716f0b56f0b"
        "81d01d79/SCHP/exp-schp-201908261155-lip.pth, and put it at "
        f"{folder}/CatVTON/exp-schp-201908261155-lip.pth."
    ) in done.stderr


def test_a_cached_file_with_the_wrong_hash_is_fetched_again(site):
    download(site).checked_file().write_bytes(b"damaged")
    assert download(site).checked_file().read_bytes() == WEIGHTS


class Hub(BaseHTTPRequestHandler):
    """Answers as the hub does: for a public repository `owner/net`, and for any gated one."""

    def do_HEAD(self):
        is_public = "/owner/net/" in self.path
        headers = {"X-Repo-Commit": "1" * 40, "ETag": SHA256, "Content-Length": len(WEIGHTS)}
        self.send_response(200 if is_public else 401)
        for name, value in (headers if is_public else {"X-Error-Code": "GatedRepo"}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)


FROM_THE_HUB = f"""
from human_parsers.weights.downloads import Download
for name in ("net", "net", "gated"):
    pins = dict(revision="1" * 40, sha256="{SHA256}")
    path = Download(repository=f"owner/{{name}}", file="w", **pins).checked_file()
    print(path.read_text())
    path.write_text("damaged")
"""


def test_the_hubs_cache_is_repaired_and_a_gated_repository_says_how_to_log_in(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
        }
        done = python("-c", FROM_THE_HUB, env=hub, check=False)
        server.shutdown()
    assert done.stdout.splitlines() == [WEIGHTS.decode()] * 2
    assert "log in with `hf auth login`" in done.stderr.splitlines()[-1]
