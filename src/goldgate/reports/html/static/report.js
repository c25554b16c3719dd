// Searches, filters, sorts and pages the cases of a report. Only one page of rows is ever laid out.
const PAGE_SIZE = 50;
const COMPARATORS = {
  worst: (a, b) => a.passing - b.passing || a.score - b.score,
  best: (a, b) => b.passing - a.passing || b.score - a.score,
  suite: () => 0,
  id: (a, b) => (a.id > b.id) - (a.id < b.id),
  slowest: (a, b) => b.latency - a.latency,
  dearest: (a, b) => b.cost - a.cost,
};

function matchesFilters(row, filters) {
  return (
    (!filters.status || row.statuses.includes(filters.status)) &&
    (!filters.category || row.category === filters.category) &&
    (!filters.difficulty || row.difficulty === filters.difficulty) &&
    (!filters.cause || row.causes.includes(filters.cause)) &&
    (!filters.q || (row.text ??= extractSearchText(row)).includes(filters.q.toLowerCase()))
  );
}

const HTML_ENTITIES = { "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'", "&amp;": "&" };

function extractSearchText({ id, markup }) {
  const text = markup.replace(/<h\d>.*?<\/h\d>|<[^>]*>/g, "").replace(/&#?\w+;/g, (entity) => HTML_ENTITIES[entity]);
  return `${id} ${text}`.toLowerCase();
}

// Every value in the markup was escaped when the report was written, so these delimiters cannot occur inside one.
function parseRows(section) {
  const [, ...rows] = section.querySelector(":scope > noscript").textContent.split("<tr data-index='");
  return rows.map((row) => {
    const end = row.indexOf("'>");
    return { ...JSON.parse(row.slice(0, end)), markup: row.slice(end + 2) };
  });
}

function initCaseTable(section) {
  const form = section.querySelector("form");
  const [tableBody] = section.querySelector(".matrix").tBodies;
  const [status, previous, next] = section.querySelector(".pager").children;
  const rows = parseRows(section);
  let matchingRows = [];
  let start = 0;

  function renderPage() {
    tableBody.innerHTML = matchingRows.slice(start, start + PAGE_SIZE).map((row) => `<tr>${row.markup}`).join("");
    const [first, last, total] = [start + 1, start + tableBody.children.length, matchingRows.length].map((n) => n.toLocaleString("en"));
    status.textContent = matchingRows.length ? `${first} to ${last} of ${total}` : "No case fits these filters.";
    previous.disabled = !start;
    next.disabled = start + PAGE_SIZE >= matchingRows.length;
  }

  function applyFilters() {
    const filters = Object.fromEntries(new FormData(form));
    matchingRows = rows.filter((row) => matchesFilters(row, filters)).sort(COMPARATORS[filters.order]);
    start = 0;
    renderPage();
  }

  // The filters are kept in the URL fragment, so that a view can be shared.
  function applyUrlFilters() {
    const filters = new URLSearchParams(location.hash.slice(1));
    if (filters.get("suite") !== form.elements.suite.value) return;
    form.reset();
    for (const [name, value] of filters) if (form.elements[name]) form.elements[name].value = value;
    applyFilters();
    section.scrollIntoView();
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    applyFilters();
    history.replaceState(null, "", `#${new URLSearchParams(new FormData(form))}`);
  });
  for (const button of [previous, next]) {
    button.addEventListener("click", () => {
      start += PAGE_SIZE * button.value;
      renderPage();
      section.scrollIntoView();
    });
  }
  addEventListener("hashchange", applyUrlFilters);
  applyFilters();
  applyUrlFilters();
}

document.addEventListener("DOMContentLoaded", () => {
  for (const link of document.querySelectorAll(".columns a")) link.href = `#${link.search.slice(1)}`;
  document.querySelectorAll("section[id^=cases-]").forEach(initCaseTable);
});
