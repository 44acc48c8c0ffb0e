// Polls the server's state, and renders the status at the top of the page.
import {STALE_MS, clearPanes, formatSecondsSince, renderPaneStatuses, renderPanes} from "./cameras.js";
import {clearCards, setCardsConnected} from "./cards.js";
import {createElement, fetchJson, findElement, formatCount, renderIfChanged, setText} from "./common.js";
import {clearUndoStack} from "./corrections.js";
import {refreshVisits} from "./visits.js";

const POLL_MS = 250, SLOW_POLL_MS = 1000;
let state = null, lastResponseAt = performance.now();

function renderState(newState) {
  if (state && newState.run !== state.run) {  // frame numbers restart in a new run
    clearPanes();
    if (!(state.is_history_stored && newState.is_history_stored)) {  // and so do visit IDs
      clearCards();
      clearUndoStack();
    }
  }
  state = newState;
  renderPanes(state.panes);
  if (!state.ended) refreshVisits(`${state.run} ${state.revision}`);
  const rates = state.panes.filter(pane => pane.fps && pane.status === "online").map(pane => `${pane.name}: ${pane.fps.toFixed(1)} fps`);
  setText(findElement("#model"), state.model);
  setText(findElement("#statistics"), [state.summary, ...rates].join("; "));
  setText(findElement("#storage-note"), [
    state.is_history_stored ? "" : "These visits are lost when the run ends; dv-serve or --history stores them.",
    state.keep_directory ? `Corrections are filed in ${state.keep_directory}, for dv-train.` : "To retrain from corrections, start with --keep DIRECTORY before you make them.",
  ].join(" "));
}

function getServerOutage() {
  const command = state?.command ?? "The server";
  if (state?.ended) return {status: "offline", reason: `${command} has stopped`};
  if (performance.now() - lastResponseAt <= STALE_MS) return null;
  return {status: "stale", reason: `${command} has not responded for ${formatSecondsSince(lastResponseAt)} s`};
}

// Also runs on a timer, because a stalled request raises no event.
function renderStatus() {
  if (document.hidden) return;
  const serverOutage = getServerOutage(), cameras = renderPaneStatuses(serverOutage);
  setCardsConnected(!serverOutage);
  if (!state && !serverOutage) return;
  const outages = cameras.filter(camera => camera.status !== "online");
  const problems = serverOutage ? [] : [...outages.map(each => `${each.name} is ${each.status}: ${each.reason}`), ...state.problems];
  renderIfChanged(findElement("#problems"), problems, () => problems.map(text => createElement("li", {textContent: text})));
  const cameraText = `${outages.length ? `${cameras.length - outages.length} of ` : ""}${formatCount(cameras.length, "camera")} online`;
  setText(findElement("#summary"), serverOutage?.reason ?? (cameras.length ? cameraText : "Running"));
  findElement("#summary").classList.toggle("has-problem", outages.length > 0 || serverOutage?.status === "stale");
}

async function pollState() {
  if (!document.hidden) {
    const newState = await fetchJson("state").catch(() => null);  // `renderStatus` reports a failure
    if (newState) {
      lastResponseAt = performance.now();
      renderState(newState);
    }
    renderStatus();
  }
  setTimeout(pollState, getServerOutage() && !document.hidden ? SLOW_POLL_MS : POLL_MS);
}

setInterval(renderStatus, POLL_MS);
pollState();
