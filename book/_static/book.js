// Small aids to reading. Every page is whole without them.

function openLinkedCard() {
  const card = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (card?.matches("details.claim")) card.open = true;
}

function filterScoreboard(form) {
  const wanted = [...new FormData(form)].filter(([, value]) => value);
  for (const table of document.querySelectorAll("table.scoreboard")) {
    const rows = [...table.rows];
    for (const row of rows) row.hidden = wanted.some(([name, value]) => row.dataset[name] !== value);
    table.hidden = rows.every((row) => row.hidden);
  }
  const address = new URL(location);
  address.search = new URLSearchParams(wanted);
  history.replaceState(null, "", address);
  const count = document.querySelectorAll("table.scoreboard tr:not([hidden])").length;
  form.querySelector("output").value = `${count} shown`;
}

function excerptProseOnly() {
  const toText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const noise = ".cell_input, details.hide, .highlight, .math, .bd-header-article, .onlyprint";
    page.querySelectorAll(noise).forEach((element) => element.remove());
    return toText(page.documentElement.outerHTML, anchor);
  };
}

// Sphinx matches word by word, so the claim or the title that has the whole query can tie with others.
function rankWholeMatchesFirst() {
  const perform = Search._performSearch;
  Search._performSearch = (query, ...terms) => {
    const words = query.trim().toLowerCase();
    const card = `#claim-${words.replace(".", "-")}`;
    const rank = ([, title, anchor]) =>
      2 * (anchor === card) + (!anchor && title.toLowerCase().includes(words));
    // The best result comes last.
    return perform(query, ...terms).sort((a, b) => rank(a) - rank(b));
  };
}

addEventListener("hashchange", openLinkedCard);
addEventListener(
  "DOMContentLoaded",
  () => {
    if (typeof Search === "undefined") return;
    excerptProseOnly();
    rankWholeMatchesFirst();
  },
  // Before Sphinx's own listener, which searches for the query in the address.
  { capture: true },
);
addEventListener("DOMContentLoaded", () => {
  openLinkedCard();
  // On a page without contents, the theme's scroll spy would take every link's hash for a selector.
  if (!document.querySelector(".bd-toc-nav")) delete document.body.dataset.bsSpy;
  for (const form of document.querySelectorAll("form.scoreboard-filter")) {
    form.hidden = false;
    for (const [name, value] of new URLSearchParams(location.search)) {
      const menu = form.elements.namedItem(name);
      if (menu && [...menu.options].some((option) => option.value === value)) menu.value = value;
    }
    form.addEventListener("change", () => filterScoreboard(form));
    // A browser restores the choices when the reader comes back.
    addEventListener("pageshow", () => filterScoreboard(form));
  }
  // On a phone the contents are a drawer, which would go on covering the chosen section.
  for (const link of document.querySelectorAll(".bd-sidebar-secondary a")) {
    link.addEventListener("click", () => {
      document.querySelectorAll("input.sidebar-toggle").forEach((box) => (box.checked = false));
      link.closest("dialog")?.close();
    });
  }
});

// Paper is white, and cannot unfold a solution or a card.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll(
    "article details:not(.hide, [open]), .tag_solution details:not([open])",
  );
  const page = document.documentElement.dataset;
  const theme = page.theme;
  folded.forEach((one) => (one.open = true));
  page.theme = "light";
  const restore = () => {
    folded.forEach((one) => (one.open = false));
    page.theme = theme;
  };
  addEventListener("afterprint", restore, { once: true });
});
