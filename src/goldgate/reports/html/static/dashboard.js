// The dashboard's forms, and polling for live page elements.
"use strict";

document.addEventListener("change", ({ target }) => {
  if (target.matches("select")) target.closest("[data-submit-on-change]")?.requestSubmit();
});

// Prevent a double submit before the next page loads.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.dataset.sent) event.preventDefault();
  event.target.dataset.sent = "yes";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) delete form.dataset.sent;
});

// Omit empty fields from the query string.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);

// While <main data-refresh="SECONDS"> is set, refetch each element that has data-live and an id.
async function pollLiveElements() {
  const main = document.querySelector("main");
  for (let elapsedMs = 0; main.dataset.refresh; ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(main.dataset.refresh * 1000, 3 * elapsedMs)));
    if (document.hidden) continue;
    const startTime = performance.now();
    const response = await fetch(location.href).catch(() => null);
    document.getElementById("offline").hidden = Boolean(response?.ok);
    if (!response?.ok) continue;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    elapsedMs = performance.now() - startTime;
    main.dataset.refresh = page.querySelector("main").dataset.refresh;
    for (const element of document.querySelectorAll("[data-live]")) {
      const replacement = page.getElementById(element.id);
      const inUse = element.contains(document.activeElement) || getSelection().containsNode(element, true);
      if (replacement && (!main.dataset.refresh || !inUse) && !replacement.isEqualNode(element)) element.replaceWith(replacement);
    }
  }
}

document.addEventListener("DOMContentLoaded", pollLiveElements);
