// Every screen works without this. It adds live updates, keeps the user's place, and adds two keys.
"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const FIELDS = "textarea, select, input:not([type=checkbox])";

const editedForms = new WeakSet();
let shownStamp;

async function refresh() {
  const notice = document.getElementById("stopped");
  if (!notice) return;
  if (!document.hidden) {
    const reason = await update().catch(() => "The server does not answer, so this may be out of date.");
    if (notice.textContent !== reason) notice.textContent = reason;
    fitFooter();
  }
  setTimeout(refresh, REFRESH_MS);
}

// Return why the screen was not updated, or "" if it is up to date.
async function update() {
  const get = (url) => fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const answer = await get("/stamp");
  if (answer.status === 401) {
    if (![...document.forms].some((form) => editedForms.has(form))) location.reload();
    return "Updates have stopped, since you are signed out.";
  }
  const stamp = await answer.text();
  if (answer.ok && stamp === shownStamp && !document.querySelector("[data-live]")) return "";

  const url = location.href;
  const response = await get(url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return `Updates have stopped. ${page.querySelector("main h1 + p").textContent}`;
  if (url !== location.href) return ""; // The message was closed meanwhile.
  const focused = document.activeElement;
  const place = placeOf(focused);
  for (const part of ["header", "main", "#message"]) morph(document.querySelector(part), page.querySelector(part));
  if (focused !== document.activeElement) (focused.isConnected ? focused : controlAt(place))?.focus({ preventScroll: true });
  shownStamp = stamp;
  return "";
}

// Nodes with the same key stand for the same thing. A list item with no id is known by its link.
function key(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return `${node.nodeName} ${node.data}`;
  const id = node.getAttribute("id") ?? node.dataset.key;
  if (node.nodeName === "INPUT") return `${node.name} ${node.type === "checkbox" && node.value}`;
  if (node.nodeName === "LI") return id || `LI ${node.querySelector("a")?.getAttribute("href")}`;
  return id || `${node.nodeName} ${node.classList[0]}`;
}

// Change only what differs, so that checked boxes, typed or selected text, focus and pictures stay.
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh) || editedForms.has(shown)) return;
  // The whole form stays, since its hidden fields must agree with what the others show.
  if (shown === document.activeElement.form && document.activeElement.matches(FIELDS)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  // White space is always replaced. All of it looks alike, so keeping it would move the elements.
  const unused = Map.groupBy([...shown.childNodes].filter((node) => node.data?.trim() !== ""), key);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(key(node))?.shift(), node]);
  const paired = new Set(pairs.map(([old]) => old));
  const leftovers = new Set();
  for (const node of [...shown.childNodes].filter((node) => !paired.has(node))) {
    // An item that has left its list stays while the user is at it, so that no other slides there.
    if (node.matches?.(":is(article, li):is(:target, :focus-within, :has(:checked))")) {
      leftovers.add(node);
      node.classList.add("leftover");
    } else node.remove();
  }
  let next = shown.firstChild;
  for (const [old, node] of pairs) {
    while (leftovers.has(next)) next = next.nextSibling;
    if (old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old) morph(old, node);
  }
}

// A place is a group of buttons within an item, since a button's own label changes with each action.
function placeOf(control) {
  const item = control.parentElement?.closest("[id]");
  const group = [...item?.querySelectorAll(".actions") ?? []].indexOf(control.closest(".actions"));
  return { id: item?.getAttribute("id"), group };
}

function controlAt({ id, group }) {
  const item = document.getElementById(id);
  const buttons = item?.querySelectorAll(".actions")[group]?.querySelectorAll("button") ?? [];
  return [...buttons].at(-1) ?? (item?.matches("article, li") ? item.querySelector("a") : null);
}

// The browser then scrolls no focused control to where the footer would cover it.
function fitFooter() {
  document.documentElement.style.scrollPaddingBottom = `${document.querySelector("footer").offsetHeight}px`;
}

// An action reloads the same screen, so restore its scroll position and focus.
const topOf = (id) => document.getElementById(id)?.getBoundingClientRect().top;
let lastPlace = {};

addEventListener("submit", ({ target: form }) => {
  if (form.method !== "post") return;
  const isMessage = Boolean(form.closest("#message"));
  const place = isMessage ? lastPlace : placeOf(form);
  const scroll = { path: location.pathname, y: scrollY, top: topOf(place.id) };
  sessionStorage.place = JSON.stringify({ ...place, ...scroll, isMessage });
});
addEventListener("load", () => {
  fitFooter();
  const place = JSON.parse(sessionStorage.place ?? "{}");
  sessionStorage.removeItem("place");
  if (place.path !== location.pathname) return;
  lastPlace = place;
  scrollTo(0, place.y);
  scrollBy(0, topOf(place.id) - place.top || 0); // An item above it may have left.
  const control = controlAt(place);
  control?.focus({ preventScroll: true });
  if (!place.isMessage) control?.scrollIntoView({ block: "nearest" });
});

function closeMessage() {
  const close = document.querySelector("#message .close");
  if (!close) return;
  const hadFocus = close.parentElement.contains(document.activeElement);
  history.replaceState(null, "", close.href);
  close.parentElement.remove();
  fitFooter();
  if (hadFocus) controlAt(lastPlace)?.focus({ preventScroll: true });
}

addEventListener("input", ({ target }) => {
  if (target.form && target.matches(FIELDS)) editedForms.add(target.form);
});

addEventListener("click", (event) => {
  // The second half of a double click may land on the next screen, and so on another button.
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
  if (!event.target.matches(".close")) return;
  event.preventDefault();
  closeMessage();
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMessage();
  if (event.key === "Enter" && event.repeat && event.target.matches("button")) event.preventDefault();
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches(FIELDS)) return;
  event.preventDefault();
  search.select();
  search.focus();
});

setTimeout(refresh, REFRESH_MS);
