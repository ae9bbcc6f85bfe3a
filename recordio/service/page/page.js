// The view is kept after the address's "#", so that it can be linked to. The token never is.

import { card, counted, element, number, whole } from "./cards.js";

const $ = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const given = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));
const address = (changes) => `#${given({ ...view(), ...changes })}`;
const go = (changes) => (location.hash = address(changes));
const UNFILTERED = { label: null, find: null, page: null, sample: null };

let listing, summary, shownClasses = 0, pages = 1, searchFrom = null;

class NeedsToken extends Error {}

async function ask(what, query, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let reply, data;
  try {
    reply = await fetch(`browse/${what}?${given(query)}`, { headers, signal });
    data = await reply.json();
  } catch {
    signal.throwIfAborted();
    throw new Error(reply ? `The server's answer (${reply.status}) was cut off or unreadable.` : "The server cannot be reached.");
  }
  signal.throwIfAborted();
  if (reply.status === 401) throw new NeedsToken(token ? "That token is wrong." : "");
  if (!reply.ok) throw new Error(data.message);
  return data;
}

// A part of the page that loads by itself, so that a fault in one leaves the others as they are.
// It loads again when its query changes, and only the latest load may touch the page.
class Part {
  constructor(load) {
    this.load = load;
  }

  async show(query) {
    if (this.asked === String(given(query))) return;
    this.asked = String(given(query));
    this.stop?.abort();
    const { signal } = (this.stop = new AbortController());
    this.error = null;
    try {
      await this.load(query, signal);
    } catch (error) {
      if (signal.aborted) return;
      [this.error, this.asked] = [error, null];
    }
    showTrouble();
  }
}

function showTrouble() {
  const errors = Object.values(parts).map((part) => part.error).filter(Boolean);
  const locked = errors.some((error) => error instanceof NeedsToken);
  $("message").textContent = [...new Set(errors.map((error) => error.message))].join("\n");
  $("trouble").hidden = !$("message").textContent;
  $("retry").hidden = locked;
  $("start-over").hidden = locked || Object.keys(view()).length < 2;
  $("login").hidden = !locked;
  if (locked) $("token").focus();
}

const parts = {
  datasets: new Part(async (query, signal) => {
    listing = await ask("datasets", query, signal);
    $("dataset").replaceChildren(...listing.names.map((name) => new Option(name, name)));
    if (listing.has_more) $("dataset").add(Object.assign(new Option("Others open by their names in the address"), { disabled: true }));
    if (!listing.names.length && !view().dataset) throw new Error("The served folder holds no dataset.");
    draw();
  }),

  summary: new Part(async (query, signal) => {
    summary = null;
    $("facts").textContent = $("notes").textContent = $("filter").textContent = "";
    $("grid").replaceChildren();
    summary = await ask("summary", query, signal);
    const power = Math.min(4, Math.floor(Math.log10(summary.bytes || 1) / 3));
    const size = `${Number((summary.bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
    $("facts").textContent = [summary.kind, counted(summary.samples, "sample"), size, ...spread(summary)].join(" · ");
    $("notes").textContent = summary.notes.join("\n");
    $("notes").hidden = !summary.notes.length;
    $("augmenting").hidden = $("marks").parentNode.hidden = !summary.has_images;
    $("grid").classList.toggle("wide", !summary.has_images);
    $("browser").hidden = false;
  }),

  classes: new Part(async (query, signal) => {
    if ($("classes").dataset.of !== query.dataset) {
      $("classes").replaceChildren();
      $("class-note").textContent = "Counting the classes…";
    }
    const found = await ask("classes", query, signal).catch((error) => {
      if (!signal.aborted) $("class-note").textContent = "The classes are not counted.";
      throw error;
    });
    $("classes").dataset.of = query.dataset;
    if (!query.from) $("classes").replaceChildren(classRow({ id: null, name: "All samples" }));
    $("classes").append(...found.rows.map((row) => classRow(row, found.largest)));
    shownClasses = (query.from ?? 0) + found.rows.length;
    $("class-note").textContent = (query.search ? `${number(found.matching)} found of ` : "") + counted(found.classes, "class");
    $("more-classes").hidden = shownClasses >= found.matching;
    $("side").hidden = !found.matching && !query.search;
    markClass();
  }),

  grid: new Part(async (query, signal) => {
    $("grid").ariaBusy = true;
    try {
      await (query.find ? search(query, 0, signal) : showPage(query, signal));
    } finally {
      if (!signal.aborted) $("grid").ariaBusy = false;
    }
  }),

  detail: new Part(async (query, signal) => {
    if (query.sample == null) return $("detail").close();
    const sample = await ask("sample", query, signal).catch((error) => {
      if (!signal.aborted) $("detail").close();
      throw error;
    });
    $("detail-title").textContent = [sample.title, sample.key].filter(Boolean).join(" · ");
    $("detail-body").replaceChildren(...whole(sample));
    if (!$("detail").open) $("detail").showModal();
  }),
};

function spread({ images, samples }) {
  if (!images) return [];
  const span = ({ min, median, max }) => (min === max ? number(min) : `${number(min)} to ${number(max)} (median ${number(median)})`);
  const formats = Object.entries(images.formats).map(([name, count]) => `${name} ${number(count)}`).join(", ");
  const judged = images.samples < samples ? ` in ${number(images.samples)} sampled` : "";
  return [`width ${span(images.width)}`, `height ${span(images.height)}`, formats + judged];
}

function classRow({ id, name, count }, largest) {
  const made = element("button", "", element("span", "name", name), id === null ? "" : element("span", "count faint", number(count)));
  Object.assign(made, { title: name, label: id, onclick: () => go({ ...UNFILTERED, label: id }) });
  made.style.setProperty("--share", `${count ? (100 * count) / largest : 0}%`);
  return made;
}

function markClass() {
  const { label = null, find } = view();
  for (const row of $("classes").children) row.ariaPressed = !find && row.label === label;
}

function showClasses(from = null) {
  parts.classes.show({ dataset: view().dataset, search: $("search").value.trim() || null, sort: $("sort").value, from });
}

const cardsOf = (samples) => samples.map((sample) => card(sample, address({ sample: sample.position })));

function nameFilter(text, query) {
  $("filter").textContent = text + (query.recipe ? `, after ${query.recipe}` : "");
}

async function showPage(query, signal) {
  const shown = await ask("samples", query, signal);
  pages = shown.pages;
  nameFilter(`${shown.class === null ? "All" : `Class ${shown.class}`}: ${counted(shown.total, "sample")}`, query);
  for (const box of all(".page")) Object.assign(box, { value: shown.page, max: pages });
  for (const text of all(".pages")) text.textContent = `of ${number(pages)}`;
  // Not `disabled`, which would drop the focus.
  for (const button of all(".previous")) button.ariaDisabled = shown.page === 1;
  for (const button of all(".next")) button.ariaDisabled = shown.page === pages;
  fillGrid(cardsOf(shown.cards), query);
}

// The server searches for half a second at a time.
async function search(query, from, signal) {
  let count = 0;
  $("more-found").hidden = true;
  do {
    const found = await ask("find", { ...query, from }, signal);
    if (from) $("grid").append(...cardsOf(found.cards));
    else fillGrid(cardsOf(found.cards), query);
    $("grid").ariaBusy = false;
    [count, from] = [count + found.cards.length, found.next];
    const reach = from === null ? "" : ` in the first ${counted(from, "sample")}`;
    nameFilter(`“${query.find}”: ${number($("grid").children.length)} found${reach}`, query);
  } while (from !== null && count < 24);
  searchFrom = from;
  $("more-found").hidden = from === null;
}

function fillGrid(cards, query) {
  const focused = [...$("grid").children].indexOf(document.activeElement);
  $("grid").replaceChildren(...cards);
  if (focused >= 0) cards[Math.min(focused, cards.length - 1)]?.focus({ preventScroll: true });
  for (const pager of all(".pager")) pager.hidden = Boolean(query.find);
  $("more-found").hidden = true;
  scrollTo(0, 0);
}

// From the address and not from the grid, so that quick clicks all count.
function turnPage(step) {
  const now = Math.min(pages, Number(view().page) || 1);
  if (!view().find && now + step >= 1 && now + step <= pages) go({ page: now + step });
}

function turnSample(step) {
  const cards = all(".card");
  const at = cards.findIndex((each) => each.dataset.position === view().sample);
  if (at >= 0 && cards[at + step]) location.replace(cards[at + step].href);
}

function draw() {
  parts.datasets.show({});
  if (!listing) return;
  if (!view().dataset) {
    // Named in the address, so that a link to it still holds when other files are added.
    if (listing.names.length) location.replace(address({ dataset: listing.names[0] }));
    return;
  }
  const { dataset, label, find, page, recipe, seed, sample } = view();
  if (![...$("dataset").options].some((option) => option.value === dataset)) $("dataset").add(new Option(dataset, dataset));
  $("picker").hidden = false;
  $("dataset").value = dataset;
  $("find").value = find ?? "";
  $("recipe").value = recipe ?? $("recipe").value;
  $("as-stored").hidden = !recipe;
  $("augment").textContent = recipe ? "Draw again" : "Augment";
  parts.summary.show({ dataset });
  parts.grid.show({ dataset, label, find, page, recipe, seed });
  parts.detail.show(sample == null ? {} : { dataset, sample, recipe, seed });
  if ($("classes").dataset.of !== dataset || parts.classes.error) showClasses();
  markClass();
}

const submitted = (form, act) => ($(form).onsubmit = (event) => (event.preventDefault(), act()));

$("bottom").append(all(".pager")[0].cloneNode(true));
submitted("login", () => {
  // A header cannot hold other letters, and no token has them.
  sessionStorage.setItem("token", $("token").value.trim().replace(/[^!-~]/g, "?"));
  $("token").value = "";
  draw();
});
submitted("finding", () => go({ ...UNFILTERED, find: $("find").value.trim() || null }));
submitted("augmenting", () => {
  const recipe = $("recipe").value.trim() || $("recipes").options[0].value;
  go({ recipe, seed: (Number(view().seed) || 0) + 1 });
});
$("as-stored").onclick = () => (go({ recipe: null, seed: null }), $("augment").focus());
$("retry").onclick = draw;
$("start-over").onclick = () => (location.hash = given({ dataset: view().dataset }));
$("dataset").onchange = () => {
  $("search").value = "";
  location.hash = given({ dataset: $("dataset").value });
};
$("search").oninput = $("sort").onchange = () => showClasses();
$("more-classes").onclick = () => showClasses(shownClasses);
$("more-found").onclick = () => {
  search(view(), searchFrom, parts.grid.stop.signal).catch((error) => {
    if (error.name !== "AbortError") Object.assign(parts.grid, { error, asked: null });
    showTrouble();
  });
};
$("marks").onchange = $("detail-marks").onchange = ({ target }) => {
  document.body.classList.toggle("bare", !($("marks").checked = $("detail-marks").checked = target.checked));
};
$("actual").onchange = () => $("detail").classList.toggle("actual", $("actual").checked);
$("close").onclick = () => $("detail").close();
$("detail").onclose = () => view().sample != null && !$("detail").open && !parts.detail.error && go({ sample: null });
for (const box of all(".page")) box.onchange = () => go({ page: Math.max(1, Math.round(box.valueAsNumber) || 1) });
for (const button of all(".previous")) button.onclick = () => turnPage(-1);
for (const button of all(".next")) button.onclick = () => turnPage(1);
addEventListener("keydown", ({ key, target, altKey, ctrlKey, metaKey }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step || altKey || ctrlKey || metaKey || target.matches("select, input:not([type=checkbox])")) return;
  ($("detail").open ? turnSample : turnPage)(step);
});
addEventListener("hashchange", draw);
draw();
