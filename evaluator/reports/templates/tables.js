// The URL's query holds all of the page's state, so that a link, a reload and Back all restore it.
const address = () => new URLSearchParams(location.search);

function remember(changes) {
  const query = address();
  for (const [key, value] of Object.entries(changes)) value ? query.set(key, value) : query.delete(key);
  const url = new URL(location);
  url.search = query;
  history.replaceState(null, "", url);
}

const firstOrder = new Map([...document.querySelectorAll("tbody")].map((body) => [body, [...body.rows]]));

// Sort every table that has the column named in the URL. Empty cells come last in both directions.
function sortTables() {
  const order = address().get("order") === "ascending" ? "ascending" : "descending";
  const sign = order === "ascending" ? 1 : -1;
  for (const [body, rows] of firstOrder) if (rows.some((row, place) => row !== body.rows[place])) body.append(...rows);
  for (const heading of document.querySelectorAll("th[data-key]")) {
    heading.removeAttribute("aria-sort");
    if (heading.dataset.key !== address().get("sort")) continue;
    heading.setAttribute("aria-sort", order);
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      if (x === "" || y === "") return (x === "") - (y === "");
      return sign * (x - y);
    });
    body.append(...rows);
  }
}

for (const heading of document.querySelectorAll("th[data-key]")) {
  heading.addEventListener("click", () => {
    const reversed = { ascending: "descending", descending: "ascending" };
    const order = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
    remember({ sort: heading.dataset.key, order });
    sortTables();
  });
}
sortTables();
addEventListener("popstate", sortTables);

// A number that is scrolled partly out of view could be misread, so blur it until all of it shows.
function markCutCells(boxes = document.querySelectorAll(".scroll")) {
  for (const box of boxes) {
    const isWide = box.scrollWidth > box.clientWidth + 1;
    box.previousElementSibling.hidden = !isWide;
    const names = box.querySelector("thead .name").getBoundingClientRect();
    const { right } = box.getBoundingClientRect();
    box.style.scrollPaddingLeft = `${names.width + 6}px`;
    const cells = [...box.querySelectorAll("tbody td:not(.text)")];
    const areCut = cells.map((cell) => {
      if (!isWide) return false;
      const range = document.createRange();
      range.selectNodeContents(cell);
      const text = range.getBoundingClientRect();
      const left = cell.matches(".rank") ? box.getBoundingClientRect().left : names.right;
      return [left, right].some((edge) => text.left < edge - 0.5 && text.right > edge + 0.5);
    });
    cells.forEach((cell, place) => cell.classList.toggle("cut", areCut[place]));
  }
}

for (const box of document.querySelectorAll(".scroll")) {
  box.addEventListener("scroll", () => markCutCells([box]));
  box.addEventListener("focusin", ({ target }) => {
    if (target !== box && target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}
markCutCells();
addEventListener("resize", () => markCutCells());

// Expand all collapsed sections for printing, and collapse them again afterwards.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open])")];
  for (const part of folded) part.open = true;
  addEventListener("afterprint", () => folded.forEach((part) => (part.open = false)), { once: true });
});
addEventListener("toggle", () => markCutCells(), true);
