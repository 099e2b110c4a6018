// Pages work without this. It keeps the live ones up to date.
"use strict";

const address = new URL(location);
address.searchParams.delete("token");
address.searchParams.delete("done");
history.replaceState(null, "", address);

// A row may have moved, so focus goes back by what a control does and not by its place.
const controls = (main) => [...main.querySelectorAll("a, button")];
const purpose = (control) => control.getAttribute("href") ?? control.form?.getAttribute("action");

// A button must not move away from under a pointer that is heading for it.
let pointed = 0;
addEventListener("pointermove", () => (pointed = Date.now()));

function inUse(main) {
  if (Date.now() - pointed < 1500 && main.querySelector("table:hover")) return true;
  const typed = [...main.querySelectorAll("input")].some((each) => each.value !== each.defaultValue);
  return typed || main.querySelector("input:focus, select:focus") || !getSelection().isCollapsed;
}

async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("nav")) throw new Error(response.statusText);
  if (inUse(main)) return;
  const fresh = page.querySelector("main");
  const focused = document.activeElement;
  const alike = (within) => controls(within).filter((each) => purpose(each) === purpose(focused));
  const fromEnd = alike(main).reverse().indexOf(focused);
  main.replaceWith(fresh);
  document.title = page.title;
  alike(fresh).reverse()[fromEnd]?.focus({ preventScroll: true });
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
