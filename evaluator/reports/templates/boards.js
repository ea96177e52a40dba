const filter = document.getElementById("filter");
const plain = (text) => text.toLowerCase().split(/\s+/).join(" ").trim();
const fixed = (value) => value?.toFixed(2) ?? "–";
const signed = (value) => (value === null ? "–" : (value < 0 ? "" : "+") + fixed(value + 0));

// Apply the filter and the view from the URL. The filter text is matched as one phrase against the
// model names or, if no name contains it, against the test settings.
function showRows() {
  const phrase = plain(address().get("q") ?? "");
  const rows = [...document.querySelectorAll("tr.standing")];
  const isIn = (key) => (row) => plain(row.dataset[key]).includes(phrase);
  const matches = isIn(rows.some(isIn("name")) ? "name" : "settings");
  for (const row of rows) row.hidden = !matches(row);
  for (const part of document.querySelectorAll(".standings, .board")) {
    const names = [...part.querySelectorAll("tr.standing:not([hidden])")].map((row) => row.dataset.name);
    part.hidden = names.length === 0;
    for (const mark of part.querySelectorAll(".point, .warning[data-name]")) {
      mark.classList.toggle("left-out", !names.includes(mark.dataset.name));
    }
  }
  document.getElementById("no-match").hidden = rows.some((row) => !row.hidden);
  document.getElementById("filtered").textContent = phrase && `Only the models that match “${address().get("q")}” are shown.`;
  const view = ["details", "corruptions"].find((name) => name === address().get("view")) ?? "ranking";
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view;
  document.querySelector(`input[value=${view}]`).checked = true;
  markCutCells();
}

// The URL names the two compared models of each board, as `a-SLUG` and `b-SLUG`. Links to
// sites from earlier releases have plain `a` and `b`, which apply to every board.
const keyOf = (board, side) => board.id.replace("board", side);
const bracketed = (low, high) => (low === null ? "" : `[${signed(low)}, ${signed(high)}]`);

// Return model a's paired gains over model b, as [difference, low, high] for each row. A model
// stores only its gains over the models listed after it, so the reverse direction is negated.
function gainsOf(models, a, b) {
  if (a === b) return models[a].scores.map((score) => Array(3).fill(score === null ? null : 0));
  if (a < b) return models[a].gains[b - a - 1];
  return gainsOf(models, b, a).map(([gain, low, high]) => [gain, high, low].map((v) => (v === null ? null : -v)));
}

function added(parent, kind, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(kind), { className, textContent: text }));
}

// Draw a bar of A − B for each corruption, around a line at 0, with A's largest lead first.
function drawDifferences(holder, titles, gains) {
  const rows = titles.map((title, index) => [title, ...gains[index]]).filter(([, gain]) => gain !== null);
  const ends = [0, ...rows.flatMap((row) => row.slice(1))];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const stretch = (part, values) => {
    const [from, to] = [Math.min(...values), Math.max(...values)].map((value) => (value - least) / (most - least || 1));
    part.style.cssText = `--from:${from};--to:${to}`;
  };
  holder.replaceChildren();
  for (const [title, gain, low, high] of rows.sort((first, second) => second[1] - first[1])) {
    const row = added(holder, "div", "row");
    added(row, "span", "label", title);
    const track = added(row, "span", "track");
    const isClear = low !== null && (low > 0 || high < 0);
    stretch(added(track, "i", `span side-${gain < 0 ? "b" : "a"}${isClear ? "" : " pale"}`), [0, gain]);
    stretch(added(track, "i", "zero"), [0]);
    if (low !== null) stretch(added(track, "i", "whisker"), [low, high]);
    added(row, "span", "score", signed(gain));
    row.title = `${signed(gain)} ${bracketed(low, high)}`.trim();
  }
}

function showComparison(board, data) {
  const { models } = data;
  const place = (side) => models.findIndex((model) => model.slug === (address().get(keyOf(board, side)) ?? address().get(side)));
  const a = Math.max(place("a"), 0);
  const b = place("b") >= 0 ? place("b") : a === 0 ? 1 : 0;
  const pair = [models[a], models[b]];
  const gains = gainsOf(models, a, b);
  board.querySelectorAll(".compare select").forEach((select, side) => {
    select.value = pair[side].slug;
    select.nextElementSibling.textContent = select.selectedOptions[0].text;
  });
  const rows = [...board.querySelectorAll(".compare tbody tr")];
  rows.forEach((row, index) => {
    const [gain, low, high] = gains[index];
    const interval = bracketed(low, high) || "–";
    const scores = pair.map((model) => fixed(model.scores[index]));
    const texts = [...scores, signed(gain), interval];
    texts.forEach((text, column) => (row.cells[column + 1].textContent = text));
  });
  // The table has a tbody for the 80 conditions, and one for a subset. Show the first in which both
  // models have scores.
  const bodies = [...board.querySelectorAll(".compare tbody")];
  const meanGain = (body) => gains[rows.indexOf(body.rows[0])];
  const shown = bodies.find((body) => meanGain(body)[0] !== null) ?? bodies[0];
  for (const body of bodies) body.hidden = body !== shown;
  const [gain, low, high] = meanGain(shown);
  const [upper, lower] = [Math.min(a, b), Math.max(a, b)];
  const sign = a === b ? 0 : models[upper].ahead[lower - upper - 1][rows.indexOf(shown.rows[0])];
  const ahead = sign && models[sign > 0 ? upper : lower];
  const barred = pair.find((model) => model.isBarred);
  const lead = `${fixed(Math.abs(gain))} points`;
  const verdict = barred ? `${barred.name} is not ranked, so neither is ahead.` : ahead ? `${ahead.name} is ahead under corruption by ${lead}. The 95% interval of A − B is ${bracketed(low, high)}.` : "Under corruption, these test images cannot tell the two apart.";
  board.querySelector(".verdict").textContent = [
    gain === null ? "There is no mean to compare: the partial results here share no corrupted condition." : verdict,
    ...[...new Set(pair)].filter((model) => model.hasSeenImages).map((model) => `${model.name} may have trained on the test images, so this says nothing of unseen ones.`),
    ...[...new Set(pair)].filter((model) => model.hasSeenCorruptions).map((model) => `${model.name} trained on the test corruptions, so this says nothing of unseen ones.`),
    ahead && Math.abs(gain) < data.seedNoise ? "A difference this small may still come from the training seed." : "",
    pair[0].hasExtraData === pair[1].hasExtraData ? "" : `Only ${pair.find((model) => model.hasExtraData).name} used extra data.`,
    shown.dataset.note,
    pair[0].settings === pair[1].settings ? "" : `Their test settings differ. A: ${pair[0].settings}. B: ${pair[1].settings}.`,
    ...[...new Set(pair)].flatMap((model) => model.doubts.map((doubt) => `${model.name}: ${doubt}`)),
  ].filter(Boolean).join(" ");
  const first = rows.length + bodies.indexOf(shown) * data.corruptions.length;
  drawDifferences(board.querySelector(".differences"), data.corruptions, gains.slice(first));
  markCutCells();
}

const controls = document.getElementById("controls");
controls.hidden = false;
controls.addEventListener("submit", (event) => event.preventDefault());
controls.addEventListener("input", () => {
  remember({ q: filter.value, view: controls.view.value === "ranking" ? "" : controls.view.value });
  showRows();
});

const views = [showRows, () => (filter.value = address().get("q") ?? "")];
for (const board of document.querySelectorAll(".board:has(.compare)")) {
  const data = JSON.parse(board.querySelector("script").textContent);
  const panel = board.querySelector(".compare");
  panel.hidden = false;
  panel.addEventListener("change", () => {
    const [a, b] = [...panel.querySelectorAll("select")].map((select) => select.value);
    remember({ [keyOf(board, "a")]: a, [keyOf(board, "b")]: b });
    showComparison(board, data);
  });
  views.push(() => showComparison(board, data));
}

// After Back, a browser refills the form by itself, so apply the URL's state again on those events.
const showAll = () => views.forEach((show) => show());
showAll();
addEventListener("pageshow", showAll);
addEventListener("popstate", showAll);
