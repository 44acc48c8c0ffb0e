// The grid of live cameras.
import {buildUrl, cloneTemplate, findElement, formatPercent, sendRequest, setText} from "./common.js";

export const STALE_MS = 2000;
const MAX_ENDED_PANES = 4;
const panes = new Map();
export const formatSecondsSince = timestamp => ((performance.now() - timestamp) / 1000).toFixed(0);

export function clearPanes() {
  for (const name of panes.keys()) removePane(name);
}

export function renderPanes(sources) {
  for (const pane of panes.values()) pane.isListed = false;
  sources.forEach((source, index) => {
    const pane = Object.assign(panes.get(source.name) ?? addPane(source.name), {source, isListed: true});
    pane.element.style.order = index;
    const isNew = source.version !== null && source.version !== pane.version;
    if (isNew && !pane.isLoading && !(source.status === "frozen" && pane.version)) loadFrame(pane);
  });
  const endedNames = [...panes.keys()].filter(name => !panes.get(name).isListed);
  endedNames.slice(0, -MAX_ENDED_PANES).forEach(removePane);
}

// Shows each pane's status, and returns those of the live sources. `serverOutage` overrides them.
export function renderPaneStatuses(serverOutage) {
  const statuses = [];
  for (const [name, pane] of panes) {
    const [status, reason] = getPaneStatus(pane, serverOutage);
    pane.element.dataset.status = status;
    setText(findElement(".notice b", pane.element), status);
    setText(findElement(".notice span", pane.element), reason);
    if (pane.source.live) statuses.push({name, status, reason});
  }
  return statuses;
}

function addPane(name) {
  const pane = {element: findElement("#cameras").appendChild(cloneTemplate("#pane"))};
  Object.assign(findElement(".name", pane.element), {textContent: name, title: name});
  const button = findElement("button", pane.element);
  button.ariaLabel = `Enlarge ${name}`;
  button.onclick = () => setEnlarged(pane, !pane.isEnlarged);
  panes.set(name, pane);
  return pane;
}

function removePane(name) {
  const {element} = panes.get(name);
  URL.revokeObjectURL(findElement("img", element).src);
  element.remove();
  panes.delete(name);
}

function setEnlarged(pane, isEnlarged) {
  pane.isEnlarged = isEnlarged;
  pane.version = undefined;  // the next poll loads the frame at the new size
  pane.element.classList.toggle("is-enlarged", isEnlarged);
  findElement("button", pane.element).ariaPressed = isEnlarged;
}

// The caption is a header of the image's response, so both describe the same frame.
async function loadFrame(pane) {
  pane.isLoading = true;
  pane.requestedAt ??= performance.now();
  try {
    const response = await sendRequest(buildUrl("frame.jpg", {source: pane.source.name, large: pane.isEnlarged}));
    const result = JSON.parse(response.headers.get("X-Result"));
    const blob = await response.blob();
    const image = findElement("img", pane.element);
    pane.version = result.version;
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(blob);
    const caption = result.label === null ? "Nothing known" : `${result.label} ${formatPercent(result.confidence)}`;
    setText(findElement(".label", pane.element), caption);
    pane.requestedAt = undefined;
  } catch {
    // The next poll retries. Meanwhile `requestedAt` stays set, so the pane becomes stale.
  }
  pane.isLoading = false;
}

function getPaneStatus(pane, serverOutage) {
  if (!pane.isListed || (serverOutage?.status === "offline" && !pane.source.live)) return ["ended", ""];
  if (serverOutage) return [serverOutage.status, serverOutage.reason];
  if (pane.source.status !== "online") return [pane.source.status, pane.source.reason];
  if (performance.now() - pane.requestedAt > STALE_MS) return ["stale", `no image has arrived for ${formatSecondsSince(pane.requestedAt)} s`];
  return ["online", ""];
}

addEventListener("keydown", event => {
  if (event.key === "Escape") for (const pane of panes.values()) if (pane.isEnlarged) setEnlarged(pane, false);
});
