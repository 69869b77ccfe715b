// Shortcuts only. Every page works without them.
"use strict";

document.documentElement.classList.add("has-script");

// Single keys act only on the review page, and never while someone types.
if (document.querySelector("[data-takes-keys]")) {
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.closest("input, textarea, select");
    if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
    controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key)?.click();
  });
}

for (const all of document.querySelectorAll("[data-ticks-all]")) {
  all.closest("label").hidden = false;
  all.addEventListener("change", () => {
    for (const box of all.form.querySelectorAll("input[name=id]")) box.checked = all.checked;
  });
}
