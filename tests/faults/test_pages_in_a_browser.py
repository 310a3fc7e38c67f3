"""The rating page and the report in Chromium, on a phone and on a laptop. All ratings are synthetic."""

import base64
import re
from xml.etree import ElementTree

import pytest
from selenium.webdriver.support.ui import WebDriverWait

from longloom.eval.compare.systems import compare
from longloom.eval.human.study import HumanStudy
from longloom.eval.report import page as report_page
from tests.compared import HOSTILE, entry
from tests.mlflow_server import open_browser

LONG = "experiments/roc-stories/hint-post-trained/learning-rate-"


class Page:
    def __init__(self, browser, width, folder):
        self.browser, self.width, self.folder = browser, width, folder
        self.run = browser.execute_script

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def on_screen(self):
        """The text that lies wholly inside the window."""
        return self.run("""
            const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), seen = [];
            while (walker.nextNode()) {
              const range = document.createRange();
              range.selectNode(walker.currentNode);
              const box = range.getBoundingClientRect();
              const fitsDown = box.top >= 0 && box.bottom <= innerHeight;
              const fitsAcross = box.left >= 0 && box.right <= innerWidth;
              const isShown = walker.currentNode.parentElement.checkVisibility({visibilityProperty: true});
              if (box.width && fitsDown && fitsAcross && isShown) seen.push(range.toString());
            }
            return seen.join(" ");""")

    def fits(self):
        return self.run("return document.documentElement.scrollWidth") <= self.width

    def start(self, rater, sheet="study"):
        self.browser.get((self.folder / sheet / "rate.html").as_uri())
        self.find("#rater").clear()
        self.find("#rater").send_keys(rater + "\n")

    def tick(self, name, value):
        self.find(f"[name={name}][value={value}]").click()

    def rate(self, task, better="A"):
        """As a careful rater, in one call, because each real click takes a tenth of a second."""
        control, compared = task.control + 1, 2 - task.control
        human = task.pairs[task.control].writers.index("human")
        answers = {f"errors_{n}{side}": "none" for n in (1, 2) for side in "ab"} | {
            "fluency_1": "tie",
            "fluency_2": "tie",
            f"coherence_{control}": "AB"[human],
            f"errors_{control}{'ba'[human]}": "repetition",
            f"coherence_{compared}": better,
        }
        selectors = [f"[name={name}][value={value}]:not(:checked)" for name, value in answers.items()]
        self.run("for (const one of arguments[0]) document.querySelector(one)?.click()", selectors)

    def save(self, button="#save"):
        """The file that the browser has downloaded."""
        before = self._downloads()
        self.find(button).click()
        wait = WebDriverWait(self.browser, 60, poll_frequency=0.05)
        ((file, _),) = wait.until(lambda _: self._downloads() - before)
        return file

    def _downloads(self):
        """With their inodes, because a driven browser replaces an earlier file of the same name."""
        files = {path: path.stat() for path in self.folder.glob("saved/*.csv")}
        return {(path, status.st_ino) for path, status in files.items() if status.st_size}

    def forget(self):
        """From here on it is another person's browser."""
        self.run("localStorage.clear()")

    def show(self, html):
        (self.folder / "report.html").write_text(html, encoding="utf-8")
        self.browser.get((self.folder / "report.html").as_uri())


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(params=[390, 1280])
def page(request, browser, tmp_path):
    size = {"width": request.param, "height": 720, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    downloads = {"behavior": "allow", "downloadPath": str(tmp_path / "saved")}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
    yield Page(browser, request.param, tmp_path)
    browser.execute_script("localStorage.clear()")
    assert not browser.get_log("browser")


@pytest.fixture
def tasks(cli, tmp_path):
    """The three tasks of the study in `study`, each of which needs two ratings."""
    for name in ("one", "two", "ref"):
        story = f"Writer {name} says {HOSTILE[0]} on day {{0}}. So went day {{0}}. It ended."
        (tmp_path / name).write_text("".join(f"Day {n} began.|||{story.format(n)}\n" for n in range(3)))
    files = tmp_path / "one", tmp_path / "two", "--ref", tmp_path / "ref"
    assert cli("human", "export", *files, "--raters=2", "--seed=0", "--out", tmp_path / "study").code == 0
    return HumanStudy.read(tmp_path / "study.key.json").tasks


@pytest.fixture
def imported(cli, tmp_path):
    return lambda *more: cli(
        "human", "import", tmp_path / "study.key.json", tmp_path / "saved", "--json", *more
    )


def test_the_next_person_must_give_a_name_which_stays_in_sight(page, tasks, imported):
    page.start("synthetic-1")
    page.rate(tasks[0], "A")
    page.save()
    page.browser.refresh()
    assert page.find("#rater").get_property("value") == ""
    page.find("#start button").click()
    assert not page.find("#work").is_displayed()
    page.find("#rater").send_keys("synthetic-2\n")
    assert "synthetic-2" in page.on_screen() and "earlier answers" not in page.on_screen()
    page.rate(tasks[0], "B")
    page.save()
    page.find("#next").click()
    assert "synthetic-2" in page.on_screen()
    page.find("#leave").click()
    page.find("#rater").send_keys("Synthetic-1\n")
    assert "earlier answers under this name" in page.on_screen()
    assert page.find(f"[name=coherence_{2 - tasks[0].control}][value=A]").is_selected()
    counts = imported().json["counts"]
    assert (counts["ratings"], counts["revised"], counts["complete"]) == (2, 0, 1)


def test_two_people_of_one_name_are_not_taken_for_one(page, tasks, imported):
    files = []
    for better in "AB":
        page.start("synthetic")
        page.rate(tasks[0], better)
        files.append(page.save())
        page.forget()
    refused = imported()
    assert refused.code == 2 and all(file.name in "".join(refused.err.split()) for file in files)
    files[1].write_text(files[1].read_text("utf-8").replace("synthetic", "synthetic-2"), "utf-8")
    assert imported().json["counts"]["complete"] == 1


def test_a_number_typed_without_enter_leaves_the_answer_on_the_task_in_sight(page, tasks):
    page.start("synthetic")
    page.find("#number").send_keys("\ue009a\ue0003")  # Ctrl+A, then 3.
    page.tick("fluency_1", "B")
    assert page.find("#text_1a").text == tasks[0].pairs[0].texts[0]
    assert page.find("#number").get_property("value") == "1"
    page.find("#number").send_keys("\ue009a\ue0003\n")
    assert page.find("#text_1a").text == tasks[2].pairs[0].texts[0] and "Task 3 of 3" in page.on_screen()
    assert not page.find("[name=fluency_1][value=B]").is_selected()
    page.find("#number").send_keys("\ue009a\ue0001")
    page.find("#jump button").click()
    assert page.find("[name=fluency_1][value=B]").is_selected()


def test_each_save_is_confirmed_on_screen_and_no_stale_notice_stays(page, tasks):
    page.start("synthetic")
    page.rate(tasks[0])
    page.find("#number").send_keys("\ue009a\ue0003\n")
    page.rate(tasks[2])
    page.save("#next")
    assert "Not finished: 2" in page.on_screen()
    page.find("#back").click()
    page.rate(tasks[1])
    assert "Not finished" not in page.find("body").text
    page.find("#next").click()
    page.find("#guide summary").click()
    file = page.save("#next")
    assert f"Saved 3 of 3 tasks as {file.name}" in page.on_screen() and page.fits()


def test_a_task_is_done_only_when_each_text_has_its_faults_or_none(page, tasks, imported):
    page.start("synthetic")
    for name in ("fluency_1", "coherence_1", "fluency_2", "coherence_2"):
        page.tick(name, "tie")
    page.find("#next").click()
    assert (page.find("#done").text, page.find("#number").get_property("value")) == ("0 done", "1")
    assert "No faults" in page.run("return document.activeElement.validationMessage")
    for values, ticked in ((["order", "none"], ["none"]), (["other"], ["other"])):
        for value in values:
            page.tick("errors_1a", value)
        assert page.run("return new FormData(answers).getAll('errors_1a')") == ticked
    page.rate(tasks[0])
    page.save()
    counts = imported().json["counts"]
    assert (page.find("#done").text, counts["ratings"], counts["rejected"]) == ("1 done", 1, 0)


def test_a_sheet_of_remaining_tasks_opens_unanswered(page, tasks, imported):
    page.start("synthetic")
    for task in tasks[:2]:
        page.rate(task)
        page.find("#next").click()
    page.save()
    for sheet in ("second", "third"):
        assert len(imported("--remaining", page.folder / sheet).json["missing"]) == len(tasks)
        page.start("synthetic", sheet)
        assert page.find("#done").text == "0 done"
        page.rate(tasks[0], "B")
    page.save()
    assert imported().json["counts"]["revised"] == 1
    page.start("synthetic")
    assert (page.find("#done").text, page.find("#number").get_property("value")) == ("2 done", "3")


def test_each_name_gets_a_file_name_of_its_own(page, tasks, imported):
    names, files = ["a-b", "a b", "कि", "का", "語" * 100], []
    for name in names:
        page.start(name)
        page.rate(tasks[0])
        files.append(page.save().name)
        assert len(set(files)) == len(files)
    assert "कि" in files[2]
    assert imported().json["counts"]["ratings"] == len(names)


def test_the_rating_page_fits_the_screen_and_a_finger(page, tasks):
    page.browser.get((page.folder / "study" / "rate.html").as_uri())
    field = page.find("#rater").rect
    assert field["x"] + field["width"] <= page.width and page.fits()
    page.start("synthetic" * 10)
    heights = page.run(
        "return [...work.querySelectorAll('label, button')].map(one => one.getBoundingClientRect().height)"
    )
    assert min(heights) >= 44 and page.fits()
    assert HOSTILE[0] in page.find("body").text and page.browser.title == "Rate stories"
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_a_browser_that_stores_nothing_keeps_each_raters_answers_while_open(page, tasks, imported):
    page.browser.get((page.folder / "study" / "rate.html").as_uri())
    page.run("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }")
    for rater in ("synthetic-1", "synthetic-2"):
        page.find("#rater").send_keys(rater + "\n")
        assert "cannot keep your progress" in page.on_screen() and page.find("#done").text == "0 done"
        page.rate(tasks[0])
        page.find("#leave").click()
    for rater in ("synthetic-1", "synthetic-2"):
        assert not page.run("return dispatchEvent(new Event('beforeunload', {cancelable: true}))")
        page.find("#rater").send_keys(rater + "\n")
        page.save()
        page.find("#leave").click()
    assert page.run("return dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    assert imported().json["counts"]["complete"] == 1


def test_an_answer_in_one_tab_shows_in_another(page, tasks):
    page.start("synthetic")
    first = page.browser.current_window_handle
    page.browser.switch_to.new_window("tab")
    page.start("Synthetic")
    page.tick("fluency_1", "A")
    page.browser.close()
    page.browser.switch_to.window(first)
    WebDriverWait(page.browser, 60).until(lambda _: page.find("[name=fluency_1][value=A]").is_selected())


@pytest.fixture(scope="module")
def comparison():
    """On PPL, one system is far better than the baseline, one far worse. On Order, all differ by chance."""
    entries = [entry("base"), entry(LONG + "1e-4", 1, loss=1.5), entry(LONG + "3e-4", 2, loss=2.5)]
    entries += [entry(HOSTILE[0], 3, ending=HOSTILE[0]), entry(LONG + "5e-4", 4, vocabulary="9-a")]
    for number, sample in enumerate(entries[1].findings.samples):
        sample["stopped_at_limit"] = number not in (0, 5, 6)
    entries[1].findings.counts["stopped_at_limit"] = 27
    return compare(entries, metrics=["ppl", "order", "d-4", "lr-2"])


@pytest.fixture(scope="module")
def report(comparison):
    return report_page.render(comparison)


def test_only_a_significant_difference_stands_out_and_it_says_which_way(page, comparison, report):
    page.show(report)
    rows = page.run("""return [...scores.tBodies[0].rows].map(row => [...row.cells].slice(1).map(cell => [
        getComputedStyle(cell).backgroundColor, getComputedStyle(cell.firstChild).fontWeight, cell.innerText
    ]))""")
    order = [own["order"] for own in comparison.to_json()["scores"].values()]
    assert all(score["p_holm"] > 0.05 for score in order[1:]) and any(score["best"] for score in order[1:])
    plain = ["rgba(0, 0, 0, 0)", "400"]
    assert [row[1][:2] for row in rows[1:]] == [plain] * 4
    assert not any(re.search("better|worse", row[1][2]) for row in rows)
    better, worse = rows[1][0], rows[2][0]
    assert len({better[0], worse[0], plain[0]}) == 3 and (better[1], worse[1]) == ("700", "400")
    assert "better" in better[2] and "worse" in worse[2]


def test_each_metric_and_arrow_is_explained(page, report):
    page.show(report)
    text = page.find("body").text
    assert "↑ means that higher is better, and ↓ that lower is better." in text
    assert re.search(r"LR-2 ↓\s.*4-gram occurs 2 times or more\. Lower is better", text)
    assert re.search(r"PPL ↓\sPerplexity", text) and re.search(r"D-4 ↑\s.*distinct 4-grams", text)


def test_the_systems_names_stay_in_sight_while_the_tables_scroll(page, report):
    page.show(report)
    tables = page.run("""
        for (const one of document.querySelectorAll("details")) one.open = true;
        return [...document.querySelectorAll("table")].map(table => {
          table.parentElement.scrollLeft = 1e4;
          const cells = [...table.rows[1].cells].map(cell => cell.getBoundingClientRect());
          return [table.parentElement.scrollLeft, cells[0].left, cells[0].right, cells.at(-1).left];
        })""")
    assert all(0 <= left < right <= last for _, left, right, last in tables) and page.fits()
    assert (tables[0][0] > 0) == (page.width == 390)


def test_the_plots_fit_the_screen_and_show_whole_names(page, report):
    page.show(report)
    pictures = page.run("return [...document.images].map(one => [one.currentSrc, one.width])")
    assert len(pictures) == 2
    for (address, width), names in zip(pictures, (["1e-4", "3e-4", "5e-4"], ["5e-4"]), strict=True):
        svg = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
        words = "".join(node.text for node in svg.iter("{http://www.w3.org/2000/svg}text"))
        assert all(LONG + name in words for name in names)
        pixels_per_point = width / float(svg.get("width").removesuffix("pt"))
        assert width <= page.width and 9 * pixels_per_point >= 11


def test_the_report_shows_which_stories_were_cut_off(page, report):
    page.show(report)
    assert "Cut off: 27 of 30" in page.on_screen()
    headings = page.run(
        "return [...document.querySelectorAll('.versions')].map(one => [...one.querySelectorAll('h3')]"
        ".map(heading => heading.textContent.includes('cut off')))"
    )
    assert headings[:2] == [[False] * 6, [False, False, True, False, False, False]]


def test_the_report_runs_no_script_and_requests_nothing(page, report):
    # Also without the page's own policy, which would hide a fault in the escaping.
    bare, removed = re.subn("<meta http-equiv.*", "", report)
    for text in (report, bare):
        page.show(text)
        seen = page.run(
            "return [document.scripts.length, performance.getEntriesByType('resource').length,"
            "[...document.images].map(image => image.naturalWidth > 0)]"
        )
        assert seen == [0, 0, [True, True]] and HOSTILE[0] in page.find("body").text
        assert removed and page.browser.title == "Comparison"
