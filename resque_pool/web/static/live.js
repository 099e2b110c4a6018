// Pages work without this. It keeps them up to date, and says so when it doesn't.
"use strict";

const query = new URLSearchParams(location.search);
query.delete("token");
query.delete("done");
const here = `./${location.pathname.split("/").pop()}${String(query) && "?"}${query}`;
history.replaceState(null, "", here);
// By the origin, since fetch refuses an address that holds a user and a password.
const address = location.origin + location.pathname + location.search;

// A row may have moved, so focus goes back by what a control does and not by its place.
const controls = (main) => [...main.querySelectorAll("a, button, summary, pre")];
const purpose = (each) => each.getAttribute("href") ?? each.form?.getAttribute("action") ?? each.localName;

let pointed = 0;
addEventListener("pointermove", () => (pointed = Date.now()));

function reasonToHold(main) {
  // Another job's button must not move under a pointer that is on one, or heading for one.
  const aimed = Date.now() - pointed < 1500 ? "table:hover" : "td :is(button, .button):hover";
  const typed = [...main.querySelectorAll("input")].some((each) => each.value !== each.defaultValue);
  const chosen = [...main.querySelectorAll("option")].some((each) => each.selected !== each.defaultSelected);
  if (typed || chosen || main.querySelector("input:focus, select:focus")) return "you fill in the form";
  if (!getSelection().isCollapsed) return "text is selected";
  return main.querySelector(aimed) && "you point at the list";
}

// Returns what is wrong with the page, and how bad that is.
async function refresh(main) {
  const response = await fetch(address, { signal: AbortSignal.timeout(15000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main"), reason = reasonToHold(main);
  const title = fresh.querySelector("h1").textContent;
  if (!response.ok && (reason || !fresh.dataset.live)) return [`${title}, so this page is out of date.`, "bad"];
  if (reason) return [`Updates are paused while ${reason}.`, "warn"];
  const focused = document.activeElement;
  const alike = (within) => controls(within).filter((each) => purpose(each) === purpose(focused));
  const fromEnd = alike(main).reverse().indexOf(focused);
  fresh.querySelector("details")?.toggleAttribute("open", !!main.querySelector("details[open]"));
  main.replaceWith(fresh);
  document.title = page.title;
  alike(fresh).reverse()[fromEnd]?.focus({ preventScroll: true });
  return [""];
}

async function keepUp() {
  const notice = document.getElementById("stale");
  let took = performance.now();
  for (let main; (main = document.querySelector("main[data-live]")); ) {
    await new Promise((resume) => {
      // A page that is slow to make, such as a long search, is asked for less often.
      setTimeout(resume, Math.max(main.dataset.live * 1000, Math.min(3 * took, 15000)));
      document.onvisibilitychange = resume;
    });
    if (document.hidden) continue;
    const began = performance.now();
    const lost = ["The dashboard doesn't answer, so this page is out of date.", "bad"];
    const [text, tone] = await refresh(main).catch(() => lost);
    Object.assign(notice, { textContent: text, className: `notice ${tone}`, hidden: !text });
    took = tone === "bad" ? 0 : performance.now() - began;
  }
}

keepUp();
