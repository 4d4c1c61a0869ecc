// Shows the predictions that report/explorer.py made. Users' text is only ever set as text.
"use strict";
(() => {
  const { views, colours } = JSON.parse(document.getElementById("explorer-data").textContent);
  const root = document.getElementById("explorer");
  const part = (name) => document.getElementById(`explorer-${name}`);
  const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
  const WIDE = 12; // the ratio of largest to smallest from which a scale is logarithmic
  const BAND_ROOM = 3; // a band may stretch the vertical axis by this factor
  const PRINTED = { width: 680, height: 290 };

  let view; // the choice of axis
  let line; // the setting of the other controls
  let ticked; // the values of the compared control that get a curve

  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function offer(select, labels, chosen) {
    select.replaceChildren(...labels.map((label) => element("option", {}, label)));
    select.selectedIndex = chosen;
    return select;
  }

  // Plotly reads a few HTML tags in its labels.
  const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  const number = (value) => (value === null ? "" : String(Number(value.toPrecision(4))));
  const compared = () => part("compare").selectedIndex - 1;
  const differing = (a, b, except) => a.setting.flatMap((v, c) => (c !== except && v !== b.setting[c] ? [c] : []));
  const described = (of, controls) =>
    controls.map((c) => `${view.controls[c].name} = ${view.controls[c].values[of.setting[c]]}`).join("; ");

  // The line most like the chosen one that has this value. A layout gives way before any other control.
  function nearest(control, value) {
    const distance = (other) =>
      differing(other, line, control).reduce((sum, c) => sum + (view.controls[c].layout ? 1 : 100), 0);
    return view.lines
      .filter((other) => other.setting[control] === value)
      .reduce((best, other) => (distance(other) < distance(best) ? other : best));
  }

  // For each value of the compared control, its line; or null if that would answer another question.
  function rivals() {
    return view.controls[compared()].values.map((_, value) => {
      const other = nearest(compared(), value);
      return differing(other, line, compared()).every((c) => view.controls[c].layout) ? other : null;
    });
  }

  function shownLines() {
    if (compared() < 0) return [{ of: line, name: "as chosen" }];
    return rivals().flatMap((of, value) => {
      if (!of || !ticked.has(value)) return [];
      const layout = described(of, differing(of, line, compared()));
      return [{ of, name: view.controls[compared()].values[value] + (layout && ` (${layout})`) }];
    });
  }

  // A line's points in the chosen measure, which is a factor times the target or its reciprocal.
  function points(of) {
    const measure = of.measures[measures()[part("measure").selectedIndex]];
    if (!measure && part("measure").selectedIndex > 0) return [];
    return of.at.flatMap((at, i) => {
      const [factor, power] = measure ? [measure.factor[i], measure.power] : [1, 1];
      if (factor === null) return [];
      const [value, a, b, measured] = [of.value, of.low, of.high, of.measured].map((values) =>
        values[i] === null ? null : factor * values[i] ** power,
      );
      const [low, high] = [Math.min(a, b), Math.max(a, b)];
      const moving = of.moving.map((values) => values[i]);
      return [{ at, x: view.x[at], value, low, high, measured, moving, outside: view.flags[of.outside[i]] }];
    });
  }

  const measures = () => [view.target, ...new Set(view.lines.flatMap((of) => Object.keys(of.measures)))];

  // The two edges of its band, then the solid line, the dashed line, the markers and the hover texts.
  function traces({ name, points: all, colour, symbol }, _, { length }) {
    const x = all.map((point) => point.x);
    const trace = (y, look) => ({ x, y: all.map(y), mode: "lines", hoverinfo: "skip", ...look });
    const stroke = { color: colour, width: 2 };
    const nearOutside = (i) => [i - 1, i, i + 1].some((j) => all[j]?.outside);
    const hover = all.map((p) =>
      [
        name,
        `${view.axis.name} = ${view.ticks[p.at]}`,
        `${number(p.value)} (${number(p.low)} to ${number(p.high)})`,
        ...(p.measured === null ? [] : [`measured: ${number(p.measured)}`]),
        ...(p.outside ? [`extrapolated: ${p.outside}`] : []),
      ].map(plain).join("<br>"),
    );
    return [
      trace((p) => p.low, { line: { width: 0 } }),
      trace((p) => p.high, { line: { width: 0 }, fill: "tonexty", fillcolor: colour + (length > 3 ? "12" : "28") }),
      trace((p) => (p.outside ? null : p.value), { line: stroke }),
      trace((p, i) => (nearOutside(i) ? p.value : null), { line: { ...stroke, dash: "6px,4px" } }),
      trace((p) => p.measured, { mode: "markers", marker: { color: colour, symbol, size: 8 } }),
      trace((p) => p.value, { mode: "markers", marker: { color: colour, opacity: 0 }, hoverinfo: "text", text: hover }),
    ];
  }

  // Logarithmic where the values span a wide range, unless they start at zero.
  function scale(title, values, bounds, log) {
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const low = Math.max(Math.min(least, ...bounds), least / BAND_ROOM);
    const high = Math.min(Math.max(most, ...bounds), most * BAND_ROOM);
    const isLog = log && least > 0 && most / least >= WIDE;
    return {
      title: { text: plain(title), standoff: 8 },
      type: isLog ? "log" : "linear",
      range: isLog ? [Math.log10(low) - 0.05, Math.log10(high) + 0.05] : [0, 1.05 * high],
      dtick: isLog ? (high / low > 300 ? Math.ceil(Math.log10(high / low) / 8) : "D2") : undefined,
      minorloglabels: "complete",
      tickformat: "~g",
      automargin: true,
      fixedrange: true,
      zeroline: false,
    };
  }

  // Places along the axis are spaced here, since a logarithmic scale of Plotly's has no room for zero.
  function placer() {
    const start = view.x.find((x) => x > 0);
    const isLog = view.x[0] >= 0 && view.x.at(-1) / start >= 4;
    return (x) => (isLog ? (x > 0 ? Math.log2(x / start) : -2) : x);
  }

  function plot(curves) {
    const all = curves.flatMap((curve) => curve.points);
    if (!all.length) return Plotly.purge(part("plot"));
    const place = placer();
    const [first, last] = [Math.min, Math.max].map((end) => end(...all.map((p) => p.at)));
    const [left, right] = [place(view.x[first]), place(view.x[last])];
    const pad = 0.03 * (right - left || 1);
    const gap = (right - left) / Math.max(3, Math.min(8, part("plot").clientWidth / 110));
    const ticks = [];
    const roundest = [...view.x.keys()].slice(first, last + 1).sort((a, b) => roundness(b) - roundness(a));
    for (const at of roundest) {
      if (ticks.every((other) => Math.abs(place(view.x[other]) - place(view.x[at])) >= 0.75 * gap)) ticks.push(at);
    }
    const vertical = (x0, x1, look) => ({ yref: "paper", y0: 0, y1: 1, x0, x1, layer: "below", ...look });
    const read = place(view.x[part("read").selectedIndex]);
    const title = measures()[part("measure").selectedIndex];
    const layout = {
      xaxis: {
        title: { text: plain(view.axis.label), standoff: 8 },
        range: [left - pad, right + pad],
        tickvals: ticks.map((at) => place(view.x[at])),
        ticktext: ticks.map((at) => plain(view.ticks[at])),
        automargin: true,
        fixedrange: true,
        zeroline: false,
      },
      yaxis: scale(
        title,
        all.flatMap((p) => (p.measured === null ? [p.value] : [p.value, p.measured])),
        all.flatMap((p) => [p.low, p.high]),
        !title.endsWith("(%)"),
      ),
      shapes: [
        vertical(place(view.axis.largest), right + pad, { type: "rect", fillcolor: "#0000000f", line: { width: 0 } }),
        vertical(read, read, { type: "line", line: { color: "#555", width: 1, dash: "dot" } }),
      ],
      margin: { l: 10, r: 10, t: 10, b: 10 },
      font: { family: getComputedStyle(root).fontFamily, size: 13, color: "#222" },
      showlegend: false,
      dragmode: false,
      hovermode: "closest",
    };
    const placed = curves.map((curve) => ({ ...curve, points: curve.points.map((p) => ({ ...p, x: place(p.x) })) }));
    const drawn = placed.map(traces);
    const bandsFirst = [...drawn.flatMap((own) => own.slice(0, 2)), ...drawn.flatMap((own) => own.slice(2))];
    return Plotly.react(part("plot"), bandsFirst, layout, { displayModeBar: false, responsive: true });
  }

  // Ticks go to zero and to doublings first.
  function roundness(at) {
    const doublings = Math.log2(view.x[at] / view.axis.anchor);
    return view.x[at] === 0 || Number.isInteger(doublings) ? 1 / (1 + Math.abs(doublings)) + 1 : 0;
  }

  function readOut(curves) {
    const at = part("read").selectedIndex;
    const heads = [view.controls[compared()]?.name ?? "", "predicted", "interval", "measured", "extrapolated"];
    const rows = curves.map(({ name, points: all, colour }) => {
      const p = all.find((point) => point.at === at);
      const cells = p
        ? [number(p.value), `${number(p.low)} to ${number(p.high)}`, number(p.measured), p.outside, ...p.moving]
        : ["none"];
      const swatch = element("span", { className: "swatch" });
      swatch.style.borderColor = colour;
      return element("tr", {}, element("th", { scope: "row" }, swatch, name), ...cells.map((c) => element("td", {}, c)));
    });
    const held = described(line, [...view.controls.keys()].filter((c) => c !== compared()));
    const measure = measures()[part("measure").selectedIndex];
    part("caption").textContent = `${measure} at ${view.axis.name} = ${view.ticks[at]}${held && `; ${held}`}`;
    part("values").replaceChildren(
      element("thead", {}, element("tr", {}, ...[...heads, ...view.moving].map((h) => element("th", { scope: "col" }, h)))),
      element("tbody", {}, ...rows),
    );
  }

  function draw() {
    [...part("inputs").querySelectorAll("select")].forEach((select, c) => {
      select.selectedIndex = line.setting[c];
      select.parentElement.hidden = c === compared() || view.controls[c].values.length < 2;
    });
    if (compared() >= 0) {
      const boxes = part("rivals").querySelectorAll("input");
      rivals().forEach((of, value) => Object.assign(boxes[value], { disabled: !of, checked: !!of && ticked.has(value) }));
    }
    const curves = shownLines().map(({ of, name }, n) => ({
      name,
      points: points(of),
      colour: colours[n % colours.length],
      symbol: SYMBOLS[n % SYMBOLS.length],
    }));
    readOut(curves);
    plot(curves);
  }

  function chooseValue(control, value) {
    const next = nearest(control, value);
    const moved = described(next, differing(next, line, control));
    part("note").textContent = moved && `The page has no such run, so it also set ${moved}.`;
    line = next;
    draw();
  }

  function chooseComparison() {
    const control = view.controls[compared()];
    part("rivals").hidden = !control;
    if (control) {
      const order = view.lines.map((of) => of.setting[compared()]);
      ticked = new Set([...new Set(order)].slice(0, colours.length));
      const boxes = control.values.map((label, value) => {
        const onchange = () => {
          if (!ticked.delete(value)) ticked.add(value);
          draw();
        };
        return element("label", {}, element("input", { type: "checkbox", onchange }), label);
      });
      part("rivals").replaceChildren(element("legend", {}, control.name), element("div", {}, ...boxes));
    }
    draw();
  }

  function chooseView() {
    const measure = part("measure").value;
    view = views[part("axis").selectedIndex];
    [line] = view.lines;
    offer(part("measure"), measures(), Math.max(0, measures().indexOf(measure)));
    offer(part("compare"), ["nothing", ...view.controls.map((control) => control.name)], view.compare + 1);
    offer(part("read"), view.ticks, view.x.indexOf(view.axis.largest));
    part("compare").parentElement.hidden = !view.controls.length;
    part("partial").hidden = view.complete;
    part("note").textContent = "";
    part("inputs").replaceChildren(
      ...view.controls.map(({ name, values }, c) => {
        const select = element("select", { onchange: () => chooseValue(c, select.selectedIndex) });
        return element("label", {}, element("span", {}, name), offer(select, values, 0));
      }),
    );
    chooseComparison();
  }

  // A printed page is laid out anew, without the event that makes Plotly follow.
  const resize = (size) => part("plot").data && Plotly.relayout(part("plot"), size);
  addEventListener("beforeprint", () => resize(PRINTED));
  addEventListener("afterprint", () => resize({ width: null, height: null, autosize: true }));

  offer(part("axis"), views.map(({ name }) => name), 0).onchange = chooseView;
  part("compare").onchange = chooseComparison;
  part("measure").onchange = part("read").onchange = draw;
  root.hidden = false;
  chooseView();
})();
