"use strict";
// Text from the job reaches the page only through textContent, and never through Plotly's labels.

const RELOAD_MILLISECONDS = 5000, HANDS_OFF_MILLISECONDS = 15000;
const CONFIG = { displayModeBar: false, responsive: true };
const LAYOUT = {
  font: { family: "system-ui, sans-serif", size: 12, color: "#1c2733" },
  colorway: ["#2f7ec7", "#e8833a", "#3a9e5f", "#c9485b", "#8a6bbe", "#8c6d4f", "#d377b8", "#7f7f7f"],
};
const AXIS = { zeroline: false, showline: true, linecolor: "#9aa7b4", gridcolor: "#eef1f5", ticks: "outside" };

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function unpack(array) {
  const text = atob(array.bdata), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return { bytes, shape: array.shape.split(",").map(Number) };
}

const plotSaver = (drawing) => (format, filename) =>
  Plotly.downloadImage(drawing, { format, filename, width: null, height: null, scale: format === "png" ? 2 : 1 });

// Each way of drawing returns the function that saves its figure.

function plot(figure, drawing, { traces, layout }) {
  Plotly.newPlot(drawing, traces, {
    ...LAYOUT, height: 310, margin: { l: 55, r: 10, t: 25, b: 45 },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    ...layout, xaxis: { ...AXIS, ...layout.xaxis }, yaxis: { ...AXIS, ...layout.yaxis },
  }, CONFIG);
  return plotSaver(drawing);
}

function gallery(figure, drawing, { images, classes, command }) {
  const { bytes, shape: [count, side] } = unpack(images);
  const canvases = Array.from({ length: count }, (_, number) => {
    const canvas = element(drawing, "canvas", { width: side, height: side }), image = new ImageData(side, side);
    image.data.fill(255);
    bytes.subarray(number * side * side, (number + 1) * side * side)
      .forEach((grey, at) => image.data.fill(grey, 4 * at, 4 * at + 3));
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  });
  if (classes) offerChoice(figure, drawing, canvases, classes, command);
  return (_, filename) => {
    const columns = Math.min(count, 10), pitch = 194, sheet = document.createElement("canvas");
    Object.assign(sheet, { width: columns * pitch, height: Math.ceil(count / columns) * pitch });
    const pen = Object.assign(sheet.getContext("2d"), { font: "16px sans-serif", fillStyle: "yellow" });
    canvases.forEach((canvas, number) => {
      const x = (number % columns) * pitch, y = Math.floor(number / columns) * pitch;
      pen.drawImage(canvas, x, y, pitch - 2, pitch - 2);
      if (classes) pen.fillText(`${classes[number].number}: ${classes[number].particles}`, x + 5, y + 19);
    });
    Object.assign(document.createElement("a"), { href: sheet.toDataURL(), download: `${filename}.png` }).click();
  };
}

function offerChoice(figure, drawing, canvases, classes, command) {
  let chosen = [];
  const tiles = classes.map((entry, place) => {
    const tile = element(drawing, "button", { className: entry.good ? "tile" : "tile poor" });
    tile.append(canvases[place], `${entry.number}: ${entry.particles} particles\nquality ${entry.quality.toFixed(2)}`);
    tile.onclick = () => choose((other) => chosen.includes(other) !== (other === entry));
    return tile;
  });
  const total = (entries) => entries.reduce((sum, entry) => sum + entry.particles, 0);
  function choose(rule) {
    chosen = classes.filter(rule);
    tiles.forEach((tile, place) => tile.setAttribute("aria-pressed", chosen.includes(classes[place])));
    figure.querySelector("output").textContent = `${total(chosen)} of ${total(classes)} particles chosen`;
    figure.querySelector("code").textContent = chosen.length ? `${command} ${chosen.map((one) => one.number)}` : "";
  }
  const rules = { good: (entry) => entry.good, all: () => true, none: () => false };
  for (const button of figure.querySelectorAll("[data-choose]")) button.onclick = () => choose(rules[button.dataset.choose]);
  choose(rules.none);
}

// Surface nets: a vertex in each cell that the level cuts, and a quad around each edge that it cuts.
// Plotly's own isosurface takes four arrays the size of the map, and starts from them at each move of the slider.
function contour({ bytes, shape: [depth, height, width] }, level, corner, step) {
  const strides = [1, width, width * height], vertexOf = new Int32Array(bytes.length).fill(-1), sums = [], faces = [];
  function vertex(cell, point) {
    if (vertexOf[cell] < 0) vertexOf[cell] = sums.push([0, 0, 0, 0]) - 1;
    [...point, 1].forEach((value, place) => (sums[vertexOf[cell]][place] += value));
    return vertexOf[cell];
  }
  for (let z = 1; z < depth - 1; z++) for (let y = 1; y < height - 1; y++) for (let x = 1; x < width - 1; x++) {
    const at = x + width * (y + height * z);
    for (let axis = 0; axis < 3; axis++) {
      const here = bytes[at], next = bytes[at + strides[axis]];
      if (here > level === next > level) continue;
      const point = [x, y, z], u = strides[(axis + 1) % 3], v = strides[(axis + 2) % 3];
      point[axis] += (level - here) / (next - here);
      const [a, b, c, d] = [at, at - u, at - u - v, at - v].map((cell) => vertex(cell, point));
      faces.push(...(here > level ? [[a, b, c], [a, c, d]] : [[a, c, b], [a, d, c]]));
    }
  }
  const [x, y, z] = [0, 1, 2].map((axis) => sums.map((sum) => corner[axis] + (step * sum[axis]) / sum[3]));
  const [i, j, k] = [0, 1, 2].map((place) => faces.map((face) => face[place]));
  return { x, y, z, i, j, k };
}

function surfaces(figure, drawing, { views }) {
  if (!views.length) return void (figure.hidden = true);
  const slider = figure.querySelector("input"), ranges = [0, 1, 2].map(() => [Infinity, -Infinity]);
  for (const { parts, step } of views) for (const part of parts) {
    part.grid = unpack(part.voxels);
    ranges.forEach((range, axis) => {
      range[0] = Math.min(range[0], part.corner[axis]);
      range[1] = Math.max(range[1], part.corner[axis] + step * part.grid.shape[2 - axis]);
    });
  }
  // One frame for all views, so that states can be compared by switching between them.
  const lengths = ranges.map(([low, high]) => high - low), scene = { aspectmode: "manual", aspectratio: {}, dragmode: "orbit" };
  [..."xyz"].forEach((name, axis) => {
    scene[`${name}axis`] = { range: ranges[axis], title: { text: `${name} (Å)` }, showspikes: false, nticks: 6, gridcolor: "#e6eaf0", zeroline: false, color: "#7b8997" };
    scene.aspectratio[name] = (2.7 * lengths[axis]) / Math.hypot(...lengths);
  });
  scene.camera = { eye: { x: 1.7, y: 1.1, z: 0.6 }, projection: { type: "orthographic" } };
  let view, waiting = false;

  function draw() {
    waiting = false;
    view.level = slider.valueAsNumber;
    figure.querySelector("output").textContent = (view.floor + view.unit * view.level).toPrecision(3);
    const hidden = (drawing.data ?? []).filter((trace) => trace.visible === "legendonly").map((trace) => trace.name);
    const traces = view.parts.map((part) => ({
      visible: hidden.includes(part.name) ? "legendonly" : true,
      type: "mesh3d", name: part.name, color: part.colour, showlegend: true, hoverinfo: "name",
      lighting: { ambient: 0.4, diffuse: 0.65, specular: 0.2, roughness: 0.5, fresnel: 0, vertexnormalsepsilon: 0 },
      lightposition: { x: -1, y: 1.5, z: -3 },
      ...contour(part.grid, view.level, part.corner, view.step),
    }));
    Plotly.react(drawing, traces, {
      ...LAYOUT, height: 560, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: traces.length > 1,
      legend: { x: 1, xanchor: "right", y: 0.5 },
      scene: drawing.layout?.scene ?? scene, // Plotly keeps the reader's turn and zoom there.
    }, CONFIG);
  }
  const buttons = views.map((own) => element(figure.querySelector(".views"), "button", {
    textContent: own.name, hidden: views.length === 1, onclick: () => show(own),
  }));
  function show(own) {
    view = own;
    buttons.forEach((button, place) => button.setAttribute("aria-pressed", views[place] === view));
    Object.assign(slider, { min: view.lowest, value: view.level });
    draw();
  }
  slider.oninput = () => (waiting ||= requestAnimationFrame(draw));
  show(views[0]);
  return plotSaver(drawing);
}

for (const figure of document.querySelectorAll("figure")) {
  const data = JSON.parse(figure.querySelector("script").textContent);
  const save = { plot, gallery, surfaces }[figure.className](figure, figure.querySelector(".drawing"), data);
  const filename = figure.ariaLabel.toLowerCase().replace(/\W+/g, "-");
  for (const button of figure.querySelectorAll("[data-format]")) button.onclick = () => save(button.dataset.format, filename);
}

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    navigator.clipboard.writeText(button.previousElementSibling.textContent);
  };
}

// The job rewrites this file. A reload would undo what the reader is doing, so it waits until they let go.
if (document.body.dataset.state === "running") {
  let touched = -Infinity;
  for (const kind of ["pointerdown", "wheel", "keydown"]) addEventListener(kind, () => (touched = Date.now()), true);
  setInterval(() => Date.now() - touched > HANDS_OFF_MILLISECONDS && location.reload(), RELOAD_MILLISECONDS);
}
