function drawn(parent, kind, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// A small chart for each corruption, with a line for each model, all on the board's one axis.
function drawCurves(holder, { corruptions, ticks }, models, captions = []) {
  const x = (severity) => 32 + 32 * severity;
  const y = (score) => 112 - (88 * (score - ticks[0])) / (ticks.at(-1) - ticks[0]);
  holder.replaceChildren();
  corruptions.forEach((title, index) => {
    const lines = models.map((model) => model.curves[index]);
    if (lines.every((line) => line.slice(1).every((score) => score === null))) return;
    const label = `${title}: ${lines.map((line) => line.map((score) => score?.toFixed(1) ?? "none").join(", ")).join("; ")}`;
    const figure = holder.appendChild(document.createElement("figure"));
    const chart = drawn(figure, "svg", { viewBox: "0 0 200 132", role: "img", "aria-label": label });
    if (captions[index]) figure.appendChild(document.createElement("figcaption")).textContent = captions[index];
    drawn(chart, "text", { x: 32, y: 13, class: "title" }, title);
    for (const tick of ticks) {
      drawn(chart, "path", { d: `M32 ${y(tick)}H192`, class: "grid" });
      drawn(chart, "text", { x: 26, y: y(tick) + 3, "text-anchor": "end" }, tick);
    }
    ["clean", 1, 2, 3, 4, 5].forEach((name, severity) => drawn(chart, "text", { x: x(severity), y: 127, "text-anchor": "middle" }, name));
    lines.forEach((line, side) => {
      const group = drawn(chart, "g", { class: `line side-${"ab"[side]}` });
      const points = line.flatMap((score, severity) => (score === null ? [] : [[x(severity), y(score)]]));
      drawn(group, "polyline", { points: points.join(" ") });
      for (const [cx, cy] of points) {
        const isEstimate = models[side].sampled[index].some((severity) => x(severity) === cx);
        drawn(group, "circle", { cx, cy, r: 2.2, class: isEstimate ? "estimated" : "" });
      }
    });
  });
}
