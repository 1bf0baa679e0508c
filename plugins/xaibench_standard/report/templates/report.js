"use strict";

// Missing values go last in either direction.
function compare(first, second, sign) {
  const missing = Number.isNaN(first) - Number.isNaN(second);
  if (missing || Number.isNaN(first)) return missing;
  if (typeof first === "number" && typeof second === "number") return sign * (first - second);
  return sign * String(first).localeCompare(String(second), undefined, { numeric: true });
}

function cellValue(cell) {
  return "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent;
}

function makeSortable(table) {
  for (const heading of table.querySelectorAll("th")) {
    const column = heading.cellIndex;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of heading.parentNode.cells) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const rows = [...table.tBodies[0].rows];
      rows.sort((a, b) => compare(cellValue(a.cells[column]), cellValue(b.cells[column]), sign));
      table.tBodies[0].append(...rows);
    });
  }
}

function makeCopyButton(button) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const source = button.previousElementSibling;
    getSelection().selectAllChildren(source);
    // A page in a mail program or a CI server may have no access to the clipboard.
    const isCopied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
    button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

// An entry is in one list at most, however many findings share it.
function makeReview(box) {
  const { settings, lists } = JSON.parse(box.dataset.review);
  const choices = [...box.closest("section").querySelectorAll(".choice")];
  const listOf = new Map(Object.entries(lists).flatMap(([list, lines]) => lines.map((line) => [line, list])));

  function write() {
    const lines = [...settings];
    for (const list of Object.keys(lists)) {
      const entries = [...listOf].filter(([, chosen]) => chosen === list).map(([line]) => `  - ${line}`);
      if (entries.length) lines.push(`${list}:`, ...entries);
    }
    box.querySelector("pre").textContent = `  - ${lines.join("\n    ")}\n`;
    for (const choice of choices) {
      for (const input of choice.elements) input.checked = input.value === (listOf.get(choice.dataset.line) ?? "");
    }
    const open = choices.filter((choice) => !listOf.get(choice.dataset.line)).length;
    box.querySelector("output").value = `Undecided: ${open} of ${choices.length}.`;
  }

  for (const choice of choices) {
    choice.addEventListener("change", ({ target }) => {
      listOf.set(choice.dataset.line, target.value);
      write();
    });
  }
  for (const part of [box, ...choices]) part.hidden = false;
  write();
}

// In the summary, a word's first use leads to its meaning.
function linkWord(entry) {
  const word = entry.firstChild.textContent.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = new RegExp(`(?<![\\w“/-])${word}s?(?![\\w”/-])`, word === word.toLowerCase() ? "i" : "");
  const texts = document.createTreeWalker(document.getElementById("answers"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const match = pattern.exec(texts.currentNode.data);
    if (!match || texts.currentNode.parentNode.closest("a, code, h2, figcaption, .badge")) continue;
    const found = texts.currentNode.splitText(match.index);
    found.splitText(match[0].length);
    const link = Object.assign(document.createElement("a"), { href: `#${entry.id}`, title: entry.lastChild.textContent, className: "word" });
    found.replaceWith(link);
    return link.append(found);
  }
}

// Below this scale, the letters of a chart can't be read; it then scrolls sideways instead.
function keepLegible(figure) {
  const fit = () => figure.style.setProperty("--least", `${0.65 * figure.naturalWidth}px`);
  figure.addEventListener("load", fit);
  fit();
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => openedForPrint.forEach((details) => (details.open = false)));

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll(".copy").forEach(makeCopyButton);
document.querySelectorAll(".review").forEach(makeReview);
document.querySelectorAll(".words > div").forEach(linkWord);
document.querySelectorAll("img.figure").forEach(keepLegible);
