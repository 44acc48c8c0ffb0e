// The history: its filters, its counts, and the review list. Days are in the browser's time zone.
import {renderCards} from "./cards.js";
import {buildUrl, createElement, fetchJson, findElement, formatCount, renderIfChanged, setText} from "./common.js";
import {correctionEvents} from "./corrections.js";

const PAGE_SIZE = 60, MAX_REQUEST_SIZE = 1000, HOUR_MS = 3600e3, MIN_REFRESH_MS = 1000;
// `day` is null to follow today. `label` is an entry of the counts, and `hour` an index in the day.
const view = {isReview: false, day: null, source: null, label: null, hour: null, limit: PAGE_SIZE};
let loadCount = 0, loadedKey = null, isLoading = false, loadedAt = -Infinity;

const addDays = (date, count) => new Date(date.getFullYear(), date.getMonth(), date.getDate() + count);
const getToday = () => addDays(new Date(), 0);
const getDay = () => view.day ?? getToday();
const getHourStart = index => new Date(+getDay() + index * HOUR_MS);
const formatHour = index => getHourStart(index).toLocaleTimeString([], {hour: "numeric"});

// Reloads the view if the history or the date has changed, or the last load failed.
export async function refreshVisits(revision) {
  const key = `${revision} ${+getToday()}`;
  if (key === loadedKey || isLoading || performance.now() - loadedAt < MIN_REFRESH_MS) return;
  loadedKey = key;
  await loadView();
}

function updateView(changes) {
  Object.assign(view, {limit: PAGE_SIZE}, changes);
  loadView();
}

function selectDay(day) {
  updateView({day: +day === +getToday() ? null : day, hour: null});
}

async function loadView() {
  const loadIndex = ++loadCount;
  isLoading = true;
  renderControls();
  const [render, error] = await (view.isReview ? loadReviewList() : loadDay()).then(result => [result], failure => [null, failure]);
  if (loadIndex !== loadCount) return;  // a later load supersedes this one
  isLoading = false;
  loadedAt = performance.now();
  Object.assign(findElement("#load-error"), {hidden: !error, textContent: `Cannot load the visits: ${error?.message}`});
  if (error) loadedKey = null;
  else render();
}

async function fetchVisits(filter) {
  const visits = [];
  let cursor = null;
  do {
    const limit = Math.min(view.limit - visits.length, MAX_REQUEST_SIZE);
    const page = await fetchJson(buildUrl("v1/visits", {...filter, limit, cursor}));
    visits.push(...page.visits);
    cursor = page.next_cursor;
  } while (cursor && visits.length < view.limit);
  return {visits, hasMore: cursor !== null};
}

// Each `load*` function returns the function that renders what it fetched.
async function loadReviewList() {
  const list = await fetchVisits({reviewed: false, order: "confidence"});
  return () => renderList(list, "Nothing to review.");
}

async function loadDay() {
  const dayFilter = {since: getDay().toISOString(), until: addDays(getDay(), 1).toISOString()};
  const labelFilter = view.label && (view.label.label === null ? {unknown: true} : {label: view.label.label});
  const filter = {...dayFilter, source: view.source, ...labelFilter};
  const hourFilter = view.hour !== null && {since: getHourStart(view.hour).toISOString(), until: getHourStart(view.hour + 1).toISOString()};
  // A control's own filter is left out of its counts, so that the other choices stay visible.
  const dayCounts = fetchJson(buildUrl("v1/counts", dayFilter));
  const sourceCounts = view.source === null ? dayCounts : fetchJson(buildUrl("v1/counts", {...dayFilter, source: view.source}));
  const labelCounts = view.label ? fetchJson(buildUrl("v1/counts", filter)) : sourceCounts;
  const [list, {sources}, {labels}, {hours, total}] = await Promise.all([fetchVisits({...filter, ...hourFilter}), dayCounts, sourceCounts, labelCounts]);
  const latest = list.visits.length ? null : (await fetchJson(buildUrl("v1/visits", {source: view.source, ...labelFilter, limit: 1}))).visits[0];
  return () => {
    renderSources(sources);
    renderLabels(labels);
    renderHours(hours, total);
    renderList(list, view.day ? "No visits on this day." : "No visits yet today.", latest);
  };
}

function renderControls() {
  const day = getDay(), input = findElement("#day");
  const formatDate = date => new Date(date - date.getTimezoneOffset() * 60e3).toISOString().slice(0, 10);
  findElement("#visits-tab").ariaPressed = !view.isReview;
  findElement("#review-tab").ariaPressed = view.isReview;
  findElement("#day-view").hidden = view.isReview;
  findElement("#review-help").hidden = !view.isReview;
  findElement("#next-day").disabled = findElement("#today").disabled = view.day === null;
  if (document.activeElement !== input) input.value = formatDate(day);
}

function renderList({visits, hasMore}, emptyText, latestVisit = null) {
  renderCards(visits, view.isReview);
  findElement("#more").hidden = !hasMore;
  findElement("#empty").hidden = visits.length > 0;
  setText(findElement("#empty span"), emptyText);
  Object.assign(findElement("#latest-day"), {hidden: !latestVisit, onclick: () => selectDay(addDays(new Date(latestVisit.time), 0))});
}

function renderSources(sources) {
  const select = findElement("#source");
  const names = [...new Set([...sources.map(each => each.source), view.source].filter(Boolean))].sort();
  renderIfChanged(select, names, () => [new Option("All cameras", ""), ...names.map(name => new Option(name, name))]);
  select.value = view.source ?? "";
  select.hidden = names.length < 2 && view.source === null;
}

function renderLabels(labels) {
  const isSelected = each => each.label === view.label?.label;
  const entries = view.label && !labels.some(isSelected) ? [{...view.label, count: 0}, ...labels] : labels;
  renderIfChanged(findElement("#labels"), [entries, view.label], () => entries.map(each => createElement(
    "button", {ariaPressed: isSelected(each), onclick: () => updateView({label: isSelected(each) ? null : each, hour: null})},
    `${each.display_label} `, createElement("b", {textContent: each.count.toLocaleString()}),
  )));
}

function renderHours(hours, total) {
  const day = getDay();
  const counts = Array(Math.ceil((addDays(day, 1) - day) / HOUR_MS)).fill(0);  // 23 or 25 at a clock change
  for (const each of hours) counts[Math.round((new Date(each.time) - day) / HOUR_MS)] = each.count;
  const dayText = view.day ? `on ${day.toLocaleDateString([], {weekday: "long", month: "long", day: "numeric"})}` : "today";
  const selection = view.hour === null ? "" : `, ${counts[view.hour].toLocaleString()} from ${formatHour(view.hour)} to ${formatHour(view.hour + 1)}`;
  setText(findElement("#total"), `${formatCount(total, "visit")} ${dayText}${selection}`);
  findElement("#hours").hidden = total === 0;
  const compactFormat = new Intl.NumberFormat([], {notation: "compact", maximumFractionDigits: 0});
  renderIfChanged(findElement("#hours"), [counts, view.hour, day], () => counts.map((count, index) => {
    const description = `${formatHour(index)}: ${formatCount(count, "visit")}`, isSelected = index === view.hour;
    const button = createElement("button", {
      title: description, ariaLabel: description, ariaPressed: isSelected, disabled: count === 0 && !isSelected,
      onclick: () => updateView({hour: isSelected ? null : index}),
    }, count ? compactFormat.format(count) : "", createElement("i"));
    button.style.setProperty("--fraction", count / Math.max(1, ...counts));
    if (index % 6 === 0 && index < 24) button.dataset.tick = formatHour(index);
    return button;
  }));
}

findElement("#visits-tab").onclick = () => updateView({isReview: false});
findElement("#review-tab").onclick = () => updateView({isReview: true});
findElement("#previous-day").onclick = () => selectDay(addDays(getDay(), -1));
findElement("#next-day").onclick = () => selectDay(addDays(getDay(), 1));
findElement("#today").onclick = () => selectDay(getToday());
findElement("#day").onchange = ({target}) => { if (/^[2-9]\d{3}-/.test(target.value)) selectDay(new Date(`${target.value}T00:00`)); };
findElement("#source").onchange = ({target}) => updateView({source: target.value || null, hour: null});
findElement("#more").onclick = () => updateView({limit: view.limit + PAGE_SIZE});
correctionEvents.addEventListener("change", loadView);
