// Refreshes the page every few seconds and remembers the theme. Every page works without this.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
if (localStorage.hueyTheme) root.dataset.theme = localStorage.hueyTheme;

// The page is not refreshed while it is in use. Replacing it would lose the selected text, a
// half-typed filter or the keyboard focus, or would move the button under the pointer.
function isInUse(main) {
  const isEdited = (input) => input.value !== input.defaultValue;
  return (
    main.contains(document.activeElement) ||
    !getSelection().isCollapsed ||
    main.querySelector("td button:hover, td .button:hover, a:active, button:active") ||
    [...main.querySelectorAll("input")].some(isEdited)
  );
}

async function refresh() {
  const main = byId("main");
  const began = performance.now();
  if (main.dataset.live && !sessionStorage.hueyPaused && !document.hidden && !isInUse(main)) {
    const reply = await fetch(new URL(main.dataset.live, location.origin + location.pathname))
      .then((response) => response.text())
      .catch(() => "");
    const fresh = new DOMParser().parseFromString(reply, "text/html").getElementById("main");
    byId("offline").hidden = Boolean(fresh);
    if (fresh && fresh.innerHTML !== main.innerHTML && !isInUse(main)) main.replaceWith(fresh);
  }
  // A page that takes long to render is refreshed less often.
  setTimeout(refresh, Math.min(15000, Math.max(2000, 10 * (performance.now() - began))));
}

addEventListener("DOMContentLoaded", () => {
  const [live, theme] = [byId("live"), byId("theme")];
  const showLive = () => live.setAttribute("aria-pressed", !sessionStorage.hueyPaused);
  live.hidden = theme.hidden = false;
  live.onclick = () => {
    sessionStorage.hueyPaused = sessionStorage.hueyPaused ? "" : "yes";
    showLive();
  };
  theme.onclick = () => {
    const isDark = getComputedStyle(root).colorScheme === "dark";
    root.dataset.theme = localStorage.hueyTheme = isDark ? "light" : "dark";
  };
  showLive();
  // Remove the last action's result from the URL, so that a reload does not show its banner again.
  const address = new URL(location.origin + location.pathname + location.search);
  if (address.searchParams.has("done")) {
    ["done", "count"].forEach((name) => address.searchParams.delete(name));
    history.replaceState(null, "", address.search || "?");
  }
  setTimeout(refresh, 1000);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    byId("find").focus();
  }
});
