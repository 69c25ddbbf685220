import pytest

from tests.report.conftest import UNLIKE
from tests.report.people import FORMULA, MARKUP

pytestmark = pytest.mark.slow

MISPLACED_LABELS = """() => [...document.querySelectorAll("figure svg")].flatMap(svg => {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll("text")]
    .map(t => [t.textContent, t.getBoundingClientRect()]);
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  return labels.filter(([, box], i) =>
    box.left < frame.left || box.right > frame.right || box.top < frame.top
    || box.bottom > frame.bottom || labels.slice(0, i).some(([, other]) => overlap(box, other))
  ).map(([text]) => text);
})"""
WIDEST_OVERFLOW = """() => Math.max(...[...document.querySelectorAll("html, .table")]
  .map(box => box.scrollWidth - box.clientWidth))"""


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module", params=UNLIKE)
def opened(request, browser, report):
    """The page, with what it logged and what it asked for."""
    path = report(request.param).page
    page, messages, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    return page, messages, requests, path


def test_the_page_logs_nothing_and_asks_for_nothing(opened):
    _, messages, requests, path = opened
    assert messages == []
    assert requests == [path.as_uri()]


def test_markup_in_names_stays_text(opened):
    page = opened[0]
    assert page.locator("img, script, image, [onerror]").count() == 0
    text = page.text_content("main")
    assert (MARKUP in text) == (FORMULA in text) == ("Ethnicity" in text)


def test_every_link_leads_somewhere(opened):
    page, *_, path = opened
    links = page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))")
    assert len(links) > 10
    for link in links:
        assert page.locator(link).count() == 1 if link[0] == "#" else (path.parent / link).exists()


def test_no_label_is_clipped_or_overlaps_another(opened):
    assert opened[0].evaluate(MISPLACED_LABELS) == []


def test_on_paper_every_table_is_open_and_fits(opened):
    page = opened[0]
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print")
    assert page.evaluate("[...document.querySelectorAll('table')].every(t => t.checkVisibility())")
    assert page.evaluate(WIDEST_OVERFLOW) == 0
