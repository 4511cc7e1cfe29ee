// Keys and small conveniences. Every page works without this file.
"use strict";

document.documentElement.classList.add("script");
const all = (selector) => [...document.querySelectorAll(selector)];
const boxes = all(".row input");
const focusedRow = () => document.activeElement.closest(".row");

function move(by) {
  const rows = all(".row");
  const next = rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(focusedRow()) + by))];
  next?.querySelector(".title").focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

function press(control) {
  if (control.matches("input")) return control.focus();
  // With nothing selected, an action is about the run in focus.
  if (control.closest("[data-rows]") && !boxes.some((box) => box.checked)) {
    if (!focusedRow()) return;
    focusedRow().querySelector("input").checked = true;
    sessionStorage.row = all(".row").indexOf(focusedRow());
  }
  control.click();
}

// A key meant for the next run must not relabel this one while the next page loads.
let isLeaving = false;
addEventListener("submit", () => (isLeaving = true));
addEventListener("pageshow", () => (isLeaving = false));

let prefix = "";
document.addEventListener("keydown", (event) => {
  if (isLeaving || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("select, input:not([type=checkbox])")) {
    if (event.key === "Escape" || (event.key === "Enter" && event.target.form?.id === "labelling")) event.target.blur();
    // An arrow would change a closed list, and so leave the page, at its first step.
    if (event.key.startsWith("Arrow") && event.target.matches("select") && event.target.showPicker) {
      event.preventDefault();
      event.target.showPicker();
    }
    return;
  }
  const key = prefix + event.key;
  prefix = key === "g" ? "g " : "";
  const control = all("[data-key]").find((each) => each.dataset.key === key);
  if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (key === "x") focusedRow()?.querySelector("input").click();
  // A key held down must not label run after run.
  else if (control && !event.repeat) press(control);
  else return;
  event.preventDefault();
});

// After acting on a run by key, carry on from its place.
if (sessionStorage.row) move(Number(sessionStorage.row) + 1);
sessionStorage.removeItem("row");

for (const form of all("[data-submit-on-change]")) {
  form.addEventListener("change", (event) => {
    // These narrow one evaluator, and would leave nothing of another.
    if (event.target.name === "evaluator") {
      for (const name of ["version", "criterion", "tool"]) form.elements[name]?.remove();
    }
    if (event.target.type !== "search") form.requestSubmit();
  });
  // Keeps a shared URL short.
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

document.querySelector("[data-select-all]")?.addEventListener("change", (event) => {
  for (const box of boxes) box.checked = event.target.checked;
});

// A name is kept as it is typed, so that it is still there after following any link.
document.querySelector("input[form=labelling]")?.addEventListener("input", ({ target }) => {
  document.cookie = `agentlens_labeller=${encodeURIComponent(target.value.toWellFormed())}; path=/; max-age=31536000; samesite=lax`;
});

// A part that is slow to work out comes as a link to the page that has it. If the fetch fails, the link stays.
for (const link of all("[data-fills]")) {
  fetch(link.href, { redirect: "error" }).then(async (reply) => {
    if (!reply.ok) return;
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const part = page.getElementById(link.dataset.fills);
    document.getElementById(link.dataset.fills).replaceWith(part ?? "");
  }).catch(() => {});
}
