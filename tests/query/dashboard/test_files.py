"""What can be told of the dashboard without a browser."""

import itertools
import math
import re
from pathlib import Path
from urllib.parse import urljoin

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import gputally_query.dashboard
from gputally.base import STATES
from gputally_query.dashboard import router
from gputally_schedulers.table import SCHEDULERS


@pytest.fixture(scope="module")
def client():
    app = FastAPI(docs_url=None)
    app.include_router(router)
    return TestClient(app)


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_allow_nothing_inline_and_nothing_from_another_host(client, path):
    directives = dict(part.split(None, 1) for part in client.get(path).headers["content-security-policy"].split(";"))
    assert directives["default-src"] == "'none'"
    assert directives.pop("require-trusted-types-for") == "'script'"
    assert set(directives.values()) == {"'none'", "'self'"}


def test_every_file_that_is_referred_to_is_served_and_named_relatively(client):
    waiting, seen = ["/"], set()
    while waiting:
        response = client.get(path := waiting.pop())
        assert response.status_code == 200, path
        for name in re.findall(r'(?:href=|src=|url\(|from )"([^"]+\.(?:js|css|svg))"', response.text):
            assert not name.startswith("/") and ":" not in name, name
            if (url := urljoin(path, name)) not in seen:
                seen.add(url)
                waiting.append(url)
    assert {"/static/js/vocabulary.js", "/static/js/pages/now.js", "/static/img/mark-unknown.svg"} <= seen


def test_no_script_knows_a_scheduler_by_name():
    scripts = Path(gputally_query.dashboard.__file__).parent.rglob("*.js")
    named = re.compile(rf"""["'`]({"|".join(SCHEDULERS)})["'`]|\b({"|".join(SCHEDULERS)}):""")
    found = {script.name: named.search(script.read_text("utf-8")) for script in scripts}
    assert "now.js" in found
    assert [name for name, match in found.items() if match] == []


def test_an_unchanged_file_is_not_sent_again(client):
    etag = client.get("/static/js/main.js").headers["etag"]
    assert client.get("/static/js/main.js", headers={"If-None-Match": etag}).status_code == 304
    assert client.get("/static/js/shell.js", headers={"If-None-Match": etag}).status_code == 200


@pytest.mark.parametrize("name", ["nothing.js", "js", "..%2Froutes.py"])
def test_only_the_dashboards_files_are_served(client, name):
    assert client.get(f"/static/{name}").status_code == 404


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
SIGHTS = {
    "usual": [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
    "protanopia": [(0.152286, 1.052583, -0.204868), (0.114503, 0.786281, 0.099216), (-0.003882, -0.048116, 1.051998)],
    "deuteranopia": [(0.367322, 0.860646, -0.227968), (0.280085, 0.672501, 0.047413), (-0.011820, 0.042940, 0.968881)],
    "tritanopia": [(1.255528, -0.076749, -0.178779), (-0.078411, 0.930809, 0.147602), (0.004733, 0.691367, 0.303900)],
}
TO_XYZ = [(0.4124, 0.3576, 0.1805), (0.2126, 0.7152, 0.0722), (0.0193, 0.1192, 0.9505)]


def times(matrix, vector):
    return [min(1.1, max(0, sum(a * b for a, b in zip(row, vector, strict=True)))) for row in matrix]


def cielab(rgb):
    shares = (value / white for value, white in zip(times(TO_XYZ, rgb), (0.9505, 1, 1.089), strict=True))
    x, y, z = (share ** (1 / 3) if share > 0.008856 else 7.787 * share + 16 / 116 for share in shares)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


@pytest.fixture(params=["light", "dark"])
def colours(client, request):
    """Linear RGB, by name."""
    found = re.findall(
        r"--([\w-]+): light-dark\(#(?P<light>\w+), #(?P<dark>\w+)\)", client.get("/static/css/theme.css").text
    )
    codes = {name: light if request.param == "light" else dark for name, light, dark in found}
    return {
        name: [v / 255 / 12.92 if v <= 10 else ((v / 255 + 0.055) / 1.055) ** 2.4 for v in bytes.fromhex(code)]
        for name, code in codes.items()
    }


@pytest.mark.parametrize("sight", SIGHTS)
def test_no_two_states_look_alike(colours, sight):
    seen = {state: cielab(times(SIGHTS[sight], colours[state])) for state in STATES}
    distances = {(a, b): round(math.dist(seen[a], seen[b])) for a, b in itertools.combinations(STATES, 2)}
    assert {pair: distance for pair, distance in distances.items() if distance < 20} == {}


def test_text_has_the_contrast_that_wcag_asks_for(colours):
    pairs = list(itertools.product(["text", "muted", "accent"], ["page", "surface", "sunken"]))
    pairs += [(tone, ground) for tone in ("good", "info", "warning", "error") for ground in ("surface", f"{tone}-wash")]
    for pair in pairs:
        darker, lighter = sorted(times(TO_XYZ, colours[name])[1] + 0.05 for name in pair)
        assert lighter / darker >= 4.5, pair
