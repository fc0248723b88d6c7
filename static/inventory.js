// Selecting rows, and telling screen readers what a filter found.
"use strict";

function rowBoxes() {
  return [...document.querySelectorAll("tbody .select input")];
}

function showSelection() {
  const selected = rowBoxes().filter((box) => box.checked).length;
  for (const button of document.querySelectorAll("[data-needs-selection]")) button.disabled = !selected;
  for (const all of document.querySelectorAll("[data-select-all]")) {
    all.checked = selected > 0 && selected === rowBoxes().length;
    all.indeterminate = selected > 0 && !all.checked;
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) for (const box of rowBoxes()) box.checked = target.checked;
  showSelection();
});
addEventListener("pageshow", showSelection);
document.addEventListener("htmx:load", showSelection);

document.addEventListener("htmx:afterSwap", ({ target }) => {
  const summary = target.querySelector("[data-summary]");
  if (summary) announce(summary.innerText);
});

document.addEventListener("click", ({ target }) => {
  for (const popover of document.querySelectorAll(".popover[open]")) popover.open = popover.contains(target);
});

document.addEventListener("keydown", ({ key }) => {
  const popover = key === "Escape" && document.querySelector(".popover[open]");
  if (!popover) return;
  popover.open = false;
  popover.querySelector("summary").focus();
});

// On a narrow screen the graph scrolls. It opens on its locations, not on the issuer's empty column.
for (const graph of document.querySelectorAll(".graph")) {
  const subject = graph.querySelector(".subject").getBoundingClientRect();
  const frame = graph.getBoundingClientRect();
  if (subject.right + subject.width > frame.right) graph.scrollLeft = subject.right - frame.left - 48;
}
