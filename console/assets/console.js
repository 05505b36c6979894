// Live updates: while <main> has data-live, the page is requested again and patched in place.
// Every page also works without this script.
"use strict";

const updateIntervalMillis = 2000; // below the server's refresh interval, so that one tab sees every refresh
const loadingIntervalMillis = 300;
const requestTimeoutMillis = 10000;

const main = document.getElementById("main");
const toggle = document.getElementById("live-toggle");
let isPaused = false;
let isOffline = false;

// isInUse reports whether patching element would disturb the user's input.
function isInUse(element) {
  return element.localName === "form" && (element.contains(document.activeElement) || element.querySelector("input:checked") !== null);
}

function getId(node) {
  return node.nodeType === Node.ELEMENT_NODE ? node.getAttribute("id") : null;
}

function patchNode(current, next) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
    return;
  }
  if (isInUse(current)) return;
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (name !== "open" && current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  patchChildren(current, next);
}

// patchChildren pairs children by ID, and those that have none by position.
function patchChildren(current, next) {
  const nextIds = new Set([...next.childNodes].map(getId));
  for (const child of [...current.childNodes]) {
    if (getId(child) !== null && !nextIds.has(getId(child))) child.remove();
  }
  let cursor = current.firstChild;
  const removeUntil = (end) => {
    while (cursor !== end) {
      const removed = cursor;
      cursor = cursor.nextSibling;
      removed.remove();
    }
  };
  for (const child of [...next.childNodes]) {
    let match = cursor;
    while (getId(child) !== null && match !== null && getId(match) !== getId(child)) match = match.nextSibling;
    if (match === null || match.nodeName !== child.nodeName || getId(match) !== getId(child)) {
      current.insertBefore(child, cursor);
      continue;
    }
    removeUntil(match);
    patchNode(match, child);
    cursor = match.nextSibling;
  }
  removeUntil(null);
}

async function updatePage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(requestTimeoutMillis) });
    const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main#main");
    isOffline = next === null; // a proxy's error, or an expired session
    if (!isOffline && !isPaused) patchNode(main, next);
  } catch {
    isOffline = true;
  }
}

function renderToggle() {
  toggle.hidden = !main.hasAttribute("data-live");
  toggle.textContent = isPaused ? "Paused" : isOffline ? "Disconnected" : "Live";
  toggle.dataset.state = toggle.textContent.toLowerCase();
}

async function runUpdateLoop() {
  for (renderToggle(); main.hasAttribute("data-live"); renderToggle()) {
    const isLoading = main.hasAttribute("data-loading");
    await new Promise((resolve) => setTimeout(resolve, isLoading && !isOffline ? loadingIntervalMillis : updateIntervalMillis));
    if (!isPaused && (isLoading || (!document.hidden && getSelection().isCollapsed))) await updatePage();
  }
}

toggle.addEventListener("click", () => {
  isPaused = !isPaused;
  renderToggle();
});
runUpdateLoop();
