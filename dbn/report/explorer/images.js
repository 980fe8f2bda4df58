
// The explorer of images.
const { width, height, places, black, white } = model.picture;
const [colours, showPrediction] = [places.length / (width * height), predictionPanel()];
const state = { row: new Float64Array(places.length), cursor: [width >> 1, height >> 1], chain: null, timer: 0 };

function paint(canvas, across, count, colourOf) {
  Object.assign(canvas, { width: across, height: Math.ceil(count / across) });
  const image = new ImageData(canvas.width, canvas.height);
  for (let k = 0; k < count; k++) image.data.set([...colourOf(k), 255], 4 * k);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function picture(canvas, row, low = black, high = white) {
  paint(canvas, width, width * height, (pixel) => {
    const shades = [0, 1, 2].map((c) => (255 * (row[places[pixel * colours + (c % colours)]] - low)) / (high - low));
    return shades.some(Number.isNaN) ? [240, 170, 40] : shades;
  });
}

// What switching one unit on changes in the picture, given the rest of its layer.
function showUnit(depth, unit) {
  const layer = state.means[depth];
  const [off, on] = [0, 1].map((value) => passDown(depth, layer.with(unit, value)));
  const change = on.map((x, i) => x - off[i]);
  const reach = change.reduce((most, x) => Math.max(most, Math.abs(x)), 1e-12);
  picture(byId("unit"), change, -reach, reach);
  byId("unit-name").textContent = `Layer ${depth}, unit ${unit}: ${(100 * layer[unit]).toFixed(0)}% on.`;
}

// Calls `act` with the cell under the pointer, or under a cursor that the arrow keys move.
function makeGrid(canvas, cursor, act, actsOnMove) {
  const mark = element(canvas.parentNode, "i");
  const place = ([x, y]) => {
    cursor[0] = Math.min(Math.max(x, 0), canvas.width - 1);
    cursor[1] = Math.min(Math.max(y, 0), canvas.height - 1);
    const [across, down] = [100 / canvas.width, 100 / canvas.height];
    mark.style.cssText = `left:${cursor[0] * across}%;top:${cursor[1] * down}%;width:${across}%;height:${down}%`;
  };
  canvas.tabIndex = 0;
  canvas.onfocus = () => place(cursor);
  canvas.onpointerdown = canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    const scale = canvas.width / canvas.clientWidth;
    place([Math.floor(event.offsetX * scale), Math.floor(event.offsetY * scale)]);
    act(...cursor);
  };
  canvas.onkeydown = (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], " ": [0, 0], Enter: [0, 0] }[event.key];
    if (!move) return;
    event.preventDefault();
    place(cursor.map((at, axis) => at + move[axis]));
    if (actsOnMove || event.shiftKey || !move.some(Boolean)) act(...cursor);
  };
}

const layerViews = model.shapes.map(([maps, rows, columns], index) => {
  const view = element(byId("layers"), "div");
  element(view, "h3", { textContent: `Layer ${index + 1}` });
  const canvas = element(element(view, "div", { className: "grid" }), "canvas", { ariaLabel: `Units of layer ${index + 1}` });
  const perRow = Math.ceil(Math.sqrt(2 * maps));
  const unitAt = (x, y) => ((Math.floor(y / rows) * perRow + Math.floor(x / columns)) * rows + (y % rows)) * columns + (x % columns);
  makeGrid(canvas, [0, 0], (x, y) => unitAt(x, y) < maps * rows * columns && showUnit(index + 1, unitAt(x, y)), true);
  const across = perRow * columns;
  return (means) =>
    paint(canvas, across, across * rows * Math.ceil(maps / perRow), (k) => {
      const on = means[unitAt(k % across, Math.floor(k / across))];
      return on === undefined ? [255, 255, 255] : [225 - 205 * on, 235 - 160 * on, 247 - 110 * on];
    });
});

function show(row = state.row) {
  state.row = Float64Array.from(row);
  const filled = fill(state.row);
  state.means = passUp(filled);
  picture(byId("input"), state.row);
  picture(byId("filled"), filled);
  layerViews.forEach((view, index) => view(state.means[index + 1]));
  showPrediction(filled);
}

let frame = 0;
function stroke(x, y) {
  const tool = document.querySelector("[name=tool]:checked").value;
  const radius = Math.max(width, height) / (tool === "hide" ? 7 : 22);
  places.forEach((unit, k) => {
    const pixel = Math.floor(k / colours);
    const ink = Math.min(1, radius + 0.7 - Math.hypot((pixel % width) - x, Math.floor(pixel / width) - y));
    const old = Number.isNaN(state.row[unit]) ? black : state.row[unit];
    if (ink > 0) state.row[unit] = { draw: Math.max(old, black + ink * (white - black)), rub: black, hide: NaN }[tool];
  });
  picture(byId("input"), state.row);
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => show());
}

function advance(sweeps) {
  while (sweeps--) sweep(state.chain);
  picture(byId("dream"), (state.dream = chainPicture(state.chain)));
  byId("sweeps").textContent = `Sweep ${state.chain.sweeps}${state.chain.sweeps < model.annealing ? ", still cooling" : ""}`;
}

function restart() {
  const label = byId("label")?.selectedIndex;
  state.chain = newChain(byId("seed").valueAsNumber | 0, label ? label - 1 : undefined);
  advance(1);
}

byId("play").onclick = () => {
  state.timer = state.timer ? clearInterval(state.timer) : setInterval(() => advance(5), 50);
  byId("play").textContent = state.timer ? "Pause" : "Play";
};
byId("step").onclick = () => advance(1);
byId("take").onclick = () => show(state.dream);
byId("clear").onclick = () => show(state.row.fill(black));
byId("chain").onchange = restart;
for (const [index, row] of model.examples.entries()) {
  const button = element(byId("examples"), "button", { ariaLabel: `Example ${index + 1}`, onclick: () => show(row) });
  picture(element(button, "canvas"), row);
}
makeGrid(byId("input"), state.cursor, stroke, false);
show(model.examples[0]);
showUnit(1, state.means[1].indexOf(state.means[1].reduce((a, b) => Math.max(a, b))));
restart();
