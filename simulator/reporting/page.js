// Draws the charts, and makes the page answer: hiding runs, zooming, sorting, narrow screens and printing.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const data = JSON.parse(document.getElementById("data").textContent);
const DAY = 86400000, ROWS_IN_VIEW = 10;

// Charts

function unpacked(value) {
  if (!value?.packed) return value;
  const bytes = Uint8Array.from(atob(data.arrays[value.array]), (letter) => letter.charCodeAt(0)).buffer;
  if (value.packed === "money") return Array.from(new Float64Array(bytes));
  if (value.packed === "values") return new Float32Array(bytes);
  return Array.from(new Int32Array(bytes), (day) => new Date(day * DAY).toISOString().slice(0, 10));
}

// Round values for a log axis, whose labels Plotly would otherwise crowd or leave out.
function logTicks(low, high) {
  if (high / low < 4) {
    const rough = (high - low) / 9, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    return Array.from({ length: 10 }, (_, k) => (Math.ceil(low / step) + k) * step);
  }
  const decades = Math.log10(high / low), stride = Math.ceil(decades / 8), ticks = [];
  const factors = decades < 1.1 ? [1, 1.5, 2, 3, 5, 7] : decades < 3 ? [1, 2, 5] : [1];
  for (let power = stride * Math.floor(Math.log10(low) / stride); power <= Math.log10(high); power += stride) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks;
}

// Plotly fits the y axis to all dates, not to those in view. Ruined runs count only when nothing else is shown.
function fittedAxis(traces, layout, [from, to]) {
  const shown = traces.filter((trace) => trace.meta && trace.visible !== false);
  const anySound = shown.some((trace) => trace.meta.key !== "benchmark" && !trace.meta.ruined);
  const counted = shown.filter((trace) => !(anySound && trace.meta.ruined));
  const level = from ? undefined : layout.shapes?.[0].y0;
  let low = level ?? Infinity, high = level ?? -Infinity;
  for (const { x, y } of counted) {
    for (let k = 0; k < x.length; k++) {
      if (from && (x[k + 1] < from || x[k - 1] > to)) continue;
      if (Number.isFinite(y[k])) [low, high] = [Math.min(low, y[k]), Math.max(high, y[k])];
    }
  }
  if (!counted.length || low > high) return {};
  const log = layout.yaxis.type === "log";
  if (counted.length < shown.length && !from) low /= 1.5;
  const ends = log ? [Math.log10(low), Math.log10(high)] : [low, high];
  const margin = 0.04 * (ends[1] - ends[0] > 1e-6 ? ends[1] - ends[0] : 0.1);
  const range = [ends[0] - margin, ends[1] + margin];
  return log ? { range, tickvals: logTicks(10 ** range[0], 10 ** range[1]) } : { range };
}

// The charts of one part of the page show the same runs and the same dates.
class LinkedCharts {
  constructor(part) {
    this.charts = all(".chart", part);
    this.boxes = all(".legend input", part);
    this.dates = [];
    this.figures = this.charts.map((chart) => {
      const { data: traces, layout } = data.figures[chart.dataset.figure];
      for (const trace of traces) for (const name in trace) trace[name] = unpacked(trace[name]);
      return { traces, layout };
    });
    this.draw();
    for (const chart of this.charts) {
      chart.on("plotly_relayout", (change) => {
        const zoomed = Object.keys(change).some((name) => /^xaxis\.(range|autorange)/.test(name));
        if (zoomed) this.zoom(change["xaxis.autorange"] ? [] : chart.layout.xaxis.range);
      });
    }
    for (const box of this.boxes) box.addEventListener("change", () => this.draw());
    for (const button of all("[data-zoom]", part.matches(".comparison > *") ? part.parentElement : part)) {
      button.addEventListener("click", () => {
        this.zoom(button.dataset.zoom.split(" ").filter(Boolean));
        if (this.dates.length) this.charts[0].scrollIntoView({ behavior: "smooth", block: "center" });
      });
    }
    this.reset = part.querySelector(".legend [data-zoom]");
  }

  zoom(dates) {
    this.dates = [...dates];
    if (this.reset) this.reset.hidden = !dates.length;
    this.draw();
  }

  draw() {
    const hidden = new Set(this.boxes.filter((box) => !box.checked).map((box) => box.value));
    this.charts.forEach((chart, k) => {
      const { traces, layout } = this.figures[k];
      const shown = traces.map((trace) => ({ ...trace, visible: !hidden.has(trace.meta?.key) }));
      const xaxis = this.dates.length ? { range: [...this.dates] } : { autorange: true };
      const axes = {
        xaxis: { ...layout.xaxis, ...xaxis },
        yaxis: { ...layout.yaxis, ...fittedAxis(shown, layout, this.dates), fixedrange: true },
      };
      const size = { width: chart.clientWidth, height: chart.clientHeight };
      const config = { displayModeBar: false, doubleClick: "autosize", showTips: false };
      Plotly.react(chart, shown, { ...layout, ...axes, ...size }, config);
    });
  }
}

// Tables

function sortKey(cell) {
  const text = cell?.textContent.trim() ?? "";
  const number = text.replaceAll(",", "").match(/^[−-]?\d+(\.\d+)?(e[−+]\d+)?(?=%?( to |$))/);
  return number ? Number(number[0].replaceAll("−", "-")) : text === "–" ? "" : text;
}

function sortBy(table, heading) {
  const rows = [...table.tBodies[0].rows].map((row) => ({ row, key: sortKey(row.cells[heading.cellIndex]) }));
  const before = heading.getAttribute("aria-sort"), numeric = rows.some(({ key }) => typeof key === "number");
  const sign = (before ? before === "ascending" : numeric) ? -1 : 1;
  const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : `${a}`.localeCompare(`${b}`));
  // Empty cells go last, whichever the direction.
  rows.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
  table.tBodies[0].append(...rows.map(({ row }) => row));
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const table of all("table.sortable")) {
  for (const heading of all("thead th", table).filter((cell) => cell.textContent)) {
    heading.tabIndex = 0;
    heading.addEventListener("click", () => sortBy(table, heading));
    heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(table, heading));
  }
}

// Many systems hide their scroll bars, so a long table says that it has more rows. It scrolls while it has the button.
for (const box of all(".long").filter((one) => one.querySelector("tbody").rows.length > ROWS_IN_VIEW)) {
  const button = document.createElement("button");
  button.textContent = `Show all ${box.querySelector("tbody").rows.length} rows`;
  button.addEventListener("click", () => button.remove());
  box.after(button);
}

// A table that is too wide for the screen or the paper shows each row as a block of labelled figures.
function fitTables() {
  const tables = all(".fitted > table");
  for (const table of tables) table.classList.remove("stacked");
  for (const table of tables.filter((one) => one.offsetWidth > one.parentElement.clientWidth + 1)) {
    const labels = [...table.tHead.rows[0].cells].map((heading) => heading.textContent.trim());
    for (const cell of all(":is(tbody, tfoot) td", table)) cell.dataset.label = labels[cell.cellIndex] ?? "";
    table.classList.add("stacked");
  }
}

// The whole page

fitTables();
const parts = [], undrawn = all(".linked");
let width = innerWidth, openedForPrint = [];

// One part is drawn at a time, so that a long page can be read and used meanwhile.
(function drawNext() {
  if (undrawn.length) parts.push(new LinkedCharts(undrawn.shift()));
  if (undrawn.length) setTimeout(drawNext, 30);
})();

function fitPage() {
  fitTables();
  for (const part of parts) part.draw();
}

addEventListener("resize", () => {
  if (innerWidth !== width) fitPage();
  width = innerWidth;
});
for (const details of all("details")) details.addEventListener("toggle", fitTables);

// The class gives the page the width of paper now, so that charts and tables can be fitted to it before printing.
addEventListener("beforeprint", () => {
  openedForPrint.push(...all("details:not([open])"));
  for (const details of openedForPrint) details.open = true;
  document.body.classList.add("paper");
  parts.push(...undrawn.splice(0).map((part) => new LinkedCharts(part)));
  fitPage();
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint.splice(0)) details.open = false;
  document.body.classList.remove("paper");
  fitPage();
});

function openLinkedRun() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("hashchange", openLinkedRun);
openLinkedRun();

// A page about live accounts goes out of date while it lies in a mailbox.
const age = Math.floor((Date.now() - Date.parse(document.querySelector("time").dateTime)) / DAY);
for (const warning of age >= 1 ? all(".page-age") : []) {
  warning.textContent = `This page is ${age} ${age > 1 ? "days" : "day"} old. Write it again to see today's state.`;
  warning.hidden = false;
}
