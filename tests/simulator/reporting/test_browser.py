"""The report in a real browser, used as a reader would use it."""

import base64
import os
import shutil

import pytest

import nextopen


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    for flag in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="module")
def accounts(live):
    return nextopen.report(["healthy", "stuck", "broken"], live[0], live[0].with_name("accounts.html"))


def visit(browser, path, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(path.as_uri())
    browser.execute_async_script("const wait = () => undrawn.length ? setTimeout(wait, 20) : arguments[0](); wait()")


def find(browser, selector):
    return browser.find_element("css selector", selector)


def ranges(browser, axis):
    """Of each chart in the first comparison."""
    return browser.execute_script(
        f"return [...document.querySelectorAll('.comparison > .linked .chart')].map(c => c.layout.{axis}.range)"
    )


# Whatever sticks out of its card or of the page, and whatever has more content than width.
CUT = """
const outside = [...document.querySelectorAll('td, th, .main-svg, .drawing svg')].filter(element => {
  const box = element.getBoundingClientRect(), card = element.closest('.card').getBoundingClientRect();
  return box.width && (box.right > Math.min(card.right, arguments[0]) + 1 || box.left < card.left - 1);
});
const clipped = [...document.querySelectorAll('.fitted, .long, td:not(.scale)')].filter(
  element => element.scrollWidth > element.clientWidth + 1);
return [...outside, ...clipped].map(element => element.outerHTML.slice(0, 120));
"""


@pytest.mark.parametrize("width", [1280, 390])
def test_nothing_is_cut_off_loaded_or_run(browser, ordinary, hostile, accounts, width):
    for path in (ordinary, hostile[1], accounts):
        visit(browser, path, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script(CUT, width) == []
        assert len(browser.find_elements("css selector", ".chart .js-line")) >= 8
        assert browser.execute_script("return [window.hit, performance.getEntriesByType('resource')]") == [None, []]
        assert browser.get_log("browser") == []


def test_trouble_with_an_account_is_on_the_first_screen(browser, accounts, live):
    visit(browser, accounts, 390)
    alert = find(browser, "#live .alert:not([hidden])")
    assert alert.location["y"] < 200 and f"as of {live[1]}" in alert.text and "16 days ago" in alert.text
    assert find(browser, ".account .orders").is_displayed() and not find(browser, ".page-age").is_displayed()


def test_dragging_zooms_every_chart_and_pointing_reads_a_day(browser, ordinary, stored):
    from selenium.webdriver import ActionChains

    visit(browser, ordinary, 1280)
    whole, heights, area = ranges(browser, "xaxis"), ranges(browser, "yaxis"), find(browser, ".wide .nsewdrag")
    ActionChains(browser).move_to_element(area).click_and_hold().move_by_offset(30, 0).move_by_offset(
        30, 0
    ).release().perform()
    zoomed = ranges(browser, "xaxis")
    assert whole[0][0] < zoomed[0][0] < zoomed[0][1] < whole[0][1] and zoomed == [zoomed[0]] * len(whole)
    assert ranges(browser, "yaxis")[0] != heights[0]

    ActionChains(browser).move_to_element(area).pause(0.1).move_by_offset(5, 0).pause(0.1).perform()
    date, *readings = [text.text for text in browser.find_elements("css selector", ".wide .hoverlayer text")]
    assert f"equal : {stored[0].wealth['equal'][date]:,.2f}" in " ".join(readings)

    find(browser, ".legend button").click()
    assert ranges(browser, "xaxis") == whole
    row = find(browser, ".drawdowns tbody tr")
    browser.execute_script("arguments[0].click()", row.find_element("tag name", "button"))
    assert ranges(browser, "xaxis")[0][0] == row.find_elements("tag name", "td")[1].text


def test_hiding_a_run_rescales_the_charts(browser, ordinary):
    visit(browser, ordinary, 1280)
    before, lines = ranges(browser, "yaxis"), len(browser.find_elements("css selector", ".wide .js-line"))
    find(browser, ".legend .run-1").click()  # The bandit, which costs have ruined.
    after = ranges(browser, "yaxis")
    assert len(browser.find_elements("css selector", ".wide .js-line")) == lines - 1
    assert after[0][0] > before[0][0] and after[1][0] > before[1][0]


def test_a_click_on_a_heading_sorts_its_table(browser, ordinary):
    def column():
        cells = browser.execute_script(
            "return [...document.querySelectorAll('#run-1 .holdings tbody td:nth-child(4)')].map(c => c.textContent)"
        )
        return [float(text.replace(",", "").replace("−", "-")) for text in cells]

    visit(browser, ordinary, 1280)
    heading, values = find(browser, "#run-1 .holdings thead th:nth-child(4)"), column()
    assert min(values) < 0 < max(values)
    for descending in (True, False):
        heading.click()
        assert column() == sorted(values, reverse=descending)


def test_printing_opens_every_run_and_fits_the_paper(browser, ordinary):
    visit(browser, ordinary, 1280)
    browser.execute_script(
        """document.querySelectorAll('details').forEach(part => part.open = false);
        const all = selector => [...document.querySelectorAll(selector)];
        addEventListener('beforeprint', () => window.printed = {
          closed: document.querySelectorAll('details:not([open])').length,
          scrolled: all('.long').filter(one => one.scrollHeight > one.clientHeight + 1).length,
          widest: Math.max(...all('.main-svg').map(svg => svg.getBoundingClientRect().width)),
          cut: (function () {"""
        + CUT
        + "})(1280)})"
    )
    pdf = base64.b64decode(browser.execute_cdp_cmd("Page.printToPDF", {})["data"])
    printed = browser.execute_script("return window.printed")
    assert pdf.startswith(b"%PDF") and 600 < printed.pop("widest") <= 700
    assert printed == {"closed": 0, "scrolled": 0, "cut": []}
    assert not browser.find_elements("css selector", "details[open]")
