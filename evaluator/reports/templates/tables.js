// The page's address holds its whole view, so that a link, a reload and Back all restore it.
const address = () => new URLSearchParams(location.search);

function remember(changes) {
  const query = address();
  for (const [key, value] of Object.entries(changes)) value ? query.set(key, value) : query.delete(key);
  const url = new URL(location);
  url.search = query;
  history.replaceState(null, "", url);
}

// Every table that has the column is sorted by it. Cells with no value stay last either way.
function sortTables() {
  const order = address().get("order") === "ascending" ? "ascending" : "descending";
  const sign = order === "ascending" ? 1 : -1;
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
