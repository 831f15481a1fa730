"""deploy/nginx.conf in the real nginx, with Labcards under its path prefix."""

import json
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urljoin

import httpx
import pytest

from cds.stack.process import Process
from harness.ehr import Ehr
from tests.support.certificates import self_signed
from tests.support.deployment import ALL_ON, deployed, made_up, topics
from tests.support.servers import wait_for

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
EXAMPLE = Path(__file__).parents[2] / "deploy/nginx.conf"
PUBLIC = "https://cds.example.org/labcards"
SIGN = f"{PUBLIC}/cds-services/labs-order-sign"

pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")


@pytest.fixture(scope="module")
def ehr():
    with Ehr() as ehr:
        yield ehr


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres_server, redis_server, ehr):
    settings = {"clients": [ehr.client], "modes": ALL_ON, "public_url": PUBLIC}
    folder = tmp_path_factory.mktemp("proxied")
    with deployed(folder, postgres_server, redis_server, worker=False, **settings) as deployment:
        deployment.templates(ehr.signed(f"{PUBLIC}/cds-services"))
        yield deployment


@pytest.fixture
def folder():
    with TemporaryDirectory() as short:  # a socket's path has a limit
        yield Path(short)


@pytest.fixture
def http(service, folder):
    """A client that reaches nginx, on a Unix socket, whatever host a URL names."""
    certificate, _ = self_signed(folder, "DNS:cds.example.org")
    socket = folder / "https"
    example = (
        EXAMPLE.read_text()
        .replace("listen 443", f"listen unix:{socket}")
        .replace("127.0.0.1:8000", service.url.removeprefix("http://"))
        .replace("/etc/nginx/labcards", str(folder))
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{it}_temp_path {folder}/temporary-{it};" for it in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; error_log stderr warn; events {{}}\n"
        f"http {{ access_log {folder}/access.log; {temporary}\n{example} }}"
    )
    command = [NGINX, "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    checked = subprocess.run([*command, "-t"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    socket.unlink(missing_ok=True)
    nginx = Process(command, folder / "error.log")
    try:
        wait_for(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
        for it in folder.glob("temporary-*"):
            it.rmdir()  # so that a request fails if it needs a temporary file
            it.touch()
        transport = httpx.HTTPTransport(ssl.create_default_context(cafile=certificate), uds=str(socket))
        with httpx.Client(transport=transport, timeout=60) as client:
            yield client
    finally:
        nginx.kill()


def test_a_large_signed_call_gets_a_card_whose_link_opens(http, service, ehr):
    request = service.request(made_up("hypercalcaemia")) | {"extension": {"padding": "x" * 3 * 2**20}}
    assert http.post(SIGN, json=service.request(made_up("well"))).status_code == 401
    for content in (body := json.dumps(request).encode(), iter([body])):  # the second is chunked
        response = http.post(SIGN, content=content, headers=ehr.signed(SIGN))
        assert topics(response) == ["hypercalcaemia"]
    link = response.json()["cards"][0]["links"][0]["url"]
    assert link.startswith(f"{PUBLIC}/explain/")
    assert "Hypercalcaemia" in http.get(link).text


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("", "/calculators"),
        ("/", "/calculators"),
        ("/calculators/", "/calculators"),
        ("/calculators/cirrhosis/?units=si", "/calculators/cirrhosis?units=si"),
        ("/healthz/", "/healthz"),
    ],
)
def test_a_redirect_keeps_https_and_the_prefix(http, path, target):
    response = http.get(PUBLIC + path, follow_redirects=True)
    assert (response.status_code, response.url) == (200, PUBLIC + target)
    assert all(str(it.url).startswith(PUBLIC) for it in response.history)


@pytest.mark.parametrize("path", ["//other.example.org/", "/%5Cother.example.org/", "/a%0D%0Ab%3F/"])
def test_no_path_redirects_to_another_site(service, path):
    location = service.http.get(service.url + path).headers.get("location", f"{PUBLIC}/")
    assert re.fullmatch(rf"{PUBLIC}/[\w./%]*", location)


def test_each_link_and_form_on_a_page_works_under_the_prefix(http):
    page = f"{PUBLIC}/calculators/cirrhosis"
    links = {urljoin(page, it) for it in re.findall(r'(?:href|src|action)="([^"#:]+)"', http.get(page).text)}
    assert len(links) > 4
    assert {it: http.get(it).status_code for it in links} == dict.fromkeys(links, 200)
    origins = ("https://cds.example.org", "https://other.example.org")
    ours, theirs = (http.post(page, headers={"Origin": it}) for it in origins)
    # An empty form comes back to be filled in.
    assert (http.get(urljoin(page, ours.headers["location"])).status_code, theirs.status_code) == (422, 403)


@pytest.mark.parametrize("path", ["/metrics", "/metrics/", "//metrics", "/%6Detrics", "/metrics?a=1"])
def test_metrics_stay_inside(http, path):
    assert http.get(PUBLIC + path, follow_redirects=True).status_code == 404


def test_nginx_logs_no_url(http, folder):
    assert http.get(f"{PUBLIC}/explain/SECRET").is_client_error
    with http.stream("POST", f"{PUBLIC}/explain/SECRET", content=b"x" * (32 * 2**20 + 1)) as response:
        assert response.status_code == 413
    assert [it.name for it in folder.glob("*.log") if "SECRET" in it.read_text()] == []
