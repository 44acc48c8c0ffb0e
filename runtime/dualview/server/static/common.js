// DOM, formatting and request helpers. Text is only ever assigned through `textContent`.
const TIMEOUT_MS = 4000, MIN_RETRY_MS = 1000, MAX_RETRY_MS = 15000;

export const findElement = (selector, root = document) => root.querySelector(selector);
export const cloneTemplate = id => findElement(id).content.firstElementChild.cloneNode(true);
export const formatPercent = fraction => `${Math.round(100 * fraction)}%`;
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Rewriting equal text would clear the selection, and make a screen reader repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Rebuilds the children only if `data` has changed, so that focus and an open menu survive a poll.
export function renderIfChanged(element, data, createChildren) {
  const key = JSON.stringify(data);
  if (element.renderedKey !== key) element.replaceChildren(...createChildren());
  element.renderedKey = key;
}

export function buildUrl(path, parameters) {
  return `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null))}`;
}

export async function sendRequest(url, options = {}) {
  const response = await fetch(url, {signal: AbortSignal.timeout(TIMEOUT_MS), ...options}).catch(() => {
    throw new Error("the server is not responding");
  });
  if (response.status === 401) location.reload();  // the token has changed; this shows the login form
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).error ?? `status ${response.status}`);
}

export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

// Loads `url` into `image`, and retries with exponential backoff while it is in the document.
export function loadImage(image, url) {
  if (image.requestedUrl === url) return;
  let delayMs = MIN_RETRY_MS;
  image.onerror = () => {
    image.removeAttribute("src");
    setTimeout(() => { if (image.isConnected && image.requestedUrl === url) image.src = url; }, delayMs);
    delayMs = Math.min(2 * delayMs, MAX_RETRY_MS);
  };
  image.src = image.requestedUrl = url;
}
