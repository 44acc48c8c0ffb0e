// Sends corrections, and keeps the stack that undoes them.
import {fetchJson, findElement} from "./common.js";

const undoStack = [];  // {visitId, patch, message}
export const correctionEvents = new EventTarget();  // "change" follows each accepted correction

// Applies `patch` to `visit`, and throws if the server rejects it.
export async function correctVisit(visit, patch) {
  const updated = await patchVisit(visit.id, patch);
  const verb = !updated.reviewed ? "Restored" : updated.label === visit.label ? "Confirmed" : "Relabelled as";
  const previousReview = visit.reviewed ? {label: visit.label} : {reviewed: false};
  undoStack.push({
    visitId: visit.id,
    patch: patch.deleted ? {deleted: false} : previousReview,
    message: `${patch.deleted ? "Deleted" : verb} ${updated.display_label}`,
  });
  showToast(undoStack.at(-1).message);
}

export function showFailure(error) {
  showToast(`Not saved: ${error.message}`, false);
}

export function clearUndoStack() {
  undoStack.length = 0;
  findElement("#toast").hidden = true;
}

async function patchVisit(visitId, patch) {
  const options = {method: "PATCH", headers: {"Content-Type": "application/json"}, body: JSON.stringify(patch)};
  const updated = await fetchJson(`v1/visits/${visitId}`, options);
  correctionEvents.dispatchEvent(new Event("change"));
  return updated;
}

function showToast(message, canUndo = true) {
  findElement("#toast span").textContent = message;
  findElement("#undo").hidden = !canUndo;
  findElement("#toast").hidden = false;
}

findElement("#undo").onclick = async ({currentTarget: button}) => {
  button.disabled = true;
  try {
    const entry = undoStack.at(-1);
    await patchVisit(entry.visitId, entry.patch);
    undoStack.splice(undoStack.indexOf(entry), 1);
    if (undoStack.length) showToast(undoStack.at(-1).message);
    else clearUndoStack();
  } catch (error) {
    showToast(`Not undone: ${error.message}`);
  }
  button.disabled = false;
};
findElement("#toast-close").onclick = clearUndoStack;
