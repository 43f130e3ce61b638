import { h, svg } from "./dom.js";

const WIDTH = 600;
const HEIGHT = 100;

// lines: [{id, label, value, dot}]. A gap in the samples stays a gap.
export function chart({ title, about, lines, history, top, tick }) {
  const drawn = lines.map((line, index) => trace(history.series[line.id] ?? [], history, top, tone(index)));
  const label = `${title}: ${lines.map((line) => `${line.value} ${line.label}`).join(", ")}`;
  return h("section.card.chart",
    h("div.inline", h("h3", title), h("span.quiet.small", about)),
    h("div.inline.small", lines.map((line, index) =>
      h(`span.dot.${tone(index)}`, h("b", line.value), h("span.quiet", ` ${line.label}`)))),
    h("div.plot",
      h("div.axis.y", [top, top / 2, 0].map((value) => h("span", tick(value)))),
      svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
        svg("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
        drawn.reverse()),
      h("div.axis.x", [ago(history.seconds), ago(history.seconds / 2), "now"].map((text) => h("span", text)))));
}

// A round top for the axis, whose half is whole too.
export function roundUp(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, most)));
  return [2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= most);
}

const tone = (index) => `line-${index % 4}`;
const ago = (seconds) => (seconds < 60 ? `${seconds} s ago` : `${seconds / 60} min ago`);

function trace(points, history, top, toneClass) {
  const stretches = [];
  points.forEach(([age, value], index) => {
    if (!index || points[index - 1][0] - age > 3 * history.step_seconds) stretches.push([]);
    stretches.at(-1).push([WIDTH * (1 - age / history.seconds), HEIGHT * (1 - value / top)].map((n) => n.toFixed(1)));
  });
  const along = (stretch) => `M${stretch.join("L")}h0`;
  const under = (stretch) => `${along(stretch)}V${HEIGHT}H${stretch[0][0]}Z`;
  return svg(`g.${toneClass}`,
    svg("path.area", { d: stretches.map(under).join("") }),
    svg("path.trace", { d: stretches.map(along).join("") }));
}
