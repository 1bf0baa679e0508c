// The photo browser. Its whole state is in the address, as in #photos?outcome=wrong&sort=name.
const PAGE_SIZE = 24;
const FILTERS = ["model", "outcome", "label", "predicted", "set"];

function readCard(node, place, kind) {
  const image = node.querySelector("h3").textContent;
  const values = new Map([["name", image], ["confidence", Number(node.dataset.confidence)]]);
  for (const score of node.querySelectorAll("[data-metric]")) {
    score.dataset.sort = `${score.dataset.metric} of ${score.closest("figure").dataset.explainer}`;
    values.set(score.dataset.sort, Number(score.dataset.value));
  }
  if (node.querySelector(".map")) node.style.setProperty("--photo", `url(${node.querySelector(".photo").src})`);
  return { node, place, kind, values, id: `${kind[0]}/${image}` };
}

// A kind is a model, an outcome, the true classes and the predicted ones.
function matches(kind, state) {
  return kind.every((own, place) => !state[FILTERS[place]] || [own].flat().includes(state[FILTERS[place]]));
}

// Of all evaluated photos, and not only of those on the page. Sets aren't counted by class.
function countMatching(facts, state) {
  if (state.set && (state.label || state.predicted)) return null;
  const { counts } = state.set ? facts.sets[state.set] : facts;
  return counts.reduce((total, [kind, count]) => total + (matches(kind, state) ? count : 0), 0);
}

function makeBrowser(form) {
  const [section, holder, more, viewer, look] = ["photos", "cards", "more", "viewer", "look"].map((id) => document.getElementById(id));
  const facts = JSON.parse(holder.dataset.facts);
  const cards = [...holder.children].map((node, place) => readCard(node, place, facts.cards[place]));
  const controls = form.elements;
  const inputs = [...FILTERS, "sort", "descending", "opacity", "signed"].map((name) => controls[name]);
  const names = new Set(cards.flatMap((card) => [...card.values.keys()].slice(2)));
  for (const name of [...names].sort()) controls.sort.add(new Option(name, name));
  let state, chosen, opened;

  function valueOf(input) {
    if (input.type === "checkbox") return input.checked ? "1" : "";
    return input.value === input.defaultValue ? "" : input.value;
  }

  // What the controls can't show is dropped, so that they and the photos always agree.
  function readAddress() {
    state = Object.fromEntries(new URLSearchParams(location.hash.startsWith("#photos?") ? location.hash.slice(8) : ""));
    for (const input of inputs) {
      if (input.type === "checkbox") input.checked = Boolean(state[input.name]);
      else input.value = state[input.name] ?? input.defaultValue ?? "";
      if (input.selectedIndex < 0) input.selectedIndex = 0;
      state[input.name] = valueOf(input);
    }
  }

  function go(changes, how = "pushState") {
    const query = new URLSearchParams(Object.entries({ ...state, ...changes }).filter(([, value]) => value));
    history[how]({}, "", `#photos?${query}`);
    show();
  }

  function show() {
    readAddress();
    const members = state.set && new Set(facts.sets[state.set].cards);
    const key = (card) => (state.sort ? card.values.get(state.sort) ?? NaN : card.place);
    chosen = cards.filter((card) => matches(card.kind, state) && (!members || members.has(card.place)));
    chosen.sort((a, b) => compare(key(a), key(b), state.descending ? -1 : 1));
    const position = chosen.findIndex((card) => card.id === state.photo);
    const nodes = chosen.slice(0, Math.max(Number(state.shown) || PAGE_SIZE, position + 1)).map((card) => card.node);
    // Cards that stay are not touched, which keeps the reader's place and focus.
    const firstChange = [...holder.children].findIndex((node, place) => node !== nodes[place]);
    while (firstChange >= 0 && holder.children[firstChange]) holder.lastElementChild.remove();
    holder.append(...nodes.slice(holder.children.length));
    for (const score of holder.querySelectorAll("[data-sort]")) score.classList.toggle("detail", score.dataset.sort !== state.sort);
    more.hidden = nodes.length === chosen.length;
    controls.count.value = describe(nodes.length);
    controls.clear.disabled = !FILTERS.some((name) => state[name]);
    section.style.setProperty("--opacity", controls.opacity.value / 100);
    section.classList.toggle("show-signed", Boolean(state.signed));
    showLarge(position);
  }

  function describe(shown) {
    const total = countMatching(facts, state);
    const selects = [...FILTERS, "sort"].filter((name) => state[name]).map((name) => controls[name]);
    const clauses = selects.map((select) => `${select.parentNode.firstChild.data.trim().toLowerCase()}: ${select.selectedOptions[0].text}`);
    let count = `${shown} of ${total ?? chosen.length} shown`;
    if (total > chosen.length) count += `; this page holds ${chosen.length} of them`;
    return clauses.length ? `${count} (${clauses.join(", ")}).` : `${count}.`;
  }

  function showLarge(position) {
    const [card, earlier] = [chosen[position], opened];
    opened = card;
    if (card === earlier) return;
    if (!card) {
      viewer.close();
      controls.count.before(look);
      return earlier.node.querySelector(".open").focus();
    }
    const large = card.node.cloneNode(true);
    large.querySelector(".open").remove();
    viewer.querySelector(".large").replaceChildren(large);
    viewer.querySelector("output").value = `${position + 1} of ${chosen.length}`;
    if (!viewer.open) {
      viewer.querySelector(".bar").after(look);
      viewer.showModal();
      viewer.querySelector("[name=close]").focus();
    }
  }

  function step(by) {
    const card = chosen.at((chosen.indexOf(opened) + by) % chosen.length);
    go({ photo: card.id }, "replaceState");
  }

  function close() {
    const shown = holder.children.length > PAGE_SIZE ? holder.children.length : "";
    go({ photo: "", shown }, "replaceState");
  }

  section.addEventListener("input", ({ target }) => {
    if (target.name === "opacity") section.style.setProperty("--opacity", target.value / 100);
  });
  section.addEventListener("change", ({ target }) => {
    const change = { [target.name]: valueOf(target) };
    if (look.contains(target)) return go(change, "replaceState");
    go({ ...change, shown: "" });
    if (holder.getBoundingClientRect().top < form.getBoundingClientRect().bottom - 1) section.scrollIntoView();
  });
  controls.clear.addEventListener("click", () => go(Object.fromEntries([...FILTERS, "shown"].map((name) => [name, ""]))));
  more.addEventListener("click", () => {
    const [count, top] = [holder.children.length, scrollY];
    go({ shown: count + 2 * PAGE_SIZE }, "replaceState");
    holder.children[count].querySelector(".open").focus({ preventScroll: true });
    scrollTo(scrollX, top);
  });
  holder.addEventListener("click", ({ target }) => {
    const card = cards.find(({ node }) => node.contains(target));
    if (card) go({ photo: card.id });
  });
  viewer.addEventListener("click", ({ target }) => {
    if (target === viewer || target.name === "close") close();
    if (target.name === "previous" || target.name === "next") step(target.name === "next" ? 1 : -1);
  });
  viewer.addEventListener("close", () => opened && !viewer.open && close());
  viewer.addEventListener("keydown", ({ key, target }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by && target.type !== "range") step(by);
  });
  addEventListener("popstate", show);
  addEventListener("pageshow", show);
  form.hidden = false;
  show();
}

// An address that was not visited before leads to its part of the page, which may be folded.
function arrive() {
  const target = document.getElementById(location.hash.slice(1).split("?")[0]);
  if (target?.closest("details")) target.closest("details").open = true;
  target?.scrollIntoView();
  history.replaceState({}, "");
}

document.querySelectorAll("#controls").forEach(makeBrowser);
addEventListener("hashchange", () => history.state || arrive());
addEventListener("load", () => history.state || arrive());
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && location.hash && arrive());
