// Pages work without this. It keeps the live ones up to date.
"use strict";

const address = new URL(location);
address.searchParams.delete("token");
address.searchParams.delete("done");
history.replaceState(null, "", address);

// A row may have moved, so focus goes back by what a control does and not by its place.
const controls = (main) => [...main.querySelectorAll("a, button")];
const purpose = (control) => control.getAttribute("href") ?? control.form?.getAttribute("action");

function inUse(main) {
  const typed = [...main.querySelectorAll("input")].some((each) => each.value !== each.defaultValue);
  return typed || main.querySelector("input:focus, select:focus, button:hover") || !getSelection().isCollapsed;
}

async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("nav")) throw new Error(response.statusText);
  if (inUse(main)) return;
  const fresh = page.querySelector("main");
  const focused = controls(main).includes(document.activeElement) && purpose(document.activeElement);
  main.replaceWith(fresh);
  document.title = page.title;
  controls(fresh).find((each) => purpose(each) === focused)?.focus({ preventScroll: true });
}

async function keepUp() {
  for (let main; (main = document.querySelector("main[data-live]")); ) {
    await new Promise((resume) => setTimeout(resume, main.dataset.live * 1000));
    if (document.hidden) continue;
    const answered = await refresh(main).then(() => true, () => false);
    document.getElementById("offline").hidden = answered;
  }
}

keepUp();
