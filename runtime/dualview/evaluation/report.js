// The report's image browser. The URL's fragment holds the filter, so that tables can link to it.
"use strict";

const PAGE_SIZE = 24;
const FIRST_PAIR_COUNT = 12;
const PAIR_PAGE_SIZE = 100;
const KINDS_BY_GROUP = {
  mistakes: ["mistake", "regressed"],
  regressed: ["regressed"],
  corrected: ["corrected"],
  others: ["other"],
};

const getElement = (id) => document.getElementById(id);
const report = JSON.parse(getElement("data").textContent);
const thumbnails = JSON.parse(getElement("thumbnails").textContent);
const entries = report.entries.map(([kind, path, label, top, globalTop, confidence, isUnknown], index) => ({
  kind, path, label, top, globalTop, confidence,
  answer: isUnknown ? "unknown" : top,
  thumbnail: thumbnails[index],
}));
const filters = ["group", "label", "answer"].map(getElement);
const viewer = getElement("viewer");
let selectedEntries = [];
let viewedIndex = 0;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function getLabelName(id) {
  return id === "unknown" ? "unknown" : report.labels[id];
}

function getFileUrl(entry) {
  const path = entry.path.toWellFormed().split("/").map(encodeURIComponent).join("/");
  return (entry.kind === "other" ? report.othersUrl : report.dataUrl) + path;
}

function positionOverlay(overlay, box) {
  const [left, top, width, height] = box.map((fraction) => `${100 * fraction}%`);
  Object.assign(overlay.style, { left, top, width, height });
  return overlay;
}

// An entry without a thumbnail shows the original file, if the report is still beside the data.
function createPicture(entry, isEnlarged) {
  const { thumbnail } = entry;
  const image = createElement("img", { alt: entry.path });
  const picture = createElement("span", { className: "picture" }, image);
  image.onload = () => picture.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
  image.onerror = () => picture.replaceWith(
    createElement("span", { className: "missing" }, "No thumbnail, and the file cannot be shown."));
  image.src = thumbnail?.image ?? getFileUrl(entry);
  if (isEnlarged && thumbnail && (entry.kind === "other" || !report.isCropped)) {
    const original = createElement("img", { src: getFileUrl(entry) });
    original.onload = () => { image.src = original.src; };
  }
  if (isEnlarged && thumbnail?.attention) {
    const heatmap = createElement("img", { className: "attention", alt: "", src: thumbnail.attention });
    picture.append(positionOverlay(heatmap, thumbnail.roi));
  }
  if (thumbnail?.box) picture.append(positionOverlay(createElement("span", { className: "box" }), thumbnail.box));
  return picture;
}

function describeEntry(entry) {
  const prediction = entry.answer === "unknown" ? "unknown; top class" : "predicted";
  const lines = [`${prediction} ${getLabelName(entry.top)}, ${(100 * entry.confidence).toFixed(1)}%`];
  if (entry.globalTop !== entry.top) lines.push(`global view: ${getLabelName(entry.globalTop)}`);
  return [
    createElement("b", {}, entry.kind === "other" ? "None of the classes" : getLabelName(entry.label)),
    ...lines.map((line) => createElement("div", {}, line)),
    createElement("a", { className: "path", href: getFileUrl(entry), target: "_blank" }, entry.path),
  ];
}

function showInViewer(index) {
  viewedIndex = Math.min(Math.max(index, 0), selectedEntries.length - 1);
  const entry = selectedEntries[viewedIndex];
  getElement("enlarged").replaceChildren(createPicture(entry, true));
  getElement("description").replaceChildren(...describeEntry(entry));
  getElement("position").textContent = `${viewedIndex + 1} of ${selectedEntries.length}`;
  getElement("attention").parentElement.hidden = !entry.thumbnail?.attention;
  if (!viewer.open) viewer.showModal();
}

function showMoreCards() {
  const gallery = getElement("gallery");
  const start = gallery.children.length;
  gallery.append(...selectedEntries.slice(start, start + PAGE_SIZE).map((entry, offset) => createElement(
    "figure", {},
    createElement("button", { className: "frame", title: "Enlarge", onclick: () => showInViewer(start + offset) },
      createPicture(entry, false)),
    createElement("figcaption", {}, ...describeEntry(entry)),
  )));
  const shownCount = gallery.children.length;
  getElement("more-images").hidden = shownCount === selectedEntries.length;
  getElement("count").textContent = shownCount
    ? `Showing ${shownCount} of ${selectedEntries.length}, most confident first.` : "No images match.";
}

function applyFilters() {
  const [group, label, answer] = filters.map((select) => select.value);
  filters[1].disabled = group === "others";
  selectedEntries = entries.filter((entry) => KINDS_BY_GROUP[group].includes(entry.kind)
    && (!label || group === "others" || String(entry.label) === label)
    && (!answer || String(entry.answer) === answer));
  getElement("gallery").replaceChildren();
  showMoreCards();
}

// A fragment is #images/GROUP/LABEL/ANSWER, where an absent label ID matches any.
function openFragment(fragment) {
  const [section, group, ...ids] = fragment.split("/");
  if (section !== "#images" || !Object.hasOwn(KINDS_BY_GROUP, group)) return;
  [group, ...ids, "", ""].slice(0, filters.length).forEach((value, index) => { filters[index].value = value; });
  if (!filters[0].value) filters[0].value = "mistakes";
  applyFilters();
  getElement("images").scrollIntoView();
}

function countPairs() {
  const pairs = new Map();
  for (const { kind, label, answer } of entries) {
    if (!KINDS_BY_GROUP.mistakes.includes(kind)) continue;
    const key = `${label}/${answer}`;
    pairs.set(key, { key, label, answer, count: (pairs.get(key)?.count ?? 0) + 1 });
  }
  return [...pairs.values()].sort((first, second) => second.count - first.count);
}

function showMorePairs(pairs, count) {
  const body = getElement("pairs").tBodies[0];
  body.append(...pairs.slice(body.rows.length, body.rows.length + count).map((pair) => createElement(
    "tr", {},
    ...[pair.label, pair.answer].map((id) => createElement("td", { className: "name" }, getLabelName(id))),
    createElement("td", {}, createElement("a", { href: `#images/mistakes/${pair.key}` }, pair.count)),
  )));
  getElement("more-pairs").hidden = body.rows.length === pairs.length;
  getElement("more-pairs").textContent = `More pairs (${pairs.length - body.rows.length})`;
}

for (const select of filters.slice(1)) {
  select.append(...report.labels.map((name, id) => new Option(name, id)));
}
for (const select of filters) select.onchange = applyFilters;
const pairs = countPairs();
showMorePairs(pairs, FIRST_PAIR_COUNT);
getElement("more-pairs").onclick = () => showMorePairs(pairs, PAIR_PAGE_SIZE);
getElement("more-images").onclick = showMoreCards;
getElement("previous").onclick = () => showInViewer(viewedIndex - 1);
getElement("next").onclick = () => showInViewer(viewedIndex + 1);
getElement("close").onclick = () => viewer.close();
getElement("attention").onchange = (event) => viewer.classList.toggle("with-attention", event.target.checked);
viewer.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) showInViewer(viewedIndex + step);
};
addEventListener("hashchange", () => openFragment(location.hash));
// Following the current fragment again fires no hashchange.
addEventListener("click", (event) => {
  if (location.hash && event.target.closest("a")?.getAttribute("href") === location.hash) openFragment(location.hash);
});
applyFilters();
openFragment(location.hash);
