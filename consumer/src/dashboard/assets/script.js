// Refreshes the page, guards against double clicks and remembers the theme. Every page works without this.
"use strict";

const POLL_MS = 2000;
const DOUBLE_CLICK_MS = 800;
const OUTCOME_SHOWN_MS = 8000;
// A refresh that takes this much longer than the last one means that the server is in trouble.
const LATE_MS = 3000;
const GIVE_UP_MS = 15000;

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
if (localStorage.hueyTheme) root.dataset.theme = localStorage.hueyTheme;

// The page is not changed while it is in use. That would lose the selected text or a half-typed
// field, or would put another row's button under the pointer or the keyboard focus.
function isInUse(main) {
  const isEdited = (input) => input.value !== input.defaultValue;
  return (
    !getSelection().isCollapsed ||
    main.querySelector("td :is(button, .button, input):is(:hover, :focus), a:active, button:active") ||
    [...main.querySelectorAll("input:not([type=hidden])")].some(isEdited)
  );
}

// Changes only the nodes that differ, so that the scroll positions and the focus stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unmatched = [...old.childNodes];
  const kind = (node) => [node.nodeName, node.id, node.getAttribute?.("class")].join();
  for (const child of [...fresh.childNodes]) {
    const index = unmatched.findIndex((node) => kind(node) === kind(child));
    if (index < 0) {
      old.insertBefore(child, unmatched[0] ?? null);
      continue;
    }
    unmatched.splice(0, index).forEach((node) => node.remove());
    update(unmatched.shift(), child);
  }
  unmatched.forEach((node) => node.remove());
}

// "Paused" means that the page is not being updated, and "Offline" that it cannot be.
function showStatus(status) {
  const live = byId("live");
  live.textContent = live.dataset.status = status;
  live.setAttribute("aria-pressed", !sessionStorage.hueyPaused);
}

function showOffline() {
  showStatus("Offline");
  byId("offline").hidden = false;
}

function ask(path) {
  const address = new URL(path, location.origin + location.pathname);
  return fetch(address, { headers: { "Huey-Refresh": "1" }, signal: AbortSignal.timeout(GIVE_UP_MS) });
}

// How long the page took to render last time, and when to fetch it next.
let renderMs = 0;
let refreshAt = 0;

async function refresh(main) {
  const began = performance.now();
  const response = await ask(main.dataset.live);
  // The password has changed. Loading the page makes the browser ask for the new one.
  if (response.status === 401) return location.reload();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
  if (!fresh) return showOffline();
  // A page that takes long to render is refreshed less often. A late answer may have been an outage,
  // so the next refresh then comes soon and is timed again.
  const wasLate = !byId("offline").hidden;
  if (response.ok) renderMs = Math.min(performance.now() - began, renderMs + LATE_MS);
  refreshAt = response.ok && !wasLate ? performance.now() + 10 * renderMs : 0;
  byId("offline").hidden = true;
  const isHeld = Boolean(sessionStorage.hueyPaused) || (response.ok && isInUse(main));
  if (!isHeld) update(main, fresh);
  showStatus(isHeld ? "Paused" : response.ok ? "Live" : "Offline");
}

// Between the refreshes of a slow page, a small request shows whether the server is still there.
async function poll() {
  const main = byId("main");
  if (main.dataset.live && !sessionStorage.hueyPaused && !document.hidden) {
    const isDue = performance.now() >= refreshAt || !byId("offline").hidden;
    const late = setTimeout(showOffline, LATE_MS + (isDue ? renderMs : 0));
    await (isDue ? refresh(main) : ask("icon.svg").then((reply) => reply.ok || showOffline())).catch(showOffline);
    clearTimeout(late);
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("DOMContentLoaded", () => {
  const [live, theme] = [byId("live"), byId("theme")];
  const showPause = () => showStatus(sessionStorage.hueyPaused ? "Paused" : byId("offline").hidden ? "Live" : "Offline");
  theme.hidden = false;
  live.hidden = !byId("main").dataset.live;
  live.onclick = () => {
    sessionStorage.hueyPaused = sessionStorage.hueyPaused ? "" : "yes";
    showPause();
  };
  theme.onclick = () => {
    const isDark = getComputedStyle(root).colorScheme === "dark";
    root.dataset.theme = localStorage.hueyTheme = isDark ? "light" : "dark";
  };
  if (document.querySelector(".trouble")) showStatus("Offline");
  else showPause();

  // Remove the last action's outcome from the URL, so that a reload does not show its banner again.
  const address = new URL(location.origin + location.pathname + location.search);
  if (address.searchParams.has("done")) {
    ["done", "count", "of", "what"].forEach((name) => address.searchParams.delete(name));
    history.replaceState(null, "", address.search || "?");
    // If the action has led back to the same page, show the same part of it.
    const before = JSON.parse(sessionStorage.hueyScroll ?? "{}");
    if (before.page === byId("main").dataset.live) scrollTo(0, before.top);
  }
  setTimeout(() => byId("outcome")?.remove(), OUTCOME_SHOWN_MS);
  const load = performance.getEntriesByType("navigation")[0];
  renderMs = load ? load.responseEnd - load.requestStart : 0;
  setTimeout(poll, POLL_MS / 2);
});

// After an action the next page loads, and another row's button may then be under the pointer. So a
// second click on the same spot is ignored for a moment, on this page and on the next.
addEventListener("click", (event) => {
  const control = event.target.closest("main :is(button, a)");
  if (!control) return;
  const last = JSON.parse(sessionStorage.hueyLastClick ?? "{}");
  const isSameSpot = Math.hypot(event.clientX - last.x, event.clientY - last.y) < 8;
  if (isSameSpot && Date.now() - last.time < DOUBLE_CLICK_MS) return event.preventDefault();
  // A click from the keyboard has no position.
  if (event.detail > 0 && (control.form?.method === "post" || control.matches(".danger"))) {
    sessionStorage.hueyLastClick = JSON.stringify({ x: event.clientX, y: event.clientY, time: Date.now() });
  }
});

// While a change is on its way, no second one is sent.
let isSubmitting = false;
addEventListener("pageshow", () => (isSubmitting = false));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (isSubmitting) return event.preventDefault();
  isSubmitting = true;
  sessionStorage.hueyScroll = JSON.stringify({ page: byId("main").dataset.live ?? "", top: scrollY });
  setTimeout(() => (isSubmitting = false), GIVE_UP_MS);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    byId("find").focus();
  }
});
