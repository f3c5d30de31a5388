// The server draws every page whole. This only fetches one again, and takes over the parts that have changed:
// `data-live` parts every second, and `data-swap` parts whenever a form with `data-preview` changes.
"use strict";

// Back and reload then ask for this page, and do not send again the form that it is the answer to.
history.replaceState(null, "", location.href);

const drawn = new WeakMap();  // As the server sent a part, before anyone opened or typed into it.
document.querySelectorAll("[data-live], [data-swap]").forEach((part) => drawn.set(part, part.outerHTML));

async function fetched(address, options) {
  const answer = await fetch(address, options).catch(() => null);
  const isPage = answer?.headers.get("content-type")?.startsWith("text/html");
  document.getElementById("lost").hidden = Boolean(isPage);
  return isPage ? new DOMParser().parseFromString(await answer.text(), "text/html") : null;
}

function takeOver(page, selector) {
  const controls = "a, button, input, select, summary, textarea";
  const likeness = (control) => control.id || `${control.name} ${control.value} ${control.href} ${control.textContent}`;
  for (const part of document.querySelectorAll(selector)) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.outerHTML === drawn.get(part)) continue;
    const focused = part.contains(document.activeElement) && likeness(document.activeElement);
    const opened = [...part.querySelectorAll("details[open] > summary")].map(likeness);
    [fresh, ...fresh.querySelectorAll("[data-live], [data-swap]")].forEach((one) => drawn.set(one, one.outerHTML));
    part.replaceWith(fresh);
    for (const control of fresh.querySelectorAll(controls)) {
      if (opened.includes(likeness(control))) control.parentElement.open = true;
      if (likeness(control) === focused) control.focus({ preventScroll: true });
    }
  }
}

async function watch() {
  if (!document.hidden && document.querySelector("[data-live]")) {
    const page = await fetched(document.body.dataset.address);
    if (page) takeOver(page, "[data-live]");
  }
  setTimeout(watch, 1000);
}
setTimeout(watch, 400);

// One preview is asked for at a time. If the form has changed meanwhile, its answer is dropped.
let timer, changed, isAsking, isSubmitted;

function fieldsOf(form) {
  const fields = new FormData(form);
  fields.set("do", form.dataset.preview);
  return fields;
}

async function preview() {
  if (isAsking) return;
  isAsking = true;
  let page, form;
  while (changed) {
    [form, changed] = [changed, null];
    page = await fetched(form.getAttribute("action"), { method: "POST", body: fieldsOf(form) });
  }
  isAsking = false;
  if (!page) return;
  takeOver(page, "[data-swap]");
  document.querySelectorAll("[data-swap][aria-busy]").forEach((part) => part.removeAttribute("aria-busy"));
  for (const control of form.querySelectorAll("[aria-describedby]")) {
    control.ariaInvalid = page.getElementById(control.id)?.ariaInvalid;
  }
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.dataset.preview) return;
  [changed, isSubmitted] = [target.form, false];
  document.querySelectorAll("[data-swap]").forEach((part) => part.setAttribute("aria-busy", "true"));
  clearTimeout(timer);
  timer = setTimeout(preview, 250);
});

// A form with `data-saves` in it is stored by its preview. So its last change is sent even if the page is left at once.
document.addEventListener("submit", () => (isSubmitted = true));
addEventListener("beforeunload", () => {
  if (isSubmitted || !changed?.querySelector("[data-saves]")) return;
  navigator.sendBeacon(changed.getAttribute("action"), new URLSearchParams(fieldsOf(changed)));
});

// A second request would take the place of the first one's answer, which may be the only copy of an invitation.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
