import pytest
import served_bank
from playwright.sync_api import expect, sync_playwright
from postgres import find_program
from served_bank import ask, ledger
from serving import reaches, serving, token_of

from toolweave import END, START, Gate, ToolGroup, Workflow
from toolweave.testing import ScriptedModel

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    flow = served_bank.flow.replace(db=tmp_path_factory.mktemp("inbox") / "runs.db")
    with serving(flow, worker=True) as running:
        yield running


@pytest.fixture
def page(browser, service):
    """Fails the test if the page has a script error, breaks its own policy or leaves the service."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        )
        page.on(
            "request", lambda sent: sent.url.startswith((service.url, "data:")) or faults.append(sent.url)
        )
        yield page
    assert faults == []


def open_page(page, service, place, name="ada"):
    page.goto(f"{service.url}/#token={token_of(name)}")
    expect(page.locator("#me")).to_have_text(name)
    page.goto(f"{service.url}/#/{place}")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def test_a_double_click_pays_once_and_decides_nothing_else(page, service):
    request, other = (service.waiting("pay", to=name, amount=500) for name in ("cy", "dee"))
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    open_page(page, service, "requests")
    page.get_by_role("link").filter(has_text="to: cy").click()
    page.get_by_role("button", name="Approve").dblclick(delay=50)
    expect(page.get_by_text("Approved by ada.")).to_be_visible()
    expect(page.get_by_text("Finished: Paid 500 to cy.")).to_be_visible()
    assert (ledger(), posts) == ([["pay", "cy", 500]], [f"{service.url}/requests/{request.id}/approve"])
    assert service.flow.get(other.run_id).pending == [other]


def test_an_edit_changes_only_what_was_edited(page, service):
    long_number = 12345678901234567890123
    request = service.waiting("pay", to="line\r\nend", amount=500, memo=[long_number])
    open_page(page, service, f"requests/{request.id}")
    expect(page.locator("dl")).to_contain_text(str(long_number))
    press(page, "Edit")
    for typed, told in (("fifty", "same form as before"), ("1.5", "integer")):
        page.get_by_label("amount").fill(typed)
        press(page, "Approve with edits")
        expect(page.get_by_role("alert")).to_contain_text(told)
    page.get_by_label("amount").fill("50")
    press(page, "Approve with edits")
    reaches(service.flow, request.run_id, "done")
    assert ledger() == [["pay", "line\r\nend", 50, [long_number]]]


def test_signing_in_and_rejecting_by_keyboard(page, service):
    request = service.waiting("pay", to="cy", amount=500)
    page.goto(f"{service.url}/#/requests/{request.id}")
    for token in ("not-the-right-token", token_of("eve")):
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(f"{token}\n")
        expect(page.get_by_text("That token is not valid.")).to_be_visible(visible=token != token_of("eve"))
    expect(page.get_by_role("heading", name="pay")).to_be_focused()
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Too much.")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "eve rejected this call" in (output := reaches(service.flow, request.run_id, "done").output)
    assert "Too much." in output and ledger() == []


def test_markup_shows_as_text_and_fits_a_phone(page, service):
    markup = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>' + "w" * 300
    request = service.waiting("pay", to=markup, amount=500, memo="invoice\u202efdp.exe")
    page.set_viewport_size({"width": 360, "height": 740})
    open_page(page, service, f"requests/{request.id}")
    expect(page.locator("dd")).to_have_text([markup, "500", "invoice\\u{202e}fdp.exe"])
    expect(page.locator(".conversation")).to_contain_text("<script>")
    fits_and_is_inert = "document.documentElement.scrollWidth <= 360 && !window.ran"
    assert page.evaluate(fits_and_is_inert) and page.locator("main img, main script").count() == 0
    page.get_by_role("link", name=f"Run {request.run_id}").click()
    trace = page.frame_locator("iframe")
    expect(trace.locator("body")).to_contain_text("<img src=x")
    assert page.evaluate(fits_and_is_inert) and trace.locator("img[src=x], script").count() == 0


def test_a_gate_shows_its_question_and_takes_an_edit(page, service):
    flow = Workflow("replies", model=ScriptedModel(["Dear Cy"]), db=service.flow.database)
    flow.add_node("write", ToolGroup([served_bank.pay])).add_node("review", Gate("Send this reply?"))
    run = flow.add_edge(START, "write").add_edge("write", "review").add_edge("review", END).run("Reply.")
    open_page(page, service, f"requests/{run.pending[0].id}")
    expect(page.get_by_role("heading", name="Send this reply?")).to_be_visible()
    press(page, "Edit")
    page.get_by_label("message").fill("Dear Cyrus")
    press(page, "Approve with edits")
    expect(page.get_by_text("Approved by ada, with these edits.")).to_be_visible()
    assert flow.resume(run.id).output == "Dear Cyrus"


def test_unknown_outcomes_are_settled_or_retried(page, service):
    happened, did_not = (service.waiting("wire", to=name) for name in ("cy", "dee"))
    open_page(page, service, f"requests/{happened.id}")
    press(page, "It happened")
    page.get_by_label("What was the result").fill("Receipt 7")
    press(page, "Mark as done")
    assert reaches(service.flow, happened.run_id, "done").output == "Finished: Receipt 7"
    page.goto(f"{service.url}/#/requests/{did_not.id}")
    press(page, "It did not happen")
    press(page, "Run it again")
    reaches(service.flow, did_not.run_id, "done")
    assert ledger() == [["wire", "cy"], ["wire", "dee"], ["wire", "dee"]]


def test_a_user_follows_a_run_live_but_cannot_decide(page, service):
    run = service.flow.run(ask("pay", to="cy", amount=500), user="bob")
    open_page(page, service, f"requests/{run.pending[0].id}", "bob")
    expect(page.get_by_text("A reviewer has to decide this.")).to_be_visible()
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name=run.id, exact=True).click()
    trace = page.frame_locator("iframe").locator("body")
    expect(trace).to_contain_text("pay")
    run.pending[0].approve(by="ada")
    expect(trace).to_contain_text("Paid 500 to cy.")


def test_the_api_docs_need_no_other_host(page, service):
    page.goto(f"{service.url}/docs")
    expect(page.get_by_text("Start Run")).to_be_visible()
