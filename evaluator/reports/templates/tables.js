"use strict";

// A click on a heading sorts by its column. Cells with no value stay last either way.
for (const heading of document.querySelectorAll("th[data-first]")) {
  heading.addEventListener("click", () => {
    const reversed = { ascending: "descending", descending: "ascending" };
    const order = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const sign = order === "ascending" ? 1 : -1;
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined) return sign * a.textContent.localeCompare(b.textContent);
      if (x === "" || y === "") return (x === "") - (y === "");
      return sign * (x - y);
    });
    body.append(...rows);
  });
}

document.getElementById("filter")?.addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  const rows = [...document.querySelectorAll("tr.standing")];
  for (const row of rows) {
    const text = [...row.querySelectorAll(".text")].map((cell) => cell.textContent).join(" ");
    row.hidden = !words.every((word) => text.toLowerCase().includes(word));
  }
  document.getElementById("no-match").hidden = rows.some((row) => !row.hidden);
});
