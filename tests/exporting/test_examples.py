"""The programs in examples/, on their real hosts."""

import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import spacy
from helpers import FAST, ROOT, SAMPLES

import spacy_han

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
TEXTS = ['The parcel is late. <img src=x onerror="window.ran=1">', "房间很好 😀", ""]


@pytest.fixture(scope="module", params=["han", "few"])
def exported(request, tickets, tmp_path_factory):
    if not (EXAMPLES / "node_modules").exists() and not os.environ.get("CI"):
        pytest.skip("needs `npm install` in examples/")
    nlp = spacy.load(tickets / "model-best")
    if request.param == "few":
        nlp = spacy_han.train(SAMPLES / "tickets.csv", encoder=request.getfixturevalue("tiny_encoder"), overrides=FAST)
    spacy_han.export(nlp, path := tmp_path_factory.mktemp("host") / "a.onnx")
    return path, list(nlp.pipe(TEXTS))


ALONE = (
    "import runpy, sys; sys.modules.update(spacy=None, torch=None); runpy.run_path('classify.py', run_name='__main__')"
)


@pytest.mark.parametrize("program", [[sys.executable, "-c", ALONE], ["node", "classify.mjs"]], ids=["python", "node"])
def test_the_scripts(exported, program):
    path, docs = exported
    lines = subprocess.check_output([*program, path, *TEXTS], cwd=EXAMPLES, text=True).splitlines()
    for row, doc in zip(map(json.loads, lines), docs, strict=True):
        assert row["scores"] == pytest.approx(doc.cats, abs=1e-4)
        assert row["chosen"] == (doc._.decision and [doc._.decision])


def test_the_page(exported, browser, request):
    from playwright.sync_api import expect

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=EXAMPLES))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.shutdown)
    (path, docs), page, requests = exported, browser.new_page(), []
    page.goto(f"http://127.0.0.1:{server.server_port}/")
    page.set_input_files("#model", EXAMPLES / "package.json")
    expect(page.locator("#verdict")).to_contain_text("not a model", timeout=60_000)
    page.set_input_files("#model", path)
    expect(page.locator("#verdict")).to_have_text("Type something.", timeout=60_000)
    page.on("request", requests.append)
    for doc in docs[:2]:
        page.fill("#text", doc.text)
        expect(page.locator("#shaded")).to_have_text(doc.text)
        expect(page.locator("#verdict")).to_have_text(f"{doc._.decision} · confidence {doc._.confidence:.0%}")
    assert page.locator("#shaded span").count() == 5 and not requests and not page.evaluate("window.ran")
