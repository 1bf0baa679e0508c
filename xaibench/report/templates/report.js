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

function scoresOf(card) {
  const scores = new Map([["name", card.querySelector("h3").textContent], ["confidence", Number(card.dataset.confidence)]]);
  for (const score of card.querySelectorAll("[data-metric]")) {
    const explainer = score.closest("figure").dataset.explainer;
    scores.set(`${score.dataset.metric} of ${explainer}`, Number(score.dataset.value));
  }
  return scores;
}

function makeBrowser(form) {
  const pageSize = 12;
  const holder = document.getElementById("cards");
  const more = document.getElementById("more");
  const controls = form.elements;
  const cards = [...holder.children].map((node, place) => ({ node, place, scores: scoresOf(node) }));
  for (const { node } of cards) node.style.setProperty("--photo", `url(${node.querySelector(".photo").src})`);
  const names = new Set(cards.flatMap((card) => [...card.scores.keys()].slice(2)));
  for (const name of [...names].sort()) controls.sort.add(new Option(name, name));
  let limit = pageSize;

  function arrange() {
    const key = (card) => (controls.sort.value ? card.scores.get(controls.sort.value) ?? NaN : card.place);
    const wanted = (card) =>
      ["model", "label", "outcome"].every((name) => ["", card.node.dataset[name]].includes(controls[name].value));
    const chosen = cards.filter(wanted).sort((a, b) => compare(key(a), key(b), controls.descending.checked ? -1 : 1));
    holder.replaceChildren(...chosen.slice(0, limit).map((card) => card.node));
    controls.count.value = `${Math.min(limit, chosen.length)} of ${chosen.length} shown`;
    more.hidden = chosen.length <= limit;
  }

  form.addEventListener("input", ({ target }) => {
    if (target.name === "opacity") holder.style.setProperty("--opacity", target.value / 100);
    else if (target.name === "signed") form.parentNode.classList.toggle("show-signed", target.checked);
    else arrange();
  });
  more.addEventListener("click", () => {
    limit += 4 * pageSize;
    arrange();
  });
  arrange();
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll("#controls").forEach(makeBrowser);
