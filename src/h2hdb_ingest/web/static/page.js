// Every screen works without this. It adds live updates, a restored scroll position and "/" to search.
"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;

// While anything is marked `data-live`, keep #live and the message up to date.
async function refresh() {
  if (!document.querySelector("[data-live]")) return;
  if (!document.hidden) {
    const stopped = await update().catch(() => "The server does not answer, so this may be out of date.");
    const notice = document.getElementById("lost");
    if (notice.textContent !== stopped) notice.textContent = stopped;
    notice.hidden = !stopped;
  }
  setTimeout(refresh, REFRESH_MS);
}

// Return why the screen was not updated, or "" if it was.
async function update() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return `Updates have stopped. ${page.querySelector("main h1 + p").textContent}`;
  if (getSelection().type === "Range" && !document.activeElement.matches("input, textarea")) {
    return "Updates are paused while text is selected.";
  }
  for (const shown of document.querySelectorAll("#live, #message")) {
    const fresh = page.getElementById(shown.id);
    if (fresh) morph(shown, fresh);
  }
  return "";
}

// Nodes with the same key stand for the same thing. A list item with no id is known by its link.
function key(node) {
  if (node.nodeName === "INPUT") return `${node.name} ${node.type === "checkbox" && node.value}`;
  if (node.nodeName === "LI") return node.id || `LI ${node.querySelector("a")?.getAttribute("href")}`;
  return node.id || `${node.nodeName} ${node.classList?.[0]}`;
}

// Change only what differs, so that checked boxes, typed text, focus and pictures stay.
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const unused = Map.groupBy(shown.children, key);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(key(node))?.shift(), node]);
  const kept = new Set(pairs.map(([old]) => old));
  for (const node of [...shown.childNodes]) if (!kept.has(node)) node.remove();
  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    if (old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old) morph(old, node);
  }
}

// An action reloads the same list, so restore its scroll position and focus.
addEventListener("submit", (event) => {
  const groups = [...event.target.closest("[id]")?.querySelectorAll(".actions") ?? []];
  const pressed = groups.indexOf(event.target.closest(".actions"));
  if (event.target.method === "post") sessionStorage.place = `${location.pathname} ${scrollY} ${pressed}`;
});
addEventListener("load", () => {
  const [path, y, pressed] = (sessionStorage.place ?? "").split(" ");
  sessionStorage.removeItem("place");
  if (path !== location.pathname) return;
  scrollTo(0, Number(y));
  const group = document.getElementById(location.hash.slice(1))?.querySelectorAll(".actions")[pressed];
  [...group?.querySelectorAll("button") ?? []].at(-1)?.focus({ preventScroll: true });
});

addEventListener("click", (event) => {
  if (!event.target.matches(".close")) return;
  event.preventDefault();
  history.replaceState(null, "", event.target.href);
  event.target.parentElement.remove();
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.select();
  search.focus();
});

setTimeout(refresh, REFRESH_MS);
