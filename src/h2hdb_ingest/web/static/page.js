// Every screen works without this. It adds live updates, a restored scroll position and "/" to search.
"use strict";

const REFRESH_MS = 2000;

async function refresh() {
  const shown = document.querySelector("#live[data-live]");
  if (!shown) return;
  if (!document.hidden) {
    try {
      const response = await fetch(location.href);
      if (response.status === 401) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      replace(shown, page.getElementById("live"));
    } catch {
      replace(shown, null);
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

function replace(shown, fresh) {
  document.getElementById("lost").hidden = Boolean(fresh);
  if (!fresh || fresh.isEqualNode(shown) || !getSelection().isCollapsed) return;
  const controls = (region) => [...region.querySelectorAll("a, button")];
  const focused = controls(shown).indexOf(document.activeElement);
  shown.replaceWith(fresh);
  controls(fresh)[focused]?.focus({ preventScroll: true });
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
