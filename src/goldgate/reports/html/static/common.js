// Shared by the dashboard and the reports: the theme switch and keyboard shortcuts.
"use strict";

// Store `theme` if given, and return the stored theme.
function syncStoredTheme(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return theme; // a sandboxed frame has no storage
  }
}

if (syncStoredTheme()) document.documentElement.dataset.theme = syncStoredTheme();

document.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-theme-switch]")) return;
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = syncStoredTheme(isDark ? "light" : "dark");
});

// An element with data-key="p" is clicked, or focused if it is an input, when that key is pressed.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox], [type=radio])")) return;
  const element = document.querySelector(`[data-key~="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!element) return;
  event.preventDefault();
  if (element.matches("input")) element.focus();
  else element.click();
});
