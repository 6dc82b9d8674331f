// The fleet as squares on one canvas, which stays quick with thousands of nodes.
import { h } from "./dom.js";
import { count } from "./format.js";
import { describe } from "./nodes.js";
import { heat } from "./parts.js";
import { nodeHref } from "./route.js";

const unknown = "--unknown";
const heatColours = { "--heat-0": "0", "--heat-1": "≤25%", "--heat-2": "≤50%", "--heat-3": "≤75%", "--heat-4": "≤90%", "--heat-5": "more" };
const heatSteps = Object.keys(heatColours);
const heatOf = (value) => (value == null ? unknown : heatSteps[heat(value)]);
const trustColours = { discovered: "--heat-1", paired: "--heat-3", pinned: "--violet" };
const livenessColours = { dead: "--bad", suspect: "--warn", unknown: "--quiet" };

// Each way of colouring gives a node one colour, or one for each of its GPUs.
export const colourings = {
  cpu: { label: "CPU", of: (node, { cpu }) => [heatOf(cpu(node))] },
  memory: { label: "Memory", of: (node, { memory }) => [heatOf(memory(node))] },
  gpu: { label: "GPUs", of: (node, { gpu }) => node.gpus.map(gpu).map(heatOf), shows: (node) => node.gpus },
  trust: {
    label: "Trust",
    of: (node) => [trustColours[node.trust]],
    legend: Object.fromEntries(Object.entries(trustColours).map(([tier, colour]) => [colour, tier])),
  },
};

const targetHeight = 380;
let grid = { columns: 1, pitch: 1 };
let pointed = null; // the name of the node under the pointer or the keyboard's cursor

export function fleetMap(nodes, colouring, figures) {
  const cellAt = ({ offsetX, offsetY }) => {
    const column = Math.floor(offsetX / grid.pitch);
    return column < grid.columns ? nodes[Math.floor(offsetY / grid.pitch) * grid.columns + column] : null;
  };
  const pointedIndex = () => nodes.findIndex((node) => node.name === pointed);
  const point = (canvas, node) => {
    pointed = node?.name;
    mark(canvas.parentNode, nodes, pointedIndex(), figures);
  };
  const open = () => pointed && (location.hash = nodeHref(pointed));
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns }[event.key];
    if (event.key === "Enter") open();
    if (!step) return;
    event.preventDefault();
    point(event.target, nodes[pointedIndex() + step] ?? nodes[Math.max(0, pointedIndex())]);
  };
  const canvas = h("canvas", {
    tabindex: 0, role: "application", "aria-label": `Map of ${count(nodes.length, "node")}. Arrow keys move, and Enter opens a node.`,
    onpointermove: (event) => point(event.target, cellAt(event)),
    onpointerleave: (event) => point(event.target, null),
    onclick: (event) => (point(event.target, cellAt(event)), open()),
    onkeydown,
    draw: (element) => paint(element, nodes, colouring, figures),
  });
  const legend = Object.entries({ ...(colouring.legend ?? heatColours), ...(figures.partial && !colouring.legend && { [unknown]: "not measured" }), "--warn": "suspect", "--bad": "dead" });
  const key = ([colour, label]) => h("span", h("i", { style: { "--colour": `var(${colour})` } }), label);
  return h(".map", { draw: (element) => mark(element, nodes, pointedIndex(), figures) }, canvas, h(".cursor"),
    h("footer", h("output"), h(".legend", legend.map(key), h("span", h("i.slashed"), "cordoned"))));
}

function mark(map, nodes, index, figures) {
  const cursor = map.querySelector(".cursor");
  cursor.hidden = index < 0;
  cursor.style.translate = `${(index % grid.columns) * grid.pitch}px ${Math.floor(index / grid.columns) * grid.pitch}px`;
  cursor.style.width = cursor.style.height = `${grid.size}px`;
  map.querySelector("output").textContent = index < 0 ? "Point at a node for its figures." : describe(nodes[index], figures);
}

// palette resolves colours such as light-dark(), which a canvas does not understand.
function palette(canvas) {
  const known = {};
  return (name) => {
    if (!known[name]) {
      canvas.style.color = `var(${name})`;
      known[name] = getComputedStyle(canvas).color;
    }
    return known[name];
  };
}

// painted is what the canvas shows. Most redraws of the page are for another feed.
let painted = [];

function paint(canvas, nodes, colouring, figures) {
  const [width, colour] = [canvas.clientWidth, palette(canvas)];
  const wanted = [canvas, nodes, colouring, figures, width, devicePixelRatio, colour("--ink")];
  if (wanted.every((value, i) => value === painted[i])) return;
  painted = wanted;

  const pitch = Math.max(8, Math.min(40, Math.floor(Math.sqrt((width * targetHeight) / nodes.length))));
  grid = { pitch, size: pitch - Math.round(pitch / 8), columns: Math.max(1, Math.floor(width / pitch)) };
  const height = Math.ceil(nodes.length / grid.columns) * pitch;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];

  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const cells = nodes.map((node, i) => ({ node, x: (i % grid.columns) * pitch, y: Math.floor(i / grid.columns) * pitch }));
  const coloursOf = (node) => (node.liveness === "alive" ? colouring.of(node, figures) : [livenessColours[node.liveness]]);
  // A change of colour costs more than a square.
  for (const [name, squares] of Map.groupBy(cells.flatMap((cell) => divide(cell, coloursOf(cell.node))), (square) => square.name)) {
    pen.fillStyle = colour(name);
    for (const { x, y, width, height } of squares) pen.fillRect(x, y, width, height);
  }
  // Strokes repeat what matters most, for those who cannot tell the colours apart.
  for (const { node, x, y } of cells) {
    if (node.unschedulable || node.liveness === "dead") pen.moveTo(x, y + grid.size), pen.lineTo(x + grid.size, y);
    if (node.liveness === "dead") pen.moveTo(x, y), pen.lineTo(x + grid.size, y + grid.size);
  }
  pen.strokeStyle = colour("--ink");
  pen.stroke();
}

// divide shares a node's cell among its colours, on whole pixels.
function divide({ x, y }, colours) {
  const down = Math.floor(Math.sqrt(colours.length));
  const across = Math.ceil(colours.length / down);
  const seam = colours.length > 1 && grid.pitch > 28 ? 1 : 0;
  const edge = (i, parts) => Math.round((i * (grid.size + seam)) / parts);
  return colours.map((name, i) => {
    const [column, row] = [i % across, Math.floor(i / across)];
    const [left, top] = [edge(column, across), edge(row, down)];
    return { name, x: x + left, y: y + top, width: edge(column + 1, across) - left - seam, height: edge(row + 1, down) - top - seam };
  });
}
