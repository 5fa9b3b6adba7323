// Charts a group's lag.

const shortestSpanMs = 30_000;
const longestSpanMs = 600_000;

const chart = document.getElementById("chart");
let samples = [];

function sample(page) {
  const now = Date.now();
  samples = samples.filter((s) => now - s.time <= longestSpanMs);
  const lag = Number(page.getElementById("figures").dataset.lag);
  // A negative lag is one that is not known. The line starts again after it, so as not to bridge the gap.
  if (lag < 0) samples = [];
  else samples.push({ time: now, lag });
  draw();
}

function shape(name, attributes, text = "") {
  const element = document.createElementNS(chart.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function draw() {
  chart.style.visibility = samples.length ? "visible" : "hidden";
  if (!samples.length) return;
  const box = chart.getBoundingClientRect();
  const [left, right, top, bottom] = [72, box.width - 16, 16, box.height - 28];
  const now = samples.at(-1).time;
  const span = Math.max(shortestSpanMs, now - samples[0].time);
  const peak = Math.max(4, ...samples.map((s) => s.lag));
  const unit = 10 ** Math.floor(Math.log10(peak / 4));
  const step = [1, 2, 5, 10].map((n) => n * unit).find((n) => 4 * n >= peak);
  const x = (time) => right - ((now - time) / span) * (right - left);
  const y = (lag) => bottom - (lag / (4 * step)) * (bottom - top);

  const grid = [];
  for (let i = 0; i <= 4; i++) {
    const level = y(i * step);
    grid.push(shape("line", { x1: left, x2: right, y1: level, y2: level }));
    grid.push(shape("text", { x: left - 8, y: level + 4 }, (i * step).toLocaleString("en")));
  }
  for (const ago of [span, span / 2, 0]) {
    const label = ago ? `${Math.round(ago / 1000)} s ago` : "now";
    grid.push(shape("text", { x: x(now - ago) + (ago ? 24 : 0), y: bottom + 18 }, label));
  }
  chart.querySelector(".grid").replaceChildren(...grid);

  const points = samples.map((s) => `${x(s.time)},${y(s.lag)}`).join(" ");
  chart.querySelector("polyline").setAttribute("points", points);
  chart.querySelector("polygon").setAttribute("points", `${x(samples[0].time)},${bottom} ${points} ${right},${bottom}`);
}

sample(document);
addEventListener("resize", draw);
document.addEventListener("klamm:refresh", () => sample(document));
