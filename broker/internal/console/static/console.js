// Keeps the parts of a page that are marked data-live fresh, and filters tables as the user types.
//
// A refresh changes only the nodes that differ, so the focus, scroll positions and typed text stay. It leaves alone what is marked
// data-keep, which is for what another script draws, and ends with the event "klamm:refresh" on the document.

const refreshMs = 2000;
const typingMs = 200;

const live = document.getElementById("live");
const liveText = document.getElementById("live-text");
const pauseButton = document.getElementById("pause");

let paused = false;
let failure = "";
let latestRefresh = 0;

// Rows are matched by their data-key or their first cell, so that the focus stays on its row when the order changes.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const key = node.id || node.dataset.key || (node.nodeName === "TR" ? node.cells[0]?.textContent : "");
  return `${node.nodeName} ${key}`;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  if (old.nodeName === "DETAILS") fresh.open = old.open;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unmatched = Map.groupBy([...old.childNodes].reverse(), keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(keyOf(child))?.pop();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

function liveParts() {
  return [...document.querySelectorAll("[data-live]")];
}

function hasSelection() {
  const selection = getSelection();
  return !selection.isCollapsed && liveParts().some((part) => selection.containsNode(part, true));
}

function showState() {
  let [state, text] = ["good", "Live"];
  if (paused) [state, text] = ["warn", "Paused"];
  else if (hasSelection()) [state, text] = ["warn", "Paused while text is selected"];
  else if (failure) [state, text] = ["bad", `Not updating: ${failure}`];
  live.dataset.state = state;
  if (liveText.textContent !== text) liveText.textContent = text; // A screen reader would repeat it otherwise.
  pauseButton.textContent = paused ? "Resume" : "Pause";
}

async function fetchPage() {
  // Not location.href, which fetch refuses if a user name was typed into it.
  const url = location.origin + location.pathname + location.search;
  const reply = await fetch(url, { headers: { "Klamm-Refresh": "1" }, signal: AbortSignal.timeout(35_000) }).catch(() => {
    throw new Error("the broker does not answer");
  });
  // The session has ended. Opening the page anew leads to the login page, and from there back here.
  if (reply.status === 401 && !reply.headers.has("WWW-Authenticate")) location.reload();
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) throw new Error(page.getElementById("failure")?.textContent ?? `status ${reply.status}`);
  return page;
}

// refresh shows an answer only if no later request has been made. One that the user has asked for is shown even during a pause.
async function refresh(askedFor) {
  const ticket = ++latestRefresh;
  try {
    const page = await fetchPage();
    if (ticket !== latestRefresh || (!askedFor && (paused || hasSelection()))) return;
    const focused = document.activeElement;
    for (const part of liveParts()) {
      const fresh = page.getElementById(part.id);
      if (fresh) morph(part, fresh);
    }
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    failure = "";
    document.dispatchEvent(new Event("klamm:refresh"));
  } catch (error) {
    failure = error.message;
  }
  showState();
}

async function keepFresh() {
  for (let tookMs = 0; ; ) {
    // A page that is costly to make is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(refreshMs, 3 * tookMs)));
    const start = performance.now();
    if (!document.hidden && !paused && !hasSelection()) await refresh(false);
    tookMs = Math.min(performance.now() - start, 5000);
  }
}

function showInPlace(search) {
  history.replaceState(null, "", location.pathname + search);
  refresh(true);
}

function applyFilters(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  showInPlace(`?${new URLSearchParams(filled)}`);
}

// The layout has one live part of its own.
if (liveParts().length > 1) {
  live.hidden = false;
  pauseButton.addEventListener("click", () => {
    paused = !paused;
    showState();
    if (!paused) refresh(true);
  });
  document.addEventListener("selectionchange", showState);

  let typing;
  document.addEventListener("input", ({ target }) => {
    if (!target.matches("[data-live] form.filters *")) return;
    clearTimeout(typing);
    typing = setTimeout(applyFilters, target.type === "search" ? typingMs : 0, target.form);
  });
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-live] form.filters")) return;
    event.preventDefault();
    applyFilters(event.target);
  });
  document.addEventListener("click", (event) => {
    const heading = event.target.closest("[data-live] th a");
    if (!heading || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showInPlace(heading.search);
  });
  showState();
  keepFresh();
}

document.addEventListener("keydown", (event) => {
  const filter = document.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  filter.focus();
});

// A second click on a slow form would make its change twice.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
