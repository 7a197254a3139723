"""Every example in the manual runs, and prints what the page says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolweave.testing import call

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
BOUNDARY = "--- end of an example ---\n"


def examples(page):
    """Each Python block, with the text block that follows it, if one does."""
    blocks = BLOCK.findall(page.read_text())
    following = [*blocks[1:], ("", "")]
    return [
        (code, printed if next_kind == "text" else None)
        for (kind, code), (next_kind, printed) in zip(blocks, following, strict=False)
        if kind == "python"
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_print_what_the_page_says(page, tmp_path, endpoint, monkeypatch):
    # The README's example names a real model, for which a scripted server stands in.
    order = [
        call("pay_order", order_id="{{2.order_id}}", amount="{{2.total}}"),
        call("create_order", sku="mug", quantity=8),
    ]
    endpoint.script = [order, "Paid."]
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    codes, expected = zip(*examples(page), strict=True)
    (tmp_path / "page.py").write_text(f"print({BOUNDARY!r}, end='')\n".join(codes))
    result = subprocess.run(
        [sys.executable, "page.py"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert result.returncode == 0, result.stderr
    for printed, said in zip(result.stdout.split(BOUNDARY), expected, strict=True):
        assert said is None or printed == said


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
