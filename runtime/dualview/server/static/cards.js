// The grid of visit cards.
import {buildUrl, cloneTemplate, findElement, formatPercent, loadImage, setText} from "./common.js";
import {correctVisit, showFailure} from "./corrections.js";
import {openEditor} from "./editor.js";

const grid = findElement("#visits"), cards = new Map();  // by visit ID
let isConnected = false;

export function clearCards() {
  cards.clear();
  grid.replaceChildren();
}

// Existing cards are updated, so that their images are not loaded again.
export function renderCards(visits, showsDate) {
  const ids = new Set(visits.map(visit => visit.id));
  for (const [id, card] of cards) {
    if (!ids.has(id)) { card.element.remove(); cards.delete(id); }
  }
  visits.forEach((visit, index) => {
    const card = Object.assign(cards.get(visit.id) ?? createCard(visit.id), {visit, showsDate});
    if (grid.children[index] !== card.element) grid.insertBefore(card.element, grid.children[index] ?? null);
    renderCard(card);
  });
}

export function setCardsConnected(value) {
  if (value === isConnected) return;
  isConnected = value;
  cards.forEach(renderCard);
}

function createCard(visitId) {
  const card = {element: cloneTemplate("#visit")};
  const actions = {
    open: () => openEditor(card.visit, getImageUrl(card.visit), formatVisitTime(card.visit, true, false)),
    confirm: () => correctVisit(card.visit, {label: card.visit.label}).catch(showFailure),
    delete: () => correctVisit(card.visit, {deleted: true}).catch(showFailure),
  };
  // `detail` is the click count. A double click's second click would land on the card that moved up.
  for (const button of card.element.querySelectorAll("[data-action]")) {
    button.onclick = event => { if (event.detail <= 1) actions[button.dataset.action](); };
  }
  cards.set(visitId, card);
  return card;
}

function renderCard({element, visit, showsDate}) {
  const review = visit.label === visit.predicted_label ? "Confirmed" : "Corrected";
  element.classList.toggle("is-reviewed", visit.reviewed);
  element.classList.toggle("is-present", isPresent(visit));
  loadImage(findElement("img", element), getImageUrl(visit));
  findElement(".viewport", element).ariaLabel = `Open ${visit.display_label}`;
  findElement(".badge", element).hidden = visit.label === null && !visit.reviewed;
  setText(findElement(".badge", element), visit.reviewed ? review : formatPercent(visit.confidence));
  setText(findElement(".label", element), visit.display_label);
  findElement(".label", element).title = visit.label ?? "";
  setText(findElement(".time", element), formatVisitTime(visit, showsDate, isPresent(visit)));
  setText(findElement(".source", element), visit.source);
  findElement("[data-action=confirm]", element).disabled = visit.reviewed;
}

const isPresent = visit => isConnected && !visit.finished;
// The image can be replaced with each update, so the URL must change too.
const getImageUrl = visit => buildUrl(`v1/visits/${visit.id}/image`, {version: `${visit.time}-${visit.end}-${visit.finished}`});

function formatVisitTime(visit, showsDate, showsPresence) {
  const format = {...(showsDate && {month: "short", day: "numeric"}), hour: "numeric", minute: "2-digit"};
  const parts = [new Date(visit.time).toLocaleString([], format)];
  if (visit.start !== null && !visit.live) parts.push(`at ${visit.start.toFixed(1)} s`);
  else if (showsPresence) parts.push("here now");
  else if (visit.start !== null && visit.finished) parts.push(formatDuration(visit.end - visit.start));
  return parts.join(" · ");
}

function formatDuration(seconds) {
  if (seconds < 120) return `${Math.max(1, Math.round(seconds))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}
