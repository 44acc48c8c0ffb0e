// The dialog that shows one visit, and relabels it.
import {createElement, fetchJson, findElement, formatPercent, loadImage} from "./common.js";
import {correctVisit} from "./corrections.js";

const MAX_CHOICES = 5;
const dialog = findElement("#editor"), search = findElement("#editor-search");
const normalizeName = name => name.normalize("NFKC").toLowerCase().replace(/['\u2019]/g, "").replace(/[\s_-]+/g, " ").trim();
let visit = null, knownLabels = [];

export async function openEditor(selectedVisit, imageUrl, timeText) {
  try {
    knownLabels = (await fetchJson("v1/labels")).labels;
  } catch {
    // The previous list serves, and saving reports the failure.
  }
  visit = selectedVisit;
  loadImage(findElement("img", dialog), imageUrl);
  findElement("#editor-title").textContent = visit.display_label;
  findElement("#editor-details").textContent = `${timeText}\n${visit.source}`;
  findElement("#editor-reset").hidden = !visit.reviewed;
  findElement("#editor-error").hidden = true;
  search.value = "";
  renderChoices();
  dialog.showModal();
}

// Lists the model's candidates, or the classes that match the search and then a new class.
function renderChoices() {
  const name = search.value.trim(), key = normalizeName(name);
  const getDisplayLabel = label => knownLabels.find(each => each.label === label)?.display_label ?? label;
  let choices = visit.top.slice(0, MAX_CHOICES).map(each => [each.label, getDisplayLabel(each.label), formatPercent(each.confidence)]);
  if (key) {
    const isExact = each => [each.label, each.display_label].map(normalizeName).includes(key);
    const matches = knownLabels.filter(each => key.split(" ").every(word => normalizeName(each.label).includes(word)));
    choices = matches.sort((a, b) => isExact(b) - isExact(a)).slice(0, MAX_CHOICES).map(each => [each.label, each.display_label, ""]);
    if (!matches.some(isExact)) choices.push([name, name, "New class"]);
  }
  findElement("#editor-choices").replaceChildren(...choices.map(([label, text, note]) => createElement(
    "button", {title: label, onclick: () => saveCorrection({label})},
    createElement("span", {className: "label", textContent: text}), createElement("small", {textContent: note}),
  )));
}

async function saveCorrection(patch) {
  try {
    await correctVisit(visit, patch);
    dialog.close();
  } catch (error) {
    Object.assign(findElement("#editor-error"), {textContent: `Not saved: ${error.message}`, hidden: false});
  }
}

search.oninput = renderChoices;
findElement("#editor-form").onsubmit = event => {
  event.preventDefault();
  if (normalizeName(search.value)) findElement("#editor-choices button").click();
};
findElement("#editor-unknown").onclick = () => saveCorrection({label: null});
findElement("#editor-reset").onclick = () => saveCorrection({reviewed: false});
findElement("#editor-delete").onclick = () => saveCorrection({deleted: true});
findElement("#editor-close").onclick = () => dialog.close();
dialog.onmousedown = event => { if (event.target === dialog) dialog.close(); };  // the backdrop
