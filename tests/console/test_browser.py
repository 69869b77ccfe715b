"""The pages in real Chromium, which can reach nothing but loopback."""

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.console.conftest import PASSWORD
from tests.console.mail import MARKUP, hostile, spam
from tests.support.daemon import wait_until
from tests.support.requirements import need_program

pytestmark = pytest.mark.xdist_group("console")

FAULTS_OF_A_PAGE = """
const all = (selector) => [...document.querySelectorAll(selector)];
const isNamed = (each) => each.labels.length || each.hasAttribute("aria-labelledby");
return Object.entries({
  "planted markup": all("#planted, main script, main img, iframe").length,
  "a link that leads away": all("a").some((each) => each.origin !== location.origin),
  "wider than the window": document.documentElement.scrollWidth > innerWidth,
  "a field without a label": !all("input:not([type=hidden]), select, textarea").every(isNamed),
  "not one heading": all("h1").length !== 1,
  "reordered text": /[\\u202a-\\u202e]/.test(document.body.innerText),
}).filter(([, isFound]) => isFound).map(([name]) => name);
"""


class Browser(webdriver.Chrome):
    def __init__(self, url):
        options = webdriver.ChromeOptions()
        options.binary_location = need_program("chromium")
        for argument in ("--headless=new", "--no-sandbox", "--disable-gpu", "--no-proxy-server"):
            options.add_argument(argument)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        super().__init__(options, webdriver.ChromeService(need_program("chromedriver")))
        self.url = url

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def press(self, selector, keys=None):
        """Clicks or types, and waits for the next page."""
        page = self.one("html")
        self.one(selector).send_keys(keys) if keys else self.one(selector).click()
        wait_until(lambda: self.find_elements(By.TAG_NAME, "html") not in ([], [page]), "a page")
        wait_until(lambda: self.execute_script("return document.readyState") == "complete")

    def sign_in(self, name, password="secret"):
        self.get(f"{self.url}/sign-in")
        self.one("[name=name]").send_keys(name)
        self.press("[name=password]", f"{password}\n")

    def faults(self):
        found = []
        for width in (1280, 360):
            window = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)
            found += self.execute_script(FAULTS_OF_A_PAGE)
        # Whatever the content security policy had to block is in this log.
        return found + [each["message"] for each in self.get_log("browser")]


@pytest.fixture(scope="module")
def browser(running_site):
    with Browser(running_site.url) as browser:
        yield browser


def test_every_page_holds_hostile_text_as_text_wide_and_narrow(site, browser, ann):
    recipient = '"<b/id=planted>"@example.org'
    record = site.receive(hostile(), ann, recipient, sender='<"<b/id=planted>"@example.net>')
    site.receive(hostile(), ann)
    held_id, link = record.copies[0].held_as, site.notice_for(ann)[1].removeprefix(site.url)
    site.visitor(ann).press("/teach", id=record.id, label="spam")
    theirs = ["/messages", f"/messages/{record.id}", "/quarantine", f"/quarantine/{held_id}"]
    admins = ["/", "/review", "/teachers", "/history", "/accounts", "/replay", "/scan"]
    for name, password, paths in (
        (ann, "secret", [*theirs, "/senders", link, f"{link}/{held_id}", "/sign-in"]),
        ("admin", PASSWORD, theirs + admins),
    ):
        browser.sign_in(name, password)
        for path in paths:
            browser.get(site.url + path)
            assert browser.faults() == [], path
    browser.get(f"{site.url}/messages/{record.id}")
    assert browser.one("h1").text.startswith(f"{MARKUP} مرحبا بالعالم 你好")
    assert "xn--pypal-4ve.example" in browser.one(".hosts").text
    browser.press("#block button")
    assert browser.faults() == []


def test_the_policy_stops_an_inline_script(site, browser):
    browser.get(f"{site.url}/sign-in")
    browser.execute_script(
        "const script = document.createElement('script');"
        "script.text = 'document.title = 1'; document.body.append(script)"
    )
    assert browser.title != "1"
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_review_goes_by_keys_with_undo(site, browser, ann):
    site.hold(spam(), ann)
    browser.sign_in("admin", PASSWORD)
    browser.get(f"{site.url}/review")
    first = browser.one("article a").get_attribute("href")
    browser.press("body", "s")
    assert "learned that this is spam" in browser.one(".flash").text
    assert first not in [
        each.get_attribute("href") for each in browser.find_elements(By.TAG_NAME, "a")
    ]
    browser.press("body", "u")
    assert "Took back 1 vote" in browser.one(".flash").text


def test_without_scripts_a_user_releases_from_the_list_and_from_a_notice(site, browser, ann):
    site.hold(spam(), ann)
    _, link = site.notice_for(ann)
    later = site.hold(spam(), ann)
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get(link)
        browser.press("button")
        assert browser.one(".flash").text.startswith("Released.")
        browser.sign_in(ann)
        browser.one(f"[value='{later}']").click()
        browser.press("[value=release]")
        assert "Nothing is held" in browser.one("main").text
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    assert len(site.inbox(ann)) == 3
