// Builds the page from its data. Text enters the document only as text nodes, never as markup.
"use strict";

const { parts, notes, colours } = JSON.parse(document.getElementById("data").textContent);
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};
const SVG = "http://www.w3.org/2000/svg";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}
const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const draw = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const count = (number) => number.toLocaleString("en");
const dot = (state) => make("i", { class: "dot", style: `background: ${colours[state]}` });

function card(title, note, ...content) {
  const head = make("header", {}, make("h2", {}, title), note && make("p", {}, note));
  return make("section", { class: "card" }, head, ...content);
}

function table({ columns, rows, left = [0], state = null, more = 0, extremes = [] }) {
  const side = (index) => ({ class: left.includes(index) ? "left" : "" });
  const cell = (text, index) => make("td", side(index), index === state && dot(text), text);
  const body = make("tbody", {}, rows.map((row) => make("tr", {}, row.map(cell))));
  for (const [column, lowest, highest] of extremes) {
    for (const [name, place] of Object.entries({ lowest, highest })) {
      const alike = [...body.rows].filter((_, each) => rows[each][column] === rows[place]?.[column]);
      // A value that most rows have is no news.
      if (2 * alike.length <= rows.length) alike.forEach((row) => row.cells[column].classList.add(name));
    }
  }
  const head = make("thead", {}, make("tr", {}, columns.map((name, index) => make("th", side(index), name))));
  const rest = more > 0 && make("p", { class: "note" }, `and ${count(more)} more`);
  return make("div", { class: "scroll" }, make("table", {}, head, body), rest);
}

function graph({ width, height, nodes, edges, note }) {
  const box = (node) => {
    let x = 0;
    const shares = node.shares.map(([state, share]) => {
      x += share * node.width;
      const size = { x: x - share * node.width, y: node.height - 5, width: share * node.width, height: 5 };
      return draw("rect", { ...size, fill: colours[state] });
    });
    return draw(
      "g",
      { transform: `translate(${node.x},${node.y})`, class: "node" },
      draw("title", {}, node.title),
      draw("rect", { class: "box", width: node.width, height: node.height, rx: 3 }),
      draw("text", { x: 8, y: 17 }, node.label),
      draw("text", { x: 8, y: 32, class: "detail" }, node.detail),
      shares,
    );
  };
  const size = { viewBox: `0 0 ${width} ${height}`, style: `max-width: ${width}px; min-width: ${0.75 * width}px` };
  const arrows = draw("g", { class: "edges" }, edges.map((d) => draw("path", { d })));
  const picture = draw("svg", size, arrows, nodes.map(box));
  return card("Graph", note, make("div", { class: "scroll graph" }, picture));
}

// Ticks in minutes, hours and days for a long range of seconds. plotly.js has them only for dates.
function timeTicks([from, to]) {
  if (to - from < 600) return { tickmode: "auto" };
  const minutes = [2, 5, 10, 20, 30, 60, 120, 240, 360, 720].find((each) => to - from < 6 * 60 * each);
  const step = 60 * (minutes ?? 1440 * Math.ceil((to - from) / 6 / 86400));
  const tickvals = Array.from({ length: 7 }, (_, place) => (Math.ceil(from / step) + place) * step);
  const spelt = (time) =>
    [[time / 86400, "d"], [(time / 3600) % 24, "h"], [(time / 60) % 60, "min"]]
      .filter(([amount]) => amount >= 1)
      .map(([amount, unit]) => `${Math.floor(amount)} ${unit}`);
  return { tickmode: "array", tickvals, ticktext: tickvals.map((time) => spelt(time).join(" ") || "0") };
}

// One run: its charts zoom together, and all of them mark the signal that is being explained.
class Part {
  constructor(part) {
    this.part = part;
    this.charts = [];
    this.zooming = false;
    this.node = make(
      "div",
      {},
      this.heading(),
      part.failure.length > 0 && card("Failure", "", make("pre", {}, part.failure.join("\n"))),
      part.graph && graph(part.graph),
      make("div", { class: "grid" }, (part.search ?? []).map((each) => this.chart(each))),
      part.timeline && this.chart(part.timeline),
      part.signals?.length > 0 && this.explorer(),
      make("div", { class: "grid" }, (part.fields ?? []).map((each) => this.chart(each))),
      part.omitted && make("p", { class: "note" }, part.omitted),
      part.tables.map((each) => card(each.title, "", table(each))),
    );
  }

  heading() {
    const { name, status, kind, source, began, facts, counts } = this.part;
    const fact = ([label, value]) => make("div", {}, make("dt", {}, label), make("dd", {}, value));
    const states = Object.entries(counts).filter(([, number]) => number > 0);
    return make(
      "div",
      { class: "heading" },
      make("h1", {}, name, make("span", { class: "status" }, dot(status), status)),
      make(
        "p",
        { class: "note" },
        `${kind} · ${source} · began ${began}`,
        states.map(([state, number]) => make("span", { class: "key" }, dot(state), `${count(number)} ${state}`)),
      ),
      make("dl", { class: "facts" }, facts.map(fact)),
    );
  }

  chart(figure) {
    const plot = make("div", { class: "plot", style: `height: ${figure.layout.height}px` });
    this.charts.push([plot, figure]);
    const section = card(figure.title, figure.note, plot);
    if (figure.scales) {
      const scale = ({ target }) => ({ "yaxis.type": target.checked ? "log" : "linear", "yaxis.autorange": true });
      const box = make("input", { type: "checkbox", onchange: (event) => Plotly.relayout(plot, scale(event)) });
      box.checked = figure.layout.yaxis.type === "log";
      section.firstChild.append(make("label", {}, box, "log"));
    }
    return section;
  }

  // Draws the charts that are missing, one at a time, so that a page with many shows the first at once.
  async plot() {
    for (const [plot, { data, layout }] of this.charts) {
      if (!plot.isConnected) return;
      if (plot.layout) {
        Plotly.Plots.resize(plot);
        continue;
      }
      Object.assign(layout.xaxis, timeTicks(layout.xaxis.range));
      await Plotly.newPlot(plot, data, layout, CONFIG);
      plot.on("plotly_relayout", (change) => this.zoom(plot, change));
      plot.on("plotly_click", ({ points }) => this.explain?.(points[0].customdata));
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  async zoom(source, change) {
    if (this.zooming || !Object.keys(change).some((key) => key.startsWith("xaxis."))) return;
    this.zooming = true;
    const range = source.layout.xaxis.range;
    const ticks = Object.fromEntries(Object.entries(timeTicks(range)).map(([key, value]) => [`xaxis.${key}`, value]));
    const drawn = this.charts.filter(([plot]) => plot.layout);
    await Promise.all(drawn.map(([plot]) => Plotly.relayout(plot, { ...ticks, "xaxis.range": [...range] })));
    this.zooming = false;
  }

  mark(time) {
    const line = { color: "#db2777", width: 1, dash: "dot" };
    const shapes = [{ type: "line", x0: time, x1: time, yref: "paper", y0: 0, y1: 1, line }];
    for (const [plot, figure] of this.charts) {
      if (plot.layout) Plotly.relayout(plot, { shapes });
      else figure.layout.shapes = shapes;
    }
  }

  explorer() {
    const { signals } = this.part;
    const ranked = [...signals].sort((a, b) => a.private - b.private || a.count - b.count || b.time - a.time);
    const kinds = new Map(ranked.map((each) => [each.kind, each.count]));
    const firstOf = (kind) => signals.find((each) => each.kind === kind).number;
    const kind = make(
      "select",
      { "aria-label": "kind of signal", onchange: () => this.explain(firstOf(kind.value)) },
      [...kinds].map(([name, number]) => make("option", { value: name }, `${name} (${count(number)})`)),
    );
    const list = make("select", { size: 9, "aria-label": "signal", onchange: () => this.explain(Number(list.value)) });
    const answer = make("div", { class: "answer" });
    const option = (each) =>
      make("option", { value: each.number }, `#${count(each.ordinal)} at ${each.time.toFixed(6)} s to ${each.to}`);
    this.explain = (number) => {
      const signal = signals.find((each) => each.number === number);
      if (!signal) return;
      if (list.dataset.kind !== signal.kind) {
        kind.value = list.dataset.kind = signal.kind;
        list.replaceChildren(...signals.filter((each) => each.kind === signal.kind).map(option));
      }
      list.value = number;
      answer.replaceChildren(this.answer(signal));
      this.mark(signal.time);
    };
    this.explain(firstOf(kind.value));
    const choice = make("div", { class: "choice" }, kind, list);
    return card("Why did this signal fire?", "", make("div", { class: "explorer" }, choice, answer));
  }

  answer({ predicate, name, to, time, data, delivery, caption, state }) {
    const line = (label, value) => value && make("div", {}, make("dt", {}, label), make("dd", {}, value));
    const spelt = ({ source, settings, purpose }) => [source, settings, purpose].filter(Boolean).join(" · ");
    const namesakes = new Set(this.part.about.filter((each) => each.name === predicate).map(spelt));
    const written = [...namesakes].map((each, place) => line(place ? "or" : "predicate", each));
    const key = ["lowest", "highest"].map((each) => make("span", { class: `key ${each}` }, each));
    return make(
      "div",
      {},
      make("h3", {}, make("b", {}, predicate), " sent ", make("b", {}, name), ` to ${to} at ${time.toFixed(6)} s`),
      make("dl", {}, written, line("data", data), line("handled", delivery)),
      make("p", { class: "note" }, caption, state?.extremes.length > 0 ? key : []),
      state && table(state),
    );
  }
}

const main = make("main");
const tab = (part, index) =>
  make("button", { onclick: () => show(index) }, dot(part.status), part.name, make("small", {}, part.source));
const tabs = make("nav", {}, parts.length > 1 ? parts.map(tab) : []);
const built = [];

async function show(index) {
  document.body.dataset.shown = "";
  [...tabs.children].forEach((each, place) => each.setAttribute("aria-current", place === index));
  built[index] ??= new Part(parts[index]);
  main.replaceChildren(built[index].node);
  await built[index].plot();
  if (built[index].node.isConnected) document.body.dataset.shown = index;
}

document.body.append(tabs, ...notes.map((note) => make("p", { class: "warning" }, note)), main);
show(0);
