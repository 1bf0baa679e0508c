"""Makes docs/report.png from three parts of a run's report: `python tests/make_picture.py RUN`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ARRANGE = """() => {
  const cue = document.querySelector(".finding.bad");
  const repair = document.querySelector(".lead:has(.repaired)");
  const [seen, added] = cue.querySelectorAll(".strip");
  const steps = [
    ["1  Find", [cue.querySelector("h3")], seen],
    ["2  Prove", [...cue.querySelectorAll(".key")].slice(0, 2), added],
    ["3  Repair", [...repair.querySelectorAll("p")].slice(0, 2), repair.querySelector(".strip")],
  ];
  document.querySelectorAll("nav, header p, .lead a").forEach((one) => one.remove());
  document.querySelector("main").replaceChildren(...steps.map(([title, parts, strip], place) => {
    const [step, words, heading] = ["div", "div", "h2"].map((tag) => document.createElement(tag));
    [...strip.children].slice(place === 1 ? 3 : 4).forEach((one) => one.remove());
    heading.textContent = title;
    words.append(heading, ...parts);
    step.className = "finding step";
    step.append(words, strip);
    return step;
  }));
}"""
STYLE = """
body { padding-bottom: 0.25rem; }
.step { display: grid; grid-template-columns: 1fr 35rem; gap: 1.5rem; margin: 0.75rem 0; }
.step h2 { margin: 0 0 0.5rem; padding: 0; border: 0; color: var(--blue); white-space: pre; }
.step .strip { --columns: 4 !important; }
.step .strip figcaption { font-size: 0.85rem; }
.step .key { display: inline-flex; width: 48%; vertical-align: top; }
"""

if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1040, "height": 400}, device_scale_factor=1.25)
        page.goto((Path(sys.argv[1]).absolute() / "report.html").as_uri())
        page.evaluate(ARRANGE)
        page.add_style_tag(content=STYLE)
        page.screenshot(path=Path(__file__).parents[1] / "docs/report.png", full_page=True)
