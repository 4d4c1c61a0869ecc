// Shows the predictions that report/explorer.py made. Users' text is only ever set as text.
//
// The reader's choice is kept in one place, the address: `#along=nodes&show=...&at.size=20&curve.machine=a`.
// `resolve` finds what the page can show of it, and `draw` sets every control and number from that.
"use strict";
(() => {
  const { views, colours, level, price, kind } = JSON.parse(document.getElementById("explorer-data").textContent);
  const part = (name) => document.getElementById(`explorer-${name}`);
  const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
  const WIDE = 12; // the ratio of largest to smallest from which a scale is logarithmic
  const BAND_ROOM = 3; // a band may stretch the vertical axis by this factor
  const OPENING_CURVES = 8;
  const PRINTED = { width: 680, height: 290 };
  const SAVED = { width: 900, height: 560 };
  const KEY = `Markers are medians of ${kind} runs, bands are ${level} intervals, and dashes are extrapolated.`;

  let shown; // what `resolve` gave for the present address

  const address = () => new URLSearchParams(location.hash.slice(1));
  const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));
  const differing = (a, b, except) => a.flatMap((value, c) => (c !== except && value !== b[c] ? [c] : []));
  const described = (view, setting, controls) =>
    controls.map((c) => `${view.controls[c].name} = ${view.controls[c].labels[setting[c]]}`).join("; ");

  // ---- From the choice to the curves

  // The place of the wished value, or of the nearest number. -1 if there is neither.
  function find(values, wish) {
    const exact = values.findIndex((value) => String(value) === wish);
    if (exact >= 0 || !wish || isNaN(wish) || typeof values[0] !== "number") return exact;
    return least([...values.keys()], (i) => Math.abs(values[i] - wish));
  }

  // A layout gives way before any other control, and the control that was just changed never does.
  function nearestLine(view, setting, changed) {
    const weight = (c) => (c === changed ? 1e6 : view.controls[c].layout ? 1 : 100);
    return least(view.lines, (line) => differing(line.setting, setting).reduce((sum, c) => sum + weight(c), 0));
  }

  // For each value of the compared control, its line. A value has none if that would answer another question.
  function candidates(view, line, compared) {
    if (compared < 0) return [{ line, place: 0, name: view.measures[0], sign: 1 }];
    const { labels, sign } = view.controls[compared];
    return labels.flatMap((label, place) => {
      const other = nearestLine(view, line.setting.map((own, c) => (c === compared ? place : own)), compared);
      const moved = differing(other.setting, line.setting, compared);
      if (!moved.every((c) => view.controls[c].layout)) return [];
      const layout = described(view, other.setting, moved);
      return [{ line: other, place, sign, name: layout ? `${label} (${layout})` : label }];
    });
  }

  function pointsOf(view, line, measure) {
    const { predicted: value = [], low, high, measured } = line.measures[measure] ?? {};
    return value.flatMap((_, i) => {
      const [at, outside, moving] = [line.at[i], view.flags[line.outside[i]], line.moving.map((each) => each[i])];
      const cost = line.measures[view.cost]?.predicted[i] ?? null;
      const point = { at, outside, moving, cost, value: value[i], low: low[i], high: high[i], measured: measured[i] };
      return value[i] === null ? [] : [point];
    });
  }

  // Of many curves, the best machines or the largest regions, at the point that the view opens on.
  function openingCurves(view, all) {
    const rank = ({ line, sign }) => {
      const points = pointsOf(view, line, view.measures[0]);
      return sign * least(points, (point) => Math.abs(point.at - view.read)).value;
    };
    return [...all].sort((a, b) => rank(a) - rank(b)).slice(0, OPENING_CURVES).map((curve) => curve.place);
  }

  // Where the reader asked to read, if a curve is there. By default, where most curves are.
  function readingPlace(view, curves, wish) {
    const count = (at) => curves.filter((curve) => curve.points.some((point) => point.at === at)).length;
    const missing = (at) => (wish < 0 ? curves.length - count(at) : count(at) === 0);
    const distance = (at) => Math.abs(at - (wish < 0 ? view.read : wish));
    return least([...view.x.keys()], (at) => missing(at) * view.x.length + distance(at));
  }

  function resolve(choice, changedKey) {
    const view = views.find(({ name }) => name === choice.get("along")) ?? views[0];
    const names = view.controls.map(({ name }) => name);
    const wished = view.controls.map(({ name, values }) => find(values, choice.get(`at.${name}`)));
    const setting = wished.map((place, c) => (place < 0 ? view.lines[0].setting[c] : place));
    const line = nearestLine(view, setting, names.findIndex((name) => `at.${name}` === changedKey));
    const asked = choice.get("compare");
    const compared = asked === "" || names.includes(asked) ? names.indexOf(asked) : view.compare;

    const all = candidates(view, line, compared);
    const key = `curve.${names[compared]}`;
    const listed = choice.getAll(key).map((wish) => view.controls[compared]?.values.map(String).indexOf(wish));
    const keep = changedKey === key || all.some(({ place }) => listed.includes(place));
    const ticked = keep ? listed.filter((place) => place >= 0) : openingCurves(view, all);
    const chosen = all.filter(({ place }) => ticked.includes(place));

    const offered = view.measures.filter((name, n) => !n || chosen.some(({ line }) => pointsOf(view, line, name).length));
    const measure = offered.includes(choice.get("show")) ? choice.get("show") : offered[0];
    const curves = chosen
      .map((curve) => ({ ...curve, points: pointsOf(view, curve.line, measure), colour: colourOf(curve.place) }))
      .filter((curve) => curve.points.length);
    const read = readingPlace(view, curves, find(view.x, choice.get(`at.${view.axis.name}`)));
    return { view, line, compared, all, ticked, offered, measure, curves, read };
  }

  // A colour belongs to a value, whichever others are shown. Hues a golden angle apart never repeat.
  const colourOf = (place) => colours[place] ?? `hsl(${Math.round(place * 137.5) % 360}, 65%, 40%)`;

  // What is on the page goes into the address, so that the next change leaves it as it is.
  function write(choice, { view, line, compared, ticked, read }) {
    choice.set("along", view.name);
    choice.set(`at.${view.axis.name}`, view.x[read]);
    view.controls.forEach(({ name, values }, c) => choice.set(`at.${name}`, values[line.setting[c]]));
    if (!choice.has("compare")) choice.set("compare", view.controls[compared]?.name ?? "");
    const { name, values } = view.controls[compared] ?? {};
    if (name) replace(choice, `curve.${name}`, ticked.map((place) => values[place]));
  }

  function replace(choice, key, values) {
    choice.delete(key);
    for (const value of values) choice.append(key, value);
  }

  function change(key, ...values) {
    const choice = address();
    write(choice, shown);
    replace(choice, key, values);
    const [wished, next] = [new URLSearchParams(choice), resolve(choice, key)];
    write(choice, next);
    history.pushState(null, "", `#${choice}`);
    const held = next.view.controls.filter((_, c) => c !== next.compared);
    const moved = [next.view.axis, ...held].flatMap(({ name }) => {
      const [before, after] = [wished, choice].map((each) => each.get(`at.${name}`));
      return before !== null && before !== after ? [`${name} = ${after}`] : [];
    });
    draw(next, moved.length ? `The page does not hold that choice. The nearest has ${moved.join("; ")}.` : "");
  }

  // ---- The plot

  // Plotly reads a few HTML tags in its labels.
  const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  const number = (value) => (value === null ? "" : String(Number(value.toPrecision(4))));
  const interval = (p) => (p.low === null ? "" : `${number(p.low)} to ${number(p.high)}`);

  // The two edges of its band, then the solid line, the dashed line, the markers and the hover texts.
  function traces({ name, points, colour, place }, x) {
    const { view, curves } = shown;
    const trace = (y, look) => ({ x, y: points.map(y), mode: "lines", hoverinfo: "skip", showlegend: false, ...look });
    const stroke = { color: colour, width: 2 };
    const fillcolor = translucent(colour, curves.length > 3 ? 0.07 : 0.16);
    const marker = { color: colour, symbol: SYMBOLS[place % SYMBOLS.length], size: 8 };
    const nearOutside = (i) => [i - 1, i, i + 1].some((j) => points[j]?.outside);
    const hover = points.map((p) =>
      [
        name,
        `${view.axis.name} = ${view.ticks[p.at]}`,
        number(p.value) + (interval(p) && ` (${interval(p)})`),
        ...(p.measured === null ? [] : [`${kind}: ${number(p.measured)}`]),
        ...(p.outside ? [`extrapolated: ${p.outside}`] : []),
      ].map(plain).join("<br>"),
    );
    return [
      trace((p) => p.low, { line: { width: 0 } }),
      trace((p) => p.high, { line: { width: 0 }, fill: "tonexty", fillcolor }),
      trace((p) => (p.outside ? null : p.value), { line: stroke }),
      trace((p, i) => (nearOutside(i) ? p.value : null), { line: { ...stroke, dash: "6px,4px" } }),
      trace((p) => p.measured, { mode: "markers", marker }),
      trace((p) => p.value, { mode: "markers", marker: { color: colour, opacity: 0 }, hoverinfo: "text", text: hover }),
      { x: [null], y: [null], name: plain(name), mode: "lines+markers", line: stroke, marker }, // for the legend
    ];
  }

  const translucent = (colour, alpha) =>
    colour.startsWith("#")
      ? colour + Math.round(255 * alpha).toString(16).padStart(2, "0")
      : `hsla${colour.slice(3, -1)}, ${alpha})`;

  // Logarithmic where the values span a wide range, unless they are percentages.
  function verticalAxis(title, points) {
    const values = points.flatMap((p) => [p.value, p.measured]).filter((value) => value > 0);
    const bounds = points.flatMap((p) => [p.low, p.high]).filter((value) => value > 0);
    const [smallest, largest] = values.length ? [Math.min(...values), Math.max(...values)] : [1, 1];
    const low = Math.max(Math.min(smallest, ...bounds), smallest / BAND_ROOM);
    const high = Math.min(Math.max(largest, ...bounds), largest * BAND_ROOM);
    const isLog = !title.endsWith("(%)") && largest / smallest >= WIDE;
    return {
      title: { text: plain(title), standoff: 8 },
      type: isLog ? "log" : "linear",
      range: isLog ? [Math.log10(low) - 0.05, Math.log10(high) + 0.05] : [0, 1.05 * high],
      dtick: isLog ? (high / low > 300 ? Math.ceil(Math.log10(high / low) / 8) : "D2") : undefined,
      minorloglabels: "complete",
      tickformat: "~g",
    };
  }

  // Places along the axis are spaced here, since a logarithmic scale of Plotly's has no room for zero.
  function placesOf({ x }) {
    const start = x.find((value) => value > 0);
    const isLog = x[0] >= 0 && x.at(-1) / start >= 4;
    return x.map((value) => (isLog ? (value > 0 ? Math.log2(value / start) : -2) : value));
  }

  // Ticks go to zero and to doublings first.
  function ticksOf(view, places, first, last, width) {
    const roundness = (at) => {
      const doublings = Math.log2(view.x[at] / view.axis.anchor);
      return view.x[at] === 0 || Number.isInteger(doublings) ? 1 / (1 + Math.abs(doublings)) + 1 : 0;
    };
    const gap = (0.75 * (places[last] - places[first])) / Math.max(3, Math.min(8, width / 110));
    const ticks = [];
    for (const at of [...view.x.keys()].slice(first, last + 1).sort((a, b) => roundness(b) - roundness(a))) {
      if (ticks.every((other) => Math.abs(places[other] - places[at]) >= gap)) ticks.push(at);
    }
    return { tickvals: ticks.map((at) => places[at]), ticktext: ticks.map((at) => plain(view.ticks[at])) };
  }

  function figure(width) {
    const { view, curves, measure, read } = shown;
    const [points, places] = [curves.flatMap((curve) => curve.points), placesOf(view)];
    const [first, last] = [Math.min, Math.max].map((end) => end(read, ...points.map((p) => p.at)));
    const pad = 0.03 * (places[last] - places[first] || 1);
    const [left, right] = [places[first] - pad, places[last] + pad];
    const [from, to] = view.axis.measured;
    const vertical = (x0, x1, look) => ({ yref: "paper", y0: 0, y1: 1, x0, x1, layer: "below", ...look });
    const shade = { type: "rect", fillcolor: "#0000000f", line: { width: 0 } };
    const fixed = { automargin: true, fixedrange: true, zeroline: false };
    const title = { text: plain(view.axis.label), standoff: 8 };
    const layout = {
      xaxis: { ...fixed, title, range: [left, right], ...ticksOf(view, places, first, last, width) },
      yaxis: { ...fixed, ...verticalAxis(measure, points) },
      shapes: [
        vertical(places[read], places[read], { type: "line", line: { color: "#555", width: 1, dash: "dot" } }),
        ...(first < from ? [vertical(left, places[from], shade)] : []),
        ...(last > to ? [vertical(places[to], right, shade)] : []),
      ],
      margin: { l: 10, r: 10, t: 10, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 13, color: "#222" },
      showlegend: false,
      dragmode: false,
      hovermode: "closest",
    };
    const drawn = curves.map((curve) => traces(curve, curve.points.map((p) => places[p.at])));
    return { data: [...drawn.flatMap((own) => own.slice(0, 2)), ...drawn.flatMap((own) => own.slice(2))], layout };
  }

  // ---- The controls and the table

  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function offer(select, key, labels, values, chosen) {
    select.replaceChildren(...labels.map((label) => element("option", {}, label)));
    return Object.assign(select, { selectedIndex: chosen, onchange: () => change(key, values[select.selectedIndex]) });
  }

  const heldControls = () => [...shown.view.controls.keys()].filter((c) => c !== shown.compared);
  const conditions = () => [described(shown.view, shown.line.setting, heldControls()), price].filter(Boolean);

  function drawControls() {
    const { view, line, compared, all, ticked, offered, measure, read } = shown;
    const [along, names] = [views, view.controls].map((items) => items.map(({ name }) => name));
    offer(part("along"), "along", along, along, views.indexOf(view));
    offer(part("show"), "show", offered, offered, offered.indexOf(measure));
    offer(part("compare"), "compare", ["nothing", ...names], ["", ...names], compared + 1);
    offer(part("read"), `at.${view.axis.name}`, view.ticks, view.x, read);
    part("compare").parentElement.hidden = !names.length;
    part("partial").hidden = view.complete;

    const selects = heldControls().filter((c) => view.controls[c].values.length > 1).map((c) => {
      const { name, labels, values } = view.controls[c];
      const select = element("select", { id: `explorer-input-${c}`, autocomplete: "off" });
      return element("label", {}, element("span", {}, name), offer(select, `at.${name}`, labels, values, line.setting[c]));
    });
    part("inputs").replaceChildren(...selects);

    const { name, labels = [], values } = view.controls[compared] ?? {};
    const boxes = labels.map((label, place) => {
      const [exists, isTicked] = [all.some((curve) => curve.place === place), ticked.includes(place)];
      const after = isTicked ? ticked.filter((other) => other !== place) : [...ticked, place];
      const box = element("input", { type: "checkbox", id: `explorer-curve-${place}`, autocomplete: "off" });
      Object.assign(box, { disabled: !exists, checked: exists && isTicked });
      box.onchange = () => change(`curve.${name}`, ...after.map((each) => values[each]));
      return element("label", {}, box, label);
    });
    part("curves").querySelector("legend").textContent = name;
    part("curves").querySelector("div").replaceChildren(...boxes);
    part("curves").hidden = compared < 0;
  }

  function drawTable() {
    const { view, curves, compared, measure, read } = shown;
    const columns = [
      ["predicted", (p) => number(p.value)],
      [`${level} interval`, interval],
      [kind, (p) => number(p.measured)],
      ...(measure === view.measures[0] ? [[view.cost, (p) => number(p.cost)]] : []),
      ...view.moving.map((name, m) => [name, (p) => p.moving[m]]),
    ];
    const points = curves.map((curve) => curve.points.find((point) => point.at === read));
    const filled = columns.filter(([, cell]) => points.some((point) => point && cell(point)));
    const rows = curves.map(({ name, colour }, n) => {
      const swatch = element("span", { className: "swatch" });
      swatch.style.borderColor = colour;
      // The mark is in the first column, which a phone always shows.
      const mark = points[n]?.outside ? [element("small", {}, `extrapolated: ${points[n].outside}`)] : [];
      const cells = points[n]
        ? filled.map(([, cell]) => element("td", {}, cell(points[n])))
        : [element("td", { colSpan: filled.length }, "does not apply here")];
      return element("tr", {}, element("th", { scope: "row" }, swatch, element("span", {}, name), ...mark), ...cells);
    });
    const heads = [view.controls[compared]?.name ?? "", ...filled.map(([head]) => head)];
    part("caption").textContent = [`${measure} at ${view.axis.name} = ${view.ticks[read]}`, ...conditions()].join("; ");
    part("values").replaceChildren(
      element("thead", {}, element("tr", {}, ...heads.map((head) => element("th", { scope: "col" }, head)))),
      element("tbody", {}, ...rows),
    );
  }

  function draw(resolved, note = "") {
    const focused = document.activeElement.id;
    shown = resolved;
    drawControls();
    drawTable();
    part("note").textContent = note;
    document.getElementById(focused)?.focus({ preventScroll: true });
    const { data, layout } = figure(part("plot").clientWidth);
    Plotly.react(part("plot"), data, layout, { displayModeBar: false, responsive: true });
  }

  // ---- Saving

  function save(href, suffix) {
    const name = `${shown.measure} along ${shown.view.axis.name}`.replace(/[^\p{L}\p{N}]+/gu, "-");
    element("a", { href, download: `${name}.${suffix}` }).click();
  }

  // A figure gets passed on without its page, so it says what its curves are and what was held.
  async function savePicture(format) {
    const { data, layout } = figure(SAVED.width);
    const lines = [...conditions(), KEY].flatMap((text) => text.match(/.{1,120}(?: |$)|.{1,120}/gu));
    const [text, room] = [lines.map(plain).join("<br>"), 20 + 17 * lines.length];
    Object.assign(layout, {
      showlegend: true,
      legend: { traceorder: "normal", title: { text: plain(shown.view.controls[shown.compared]?.name ?? "") } },
      title: { text, x: 0.01, y: 1 - 20 / SAVED.height, yanchor: "top", font: { size: 12 } },
      margin: { ...layout.margin, t: room },
      shapes: layout.shapes.slice(1), // without the line where the table reads
    });
    save(await Plotly.toImage({ data, layout }, { format, ...SAVED, scale: format === "png" ? 2 : 1 }), format);
  }

  // A spreadsheet would run text that starts like a formula.
  function csvCell(value) {
    if (typeof value !== "string") return value ?? "";
    return `"${(/^[=+\-@\t\r]/.test(value) && isNaN(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
  }

  function saveTable() {
    const { view, curves, measure } = shown;
    const heads = [...view.controls.map(({ name }) => name), view.axis.name, ...view.moving];
    const rows = curves.flatMap(({ line, points }) => {
      const setting = view.controls.map(({ values }, c) => values[line.setting[c]]);
      return points.map((p) => [...setting, view.x[p.at], ...p.moving, measure, p.value, p.low, p.high, p.measured, p.outside]);
    });
    const table = [[...heads, "quantity", "predicted", "low", "high", kind, "extrapolated"], ...rows];
    const text = table.map((row) => `${row.map(csvCell).join(",")}\n`).join("");
    save(`data:text/csv;charset=utf-8,${encodeURIComponent(text)}`, "csv");
  }

  // A printed page is laid out anew, without the event that makes Plotly follow.
  addEventListener("beforeprint", () => Plotly.relayout(part("plot"), PRINTED));
  addEventListener("afterprint", () => Plotly.relayout(part("plot"), { width: null, height: null, autosize: true }));
  addEventListener("popstate", () => draw(resolve(address())));
  part("png").onclick = () => savePicture("png");
  part("svg").onclick = () => savePicture("svg");
  part("csv").onclick = saveTable;
  part("key").textContent = KEY;
  document.getElementById("explorer").hidden = false;
  draw(resolve(address()));
})();
